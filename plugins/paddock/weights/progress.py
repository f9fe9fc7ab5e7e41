"""Count the bytes of a prepare, for its caller and for the log."""

import logging
import time
from collections.abc import Callable

log = logging.getLogger(__name__)

LOG_EVERY_SECONDS = 5.0


def human_bytes(count: float) -> str:
    return f"{count / 1e9:.2f} GB" if count >= 1e9 else f"{count / 1e6:.1f} MB"


class ByteMeter:
    def __init__(self, callback: Callable[[int, int], None] | None, total: int) -> None:
        self._callback = callback
        self._activity = "Waiting for the destination"
        self._logged_at, self._logged_bytes = time.monotonic(), 0
        self.done, self.total = 0, total

    def start(self, activity: str, remaining: int, skipped: int = 0) -> None:
        """`remaining` covers this step and all later ones, as far as they are known."""
        self._activity = activity
        self.done += skipped
        self._logged_bytes += skipped
        self.total = self.done + remaining
        self.advance()

    def advance(self, count: int = 0) -> None:
        self.done += count
        if self._callback:
            self._callback(self.done, self.total)
        now = time.monotonic()
        if now - self._logged_at >= LOG_EVERY_SECONDS:
            log.info(
                "%s: %s of %s (%d%%), %s/s",
                self._activity,
                human_bytes(self.done),
                human_bytes(self.total),
                100 * self.done // max(self.total, 1),
                human_bytes((self.done - self._logged_bytes) / (now - self._logged_at)),
            )
            self._logged_at, self._logged_bytes = now, self.done
