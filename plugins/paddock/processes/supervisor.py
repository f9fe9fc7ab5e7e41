"""Start daemons again when they die, more slowly each time, and only so often."""

import logging
import time
from collections.abc import Callable, Mapping
from pathlib import Path

from pydantic import BaseModel, TypeAdapter, ValidationError

from paddock.files import write_private
from paddock.processes.daemon import Daemon

logger = logging.getLogger(__name__)

MAX_RESTARTS = 5
WINDOW_MINUTES = 10


class Restarts(BaseModel):
    count: int = 0
    given_up: bool = False


_REPORT = TypeAdapter(dict[str, Restarts])


def read_restarts(report: Path) -> dict[str, Restarts]:
    """It names only the daemons that have died."""
    try:
        return _REPORT.validate_json(report.read_bytes())
    except (FileNotFoundError, ValidationError):
        return {}


class Supervisor:
    def __init__(
        self,
        daemons: Mapping[str, Daemon],
        start: Callable[[str], None],
        report: Path,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._daemons, self._start, self._report, self._clock = daemons, start, report, clock
        self._restarts: dict[str, Restarts] = {}
        self._started: dict[str, list[float]] = {name: [] for name in daemons}
        self._due: dict[str, float] = {}

    def look(self) -> None:
        """Call it again and again."""
        for name, daemon in self._daemons.items():
            if daemon.process() or self._restarts.get(name, Restarts()).given_up:
                continue
            if name not in self._due:
                self._note_death(name)
            elif self._clock() >= self._due[name]:
                self._restart(name)

    def _note_death(self, name: str) -> None:
        now, daemon = self._clock(), self._daemons[name]
        recent = [then for then in self._started[name] if now - then < 60 * WINDOW_MINUTES]
        self._started[name] = recent
        if len(recent) < MAX_RESTARTS:
            pause = 2 ** len(recent)
            self._due[name] = now + pause
            logger.warning("The %s has died, and starts in %d s. See %s.", name, pause, daemon.log)
            return
        logger.error("The %s keeps dying, and is left stopped. See %s.", name, daemon.log)
        daemon.stop()
        self._restarts[name].given_up = True
        self._write_report()

    def _restart(self, name: str) -> None:
        del self._due[name]
        self._started[name].append(self._clock())
        self._restarts.setdefault(name, Restarts()).count += 1
        self._write_report()
        try:
            self._start(name)
        except OSError as error:
            # A machine that is out of memory or disk may recover before the next try.
            logger.error("The %s could not be started: %s", name, error)

    def _write_report(self) -> None:
        try:
            write_private(self._report, _REPORT.dump_json(self._restarts).decode())
        except OSError as error:
            logger.error("%s could not be written: %s", self._report, error)
