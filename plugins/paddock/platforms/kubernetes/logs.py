"""Read a pod's log piece by piece, each line once."""

from dataclasses import dataclass

from paddock.platforms.kubernetes.cluster import Cluster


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
