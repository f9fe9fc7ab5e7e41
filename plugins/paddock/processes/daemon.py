"""Detached processes that outlive their starter, and that a later process can find and stop."""

import contextlib
import os
import socket
import subprocess
import time
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil
from pydantic import BaseModel

from paddock.files import write_private

_MARKER = "PADDOCK_PROCESS"
# The shell waits for a line before it becomes the program, so nothing runs until it is on record.
# The command reaches it as arguments, and is never parsed.
_GATE = ["/bin/sh", "-c", 'read -r _ && exec "$@" </dev/null', "paddock"]


class _Identity(BaseModel):
    pid: int
    started: float
    marker: str


@dataclass(frozen=True)
class Daemon:
    """A process known by its files, `<name>.pid` and `<name>.log`."""

    folder: Path
    name: str

    @property
    def log(self) -> Path:
        return self.folder / f"{self.name}.log"

    @property
    def _record(self) -> Path:
        return self.folder / f"{self.name}.pid"

    def start(self, command: Sequence[str], environment: Mapping[str, str]) -> None:
        self.stop()
        self.folder.mkdir(parents=True, exist_ok=True)
        marker = uuid.uuid4().hex
        with self.log.open("ab") as log:
            child = psutil.Popen(
                [*_GATE, *command],
                # SPT_NOENV keeps a process that renames itself from overwriting the marker.
                env={**environment, _MARKER: marker, "SPT_NOENV": "1"},
                cwd=self.folder,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        assert child.stdin is not None
        with child.stdin as gate:
            identity = _Identity(pid=child.pid, started=child.create_time(), marker=marker)
            write_private(self._record, identity.model_dump_json())
            gate.write(b"\n")

    def _identity(self) -> _Identity | None:
        try:
            return _Identity.model_validate_json(self._record.read_bytes())
        except FileNotFoundError:
            return None

    def process(self) -> psutil.Process | None:
        """The live process, and never a stranger that has been given its pid since."""
        if identity := self._identity():
            with contextlib.suppress(psutil.Error):
                process = psutil.Process(identity.pid)
                # A change of the clock moves the start time, and some processes hide their marker.
                is_ours = abs(process.create_time() - identity.started) < 1
                if (is_ours or _marker(process) == identity.marker) and _is_alive(process):
                    return process
        return None

    def stop(self, grace: float = 10) -> None:
        """Ask the process to end, then kill what is left of it and of its descendants."""
        if (identity := self._identity()) is None:
            return
        family = self._family(identity)
        if leader := self.process():
            with contextlib.suppress(psutil.NoSuchProcess):
                leader.terminate()
            _wait([leader], grace)
        family |= self._family(identity)
        for process in family:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        _wait(list(family), 10)
        self._record.unlink(missing_ok=True)

    def _family(self, identity: _Identity) -> set[psutil.Process]:
        roots = {p for p in psutil.process_iter() if _marker(p) == identity.marker}
        roots |= set(filter(None, [self.process()]))
        family = set(roots)
        # A descendant with another marker is a daemon of its own, such as a model server.
        while roots:
            with contextlib.suppress(psutil.NoSuchProcess):
                unmarked = {child for child in roots.pop().children() if _marker(child) is None}
                roots |= unmarked - family
                family |= unmarked
        return family

    def last_lines(self, count: int = 20) -> list[str]:
        try:
            with self.log.open("rb") as log:
                log.seek(max(0, log.seek(0, os.SEEK_END) - 32768))
                lines = log.read().decode(errors="replace").splitlines()
        except FileNotFoundError:
            return []
        return [line for line in lines if line.strip()][-count:]


def _marker(process: psutil.Process) -> str | None:
    try:
        return process.environ().get(_MARKER)
    except (psutil.Error, OSError):
        return None


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _wait(processes: list[psutil.Process], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while any(map(_is_alive, processes)) and time.monotonic() < deadline:
        time.sleep(0.05)


def port_is_free(port: int) -> bool:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("127.0.0.1", port))
        except OSError:
            return False
    return True


def share_cores() -> None:
    """Call before torch is imported.

    By default an idle OpenMP thread spins for milliseconds. When processes share cores, it spins on
    the core that the thread it waits for needs.
    """
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "100")
        os.environ.setdefault("KMP_BLOCKTIME", "0")
