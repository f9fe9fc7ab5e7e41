"""Quick refusals that keep one copy of the gateway responsive."""

import asyncio
import contextlib
import math
import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Iterator

from aiolimiter import AsyncLimiter

from paddock.errors import PaddockError, ReplyError
from paddock.ledger.state import Submission

# For an engine that does not say how many sequences it runs at once.
_ASSUMED_SEQUENCES = 16


class TooManyRequestsError(PaddockError):
    def __init__(self, message: str, retry_after: float) -> None:
        self.retry_after = max(math.ceil(retry_after), 1)
        super().__init__(message, f"Try again in {self.retry_after} s.")


class RateLimit:
    """A bucket for each token that holds one second's worth of requests."""

    def __init__(self, per_second: float) -> None:
        self._rate, capacity = per_second, max(per_second, 1)
        self._buckets: dict[str, AsyncLimiter] = defaultdict(
            lambda: AsyncLimiter(capacity, capacity / per_second)
        )

    async def spend(self, name: str) -> None:
        if not self._buckets[name].has_capacity():
            message = f"{name} is over its limit of {self._rate:g} requests a second."
            raise TooManyRequestsError(message, 1 / self._rate)
        await self._buckets[name].acquire()


def _share(submission: Submission) -> int | None:
    """How many requests may be at a shared engine at once: half of what it can run."""
    if submission.service is None or len(submission.service.holders) < 2:
        return None
    definition = submission.service.definition
    sequences = definition["spec"].get("max_sequences") or _ASSUMED_SEQUENCES
    room: int = sequences * max(submission.service.replicas, 1) // 2
    return max(room // submission.request.generation_params.best_of, 1)


class Queues:
    def __init__(self, bound: int) -> None:
        self._bound = bound
        self.open: Counter[str] = Counter()
        self._turns: dict[str, asyncio.Semaphore] = {}

    @contextlib.asynccontextmanager
    async def turn(self, submission: Submission) -> AsyncIterator[None]:
        """Engines serve in order of arrival, so a flood waits here, where it holds up no other."""
        if (share := _share(submission)) is None:
            yield
            return
        async with self._turns.setdefault(submission.id, asyncio.Semaphore(share)):
            yield

    @contextlib.contextmanager
    def place(self, submission_id: str) -> Iterator[None]:
        if self.open[submission_id] >= self._bound:
            raise TooManyRequestsError(f"{submission_id} has {self._bound} requests waiting.", 1)
        self.open[submission_id] += 1
        try:
            yield
        finally:
            self.open[submission_id] -= 1
            if not self.open[submission_id]:
                del self.open[submission_id]
                self._turns.pop(submission_id, None)


class Outages:
    """Models whose engine has just failed. For a while, others are asked in their place."""

    SECONDS = 10.0

    def __init__(self) -> None:
        self._until: dict[str, float] = {}

    def note(self, submission_id: str, error: ReplyError) -> None:
        self._until[submission_id] = time.monotonic() + max(self.SECONDS, error.retry_after or 0)

    def end(self, submission_id: str) -> None:
        self._until.pop(submission_id, None)

    def current(self) -> set[str]:
        now = time.monotonic()
        self._until = {name: until for name, until in self._until.items() if until > now}
        return set(self._until)
