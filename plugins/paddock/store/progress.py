"""Count the bytes of a prepare, for its caller and for the log."""

import logging
import time
from collections.abc import Callable

from pydantic import BaseModel, ValidationError

log = logging.getLogger(__name__)

LOG_EVERY_SECONDS = 5.0


def human_bytes(count: float) -> str:
    return f"{count / 1e9:.2f} GB" if count >= 1e9 else f"{count / 1e6:.1f} MB"


class ProgressLine(BaseModel):
    """A prepare pod prints it as JSON, and everywhere else it is put in words."""

    activity: str
    done: int
    total: int
    bytes_per_second: float

    def __str__(self) -> str:
        share, speed = 100 * self.done // max(self.total, 1), human_bytes(self.bytes_per_second)
        sizes = f"{human_bytes(self.done)} of {human_bytes(self.total)}"
        return f"{self.activity}: {sizes} ({share}%), {speed}/s"

    @classmethod
    def read(cls, line: str) -> "ProgressLine | None":
        try:
            return cls.model_validate_json(line)
        except ValidationError:
            return None


def log_as_json() -> None:
    def rewrite(record: logging.LogRecord) -> bool:
        if isinstance(record.msg, ProgressLine):
            record.msg = record.msg.model_dump_json()
        return True

    log.addFilter(rewrite)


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
            speed = (self.done - self._logged_bytes) / (now - self._logged_at)
            log.info(
                ProgressLine(
                    activity=self._activity,
                    done=self.done,
                    total=self.total,
                    bytes_per_second=speed,
                )
            )
            self._logged_at, self._logged_bytes = now, self.done
