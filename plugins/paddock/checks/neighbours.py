"""Keep other submissions' load on a shared service out of a stress check."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass
from typing import Self, TypeVar

from paddock.responders.clients.load import open_requests
from paddock.responders.responder import Responder

# For the whole check: how long it waits for quiet, and repeats requests that were disturbed.
PATIENCE_SECONDS = 30.0
_POLL_SECONDS = 0.1
T = TypeVar("T")


@dataclass
class Neighbours:
    """Sees them as the open requests in an engine's metrics that are not the check's own."""

    servers: Collection[str] = ()
    # The most that an engine counts for one request of the check.
    sequences: int = 1
    _own_requests: int = 0
    _seconds_lost: float = 0

    @classmethod
    def of(cls, model: Responder) -> Self:
        shared = {
            url
            for each in model.answerers
            if each.service and each.service.holders != [model.submission.id]
            for url in each.addresses
        }
        return cls(shared, sum(each.request.generation_params.best_of for each in model.answerers))

    async def _are_busy(self) -> bool:
        own = self._own_requests
        counts = [await asyncio.to_thread(open_requests, each) for each in self.servers]
        return max(count or 0 for count in counts) > max(own, self._own_requests) * self.sequences

    async def _watch(self, work: Callable[[], Awaitable[T]]) -> tuple[T, bool]:
        self._own_requests += 1
        task, was_busy = asyncio.ensure_future(work()), False
        try:
            while not task.done():
                await asyncio.wait([task], timeout=_POLL_SECONDS)
                was_busy = was_busy or await self._are_busy()
            return task.result(), was_busy
        finally:
            task.cancel()
            self._own_requests -= 1

    async def avoid(self, work: Callable[[], Awaitable[T]]) -> tuple[T, bool]:
        """Do `work` while they are quiet, if patience lasts. Also says whether it was disturbed."""
        if not self.servers:
            return await work(), False
        while True:
            start, is_patient = time.monotonic(), self._seconds_lost < PATIENCE_SECONDS
            if (was_busy := await self._are_busy()) and is_patient:
                await asyncio.sleep(_POLL_SECONDS)
            else:
                result, got_busy = await self._watch(work)
                if not (got_busy and is_patient):
                    return result, was_busy or got_busy
            self._seconds_lost += time.monotonic() - start
