import asyncio
import time
from collections.abc import Callable
from typing import Generic, TypeVar

Value = TypeVar("Value")


class BriefCache(Generic[Value]):
    """Answers from the ledger, kept for a moment so that a request seldom waits for one.

    Requests that miss together share one lookup, on a thread. A lookup that raises is not kept.
    """

    def __init__(self, look_up: Callable[[str], Value], seconds: float) -> None:
        self._look_up, self._seconds = look_up, seconds
        self._entries: dict[str, tuple[float, asyncio.Future[Value]]] = {}

    async def get(self, key: str = "") -> Value:
        now, entries = time.monotonic(), self._entries
        entry = entries.get(key)
        if entry is None or (entry[1].done() and (entry[0] < now or entry[1].exception())):
            self._entries = {k: e for k, e in entries.items() if e[0] >= now or not e[1].done()}
            lookup = asyncio.ensure_future(asyncio.to_thread(self._look_up, key))
            entry = self._entries[key] = (now + self._seconds, lookup)
        return entry[1].result() if entry[1].done() else await asyncio.shield(entry[1])

    def clear(self) -> None:
        """Safe from any thread."""
        self._entries = {}
