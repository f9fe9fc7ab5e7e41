"""Count tokens and calls by model: in the metrics at once, and in the ledger soon after."""

import asyncio
import contextlib
from collections import Counter, defaultdict
from collections.abc import AsyncIterator
from contextvars import ContextVar

from paddock.errors import PaddockError
from paddock.gateway.traffic.metrics import Metrics
from paddock.ledger import Ledger
from paddock.ledger.demand import Calls
from paddock.ledger.usage import TokenCount
from paddock.responders.clients.protocol import Completion

# The name of the token with which the request under way was made.
CALLER: ContextVar[str] = ContextVar("caller", default="")


class TokenMeter:
    def __init__(self, ledger: Ledger, metrics: Metrics) -> None:
        self._ledger, self._metrics = ledger, metrics
        self._unsaved: dict[tuple[str, str], TokenCount] = defaultdict(TokenCount)
        self._calls: Counter[tuple[str, bool]] = Counter()

    def count_call(self, submission_id: str, *, has_failed: bool) -> None:
        self._calls[submission_id, has_failed] += 1

    def count(self, submission_id: str, answer: Completion) -> None:
        caller = CALLER.get()
        count = TokenCount(requests=1, tokens_in=answer.prompt_tokens, tokens_out=answer.tokens)
        self._unsaved[submission_id, caller].add(count)
        self._metrics.tokens.labels(submission_id, caller, "in").inc(answer.prompt_tokens)
        self._metrics.tokens.labels(submission_id, caller, "out").inc(answer.tokens)

    async def save(self) -> None:
        counts, self._unsaved = self._unsaved, defaultdict(TokenCount)
        try:
            if counts:
                await asyncio.to_thread(self._ledger.usage.add, counts)
        except Exception:
            for key, count in counts.items():
                self._unsaved[key].add(count)
            raise
        calls, self._calls = self._calls, Counter()
        if outcomes := {name: Calls(calls[name, False], calls[name, True]) for name, _ in calls}:
            await asyncio.to_thread(self._ledger.demand.add_outcomes, outcomes)

    @contextlib.asynccontextmanager
    async def saving(self) -> AsyncIterator[None]:
        """Save the counts every second during the block, and at its end."""

        async def repeat() -> None:
            while True:
                await asyncio.sleep(1)
                with contextlib.suppress(PaddockError):
                    await self.save()

        saver = asyncio.create_task(repeat())
        try:
            yield
        finally:
            saver.cancel()
            with contextlib.suppress(PaddockError):
                await self.save()
