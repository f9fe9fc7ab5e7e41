"""Read a pod's log: its end, or all of it piece by piece."""

import contextlib
from dataclasses import dataclass

from paddock.engines.logs import LINES_TO_READ, telling_lines
from paddock.errors import PaddockError
from paddock.platforms.kubernetes.cluster import Cluster
from paddock.platforms.kubernetes.diagnosis import Diagnosis

_LAST_LINES = 40


def last_lines(cluster: Cluster, diagnosis: Diagnosis) -> list[str]:
    if diagnosis.log:
        pod, container, previous = diagnosis.log
        # The log goes with its node, and the diagnosis stands without it.
        with contextlib.suppress(PaddockError):
            text = cluster.read_log(pod, container, previous=previous, tailLines=LINES_TO_READ)
            lines = [line[:500] for line in text.splitlines() if line.strip()]
            return telling_lines(lines, _LAST_LINES)
    return []


@dataclass
class LogReader:
    cluster: Cluster
    pod: str
    container: str
    # Lines at the start of the next answer that have been read already.
    skip: int = 0
    _since: str | None = None

    def new_lines(self, *, has_ended: bool) -> list[str]:
        text = self.cluster.read_log(
            self.pod, self.container, timestamps=True, sinceTime=self._since
        )
        *whole, rest = text.split("\n")
        entries = [
            line.partition(" ") for line in ([*whole, rest] if has_ended and rest else whole)
        ]
        fresh = [line for _, _, line in entries[self.skip :]]
        if fresh:
            # The API counts in whole seconds, so the last second's lines will come again.
            second = entries[-1][0][: len("2000-01-01T00:00:00")]
            zone = entries[-1][0][len(second) :].lstrip(".0123456789")
            self._since = second + zone
            self.skip = sum(stamp >= second for stamp, _, _ in entries)
        return fresh
