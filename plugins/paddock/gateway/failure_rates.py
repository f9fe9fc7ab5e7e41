"""How often each model has failed lately, as one copy of the gateway has seen it."""

import time
from collections import defaultdict, deque

from paddock.intervals import wilson_interval

_WINDOW = 200
# The rates are compared after every request, so chance alone would at last part two intervals.
_MIN_FAILURES, _MARGIN = 5, 0.03


class FailureRates:
    def __init__(self) -> None:
        self._calls: dict[str, deque[tuple[float, bool]]] = defaultdict(
            lambda: deque(maxlen=_WINDOW)
        )

    def note(self, submission_id: str, *, has_failed: bool) -> None:
        self._calls[submission_id].append((time.time(), has_failed))

    def _count(self, submission_id: str, since: float) -> tuple[int, int]:
        outcomes = [
            has_failed for moment, has_failed in self._calls[submission_id] if moment >= since
        ]
        return sum(outcomes), len(outcomes)

    def why_worse(self, candidate: str, holder: str, since: float) -> str | None:
        """None unless the candidate fails clearly more often than the holder."""
        failed, asked = self._count(candidate, since)
        if failed < _MIN_FAILURES:
            return None
        holder_failed, holder_asked = self._count(holder, since)
        highest = (
            wilson_interval(holder_failed / holder_asked, holder_asked)[1] if holder_asked else 1
        )
        if wilson_interval(failed / asked, asked)[0] <= highest + _MARGIN:
            return None
        theirs = f"{holder} {holder_failed} of {holder_asked}"
        return f"it failed {failed} of {asked} requests, and {theirs}"
