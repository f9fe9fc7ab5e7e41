"""Keep answers from the ledger for a moment, so that a request seldom waits for one."""

import asyncio
import contextlib
from collections.abc import Callable
from typing import Generic, TypeVar

from cachetools import TTLCache

from paddock.ledger.database import LedgerUnavailableError

Value = TypeVar("Value")

# Callers trust what they know of a model for this long, so requests may still set out for it.
ROUTING_SECONDS = 1.0
# While the ledger is slow or down, the last answer stands, for at most an hour.
_PATIENCE_SECONDS, _STALE_SECONDS = 2.0, 3600
_MAX_KEYS = 10_000


class LedgerCache(Generic[Value]):
    """Requests that miss together share one lookup, on a thread. An error is not kept."""

    def __init__(self, look_up: Callable[[str], Value], seconds: float = ROUTING_SECONDS) -> None:
        self._look_up, self._seconds = look_up, seconds
        self._lookups: dict[str, asyncio.Task[Value]] = {}
        self._stale: TTLCache[str, Value] = TTLCache(_MAX_KEYS, _STALE_SECONDS)
        self.clear()

    async def get(self, key: str = "") -> Value:
        with contextlib.suppress(KeyError):
            return self._fresh[key]
        if key not in self._lookups or self._lookups[key].done():
            self._lookups[key] = asyncio.create_task(self._refresh(key))
        lookup = self._lookups[key]
        await asyncio.wait([lookup], timeout=_PATIENCE_SECONDS if key in self._stale else None)
        if lookup.done() or key not in self._stale:
            return await asyncio.shield(lookup)
        self._fresh[key] = value = self._stale[key]
        return value

    async def _refresh(self, key: str) -> Value:
        fresh = self._fresh
        try:
            self._stale[key] = value = await asyncio.to_thread(self._look_up, key)
        except Exception as error:
            if not (isinstance(error, LedgerUnavailableError) and key in self._stale):
                self._stale.pop(key, None)
                raise
            value = self._stale[key]
        finally:
            self._lookups.pop(key, None)
        fresh[key] = value
        return value

    def clear(self) -> None:
        """Have the next request look again. Safe from any thread."""
        self._fresh: TTLCache[str, Value] = TTLCache(_MAX_KEYS, self._seconds)
