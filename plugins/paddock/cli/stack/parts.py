"""The processes of the local stack. As a program, this is the one that supervises the others."""

import logging
import os
import sys
import time
from collections.abc import Mapping
from pathlib import Path

from paddock.cli.stack.access import Access
from paddock.processes.daemon import Daemon
from paddock.processes.supervisor import (
    MAX_RESTARTS,
    WINDOW_MINUTES,
    Restarts,
    Supervisor,
    read_restarts,
)

AIRFLOW = [sys.executable, "-m", "airflow"]
# Airflow's log servers would listen on every interface, and one machine needs none.
_COMMANDS = {
    "api-server": [*AIRFLOW, "api-server"],
    "scheduler": [*AIRFLOW, "scheduler", "--skip-serve-logs"],
    "dag-processor": [*AIRFLOW, "dag-processor"],
    "triggerer": [*AIRFLOW, "triggerer", "--skip-serve-logs"],
    "gateway": [sys.executable, "-m", "paddock", "gateway"],
    "reconciler": [sys.executable, "-m", "paddock", "reconciler"],
}


class Parts:
    def __init__(self, home: Path) -> None:
        self.home, self.folder = home, home / "stack"
        self.daemons = {name: Daemon(self.folder, name) for name in _COMMANDS}
        self.supervisor = Daemon(self.folder, "supervisor")
        self._report = self.folder / "restarts.json"

    def start(self, name: str, environment: Mapping[str, str], access: Access) -> None:
        # Only the gateway signs in to Airflow.
        own = {
            "PADDOCK_AIRFLOW_PASSWORD": access.airflow_password,
            "PADDOCK_GATEWAY_PORT": access.gateway_url.rpartition(":")[2],
        }
        environment = {**environment, **(own if name == "gateway" else {})}
        self.daemons[name].start(_COMMANDS[name], environment)

    def start_supervisor(self, environment: Mapping[str, str]) -> None:
        command = [sys.executable, "-m", "paddock.cli.stack.parts", str(self.home)]
        self.supervisor.start(command, environment)

    def stop_supervisor(self) -> None:
        self.supervisor.stop()
        self._report.unlink(missing_ok=True)

    def missing(self) -> list[str]:
        return [name for name, daemon in self.daemons.items() if not daemon.process()]

    def pids(self) -> dict[str, int | None]:
        daemons = [*self.daemons.values(), self.supervisor]
        return {each.name: found.pid if (found := each.process()) else None for each in daemons}

    def restarts(self) -> dict[str, Restarts]:
        return read_restarts(self._report)

    def describe(self) -> dict[str, str]:
        pids, restarts, texts = self.pids(), self.restarts(), {}
        for name, pid in pids.items():
            past = restarts.get(name, Restarts())
            if pid:
                texts[name] = f"running, pid {pid}" + f", restarts: {past.count}" * bool(past.count)
            elif past.given_up:
                texts[name] = f"given up after {MAX_RESTARTS} restarts in {WINDOW_MINUTES} minutes"
            else:
                texts[name] = "about to be restarted" if pids["supervisor"] else "stopped"
        return texts

    def supervise(self) -> None:
        access = Access.read(self.home)
        assert access is not None
        supervisor = Supervisor(
            self.daemons, lambda name: self.start(name, os.environ, access), self._report
        )
        # If the home is deleted, all its processes look dead, and must not be started twice.
        while self.supervisor.process():
            supervisor.look()
            time.sleep(0.5)


if __name__ == "__main__":
    logging.basicConfig(format="%(asctime)s %(message)s")
    Parts(Path(sys.argv[1])).supervise()
