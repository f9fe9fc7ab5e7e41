import contextlib
import threading
import time
from collections.abc import Callable
from typing import Generic, TypeVar

from paddock.errors import PaddockError

Value = TypeVar("Value")

# Work that takes less than this is done while the caller waits.
_QUICK_SECONDS = 0.1
# Slower work is redone in the background, for at most this share of the time.
_DUTY = 0.05


class ThrottledResult(Generic[Value]):
    """A result whose cost grows with the ledger, as fresh as that cost allows.

    It is computed from what `read` gives, and only when that has changed.
    """

    def __init__(self, read: Callable[[], object], compute: Callable[[], Value]) -> None:
        self._read, self._compute = read, compute
        self._lock = threading.Lock()
        self._last: tuple[object, Value] | None = None
        self._cost, self._checked = 0.0, 0.0

    def refresh(self) -> Value:
        with self._lock:
            version = self._read()
            if self._last is None or version != self._last[0]:
                started = time.thread_time()
                self._last = (version, self._compute())
                self._cost = time.thread_time() - started
            self._checked = time.monotonic()
            return self._last[1]

    def _refresh_quietly(self) -> None:
        with contextlib.suppress(PaddockError):
            self.refresh()

    def get(self) -> Value:
        if self._last is None or self._cost < _QUICK_SECONDS:
            return self.refresh()
        value = self._last[1]
        if time.monotonic() > self._checked + self._cost / _DUTY and not self._lock.locked():
            threading.Thread(target=self._refresh_quietly, daemon=True).start()
        return value
