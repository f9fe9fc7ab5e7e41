"""Start, observe and stop the local stack."""

import contextlib
import logging
import secrets
import subprocess
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import PackageNotFoundError, version

import httpx
from filelock import FileLock

from paddock.cli.doctor.weights import missing_weights_error, without_weights
from paddock.cli.stack.access import Access
from paddock.cli.stack.environment import stack_environment
from paddock.cli.stack.parts import AIRFLOW, Parts
from paddock.errors import InputError, PaddockError
from paddock.files import dags_folder
from paddock.gateway.airflow_api import AirflowApi, AirflowError
from paddock.gateway.airflow_watch import unhealthy_parts
from paddock.installation import Installation
from paddock.platforms.local import LocalPlatform
from paddock.processes.daemon import port_is_free
from paddock.serving.services import definition_of
from paddock.settings import Settings

logger = logging.getLogger(__name__)

_START_SECONDS = 300
_TOKEN_NAME = "admin"


class Stack:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._folder = settings, settings.home / "stack"
        self._installation = Installation(settings)
        self._parts = Parts(settings.home)
        self.daemons = self._parts.daemons

    def _lock(self) -> FileLock:
        self._settings.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        return FileLock(self._settings.home / "stack.lock")

    def up(self) -> Access:
        """Start what is not running, and return when all of it takes work."""
        with self._lock():
            parts = self._parts
            if parts.missing() or not parts.supervisor.process():
                # It would race with this start. The next one counts restarts from zero.
                parts.stop_supervisor()
            missing = parts.missing()
            for name in missing:
                self.daemons[name].stop()
            access = self._grant_access(missing)
            environment = stack_environment(self._settings, access)
            self._resume_starts(missing)
            self._migrate(environment)
            try:
                for name in sorted(missing, key=lambda name: name == "scheduler"):
                    if name == "scheduler":
                        self._wait_for_task_api(access)
                    parts.start(name, environment, access)
                self._wait_until_working(access)
            except BaseException:
                self._stop(missing)
                raise
            if not parts.supervisor.process():
                parts.start_supervisor(environment)
            self._report_lost_weights()
        return access

    def down(self) -> None:
        with self._lock():
            self._parts.stop_supervisor()
            # Tasks go before servers, so that none starts a server behind our back.
            self._stop(list(self.daemons))
            LocalPlatform(self._settings.home, self._installation.location).stop_all()
            with contextlib.suppress(PaddockError):
                if self._settings.platform == "local":
                    self._installation.ledger.replicas.all_have_stopped()
                self._installation.ledger.database.empty_write_ahead_log()

    def _stop(self, names: list[str]) -> None:
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda name: self.daemons[name].stop(grace=4), names))

    def _grant_access(self, missing: list[str]) -> Access:
        settings, before = self._settings, Access.read(self._settings.home)
        if settings.airflow_port == settings.gateway_port:
            raise InputError("PADDOCK_AIRFLOW_PORT and PADDOCK_GATEWAY_PORT must differ.")
        if before is None or len(missing) == len(self.daemons):
            urls = [f"http://127.0.0.1:{p}" for p in (settings.airflow_port, settings.gateway_port)]
        else:
            urls = [before.airflow_url, before.gateway_url]
        listeners = {"api-server": "PADDOCK_AIRFLOW_PORT", "gateway": "PADDOCK_GATEWAY_PORT"}
        for (name, setting), url in zip(listeners.items(), urls, strict=True):
            if name in missing and not port_is_free(port := int(url.rpartition(":")[2])):
                raise InputError(f"Port {port} is in use.", f"Set {setting} to a free port.")
        tokens = self._installation.ledger.tokens
        if before and (admin := tokens.identify(before.token)) and not admin.has_expired:
            token = before.token
        else:
            with contextlib.suppress(PaddockError):
                tokens.revoke(_TOKEN_NAME)
            token = tokens.create(_TOKEN_NAME, "admin")
        access = Access(
            airflow_url=urls[0],
            airflow_username="admin",
            airflow_password=before.airflow_password if before else secrets.token_urlsafe(18),
            gateway_url=urls[1],
            token=token,
        )
        access.write(settings.home)
        return access

    def _migrate(self, environment: dict[str, str]) -> None:
        try:
            done = self._settings.home / "airflow" / f"migrated-{version('apache-airflow-core')}"
        except PackageNotFoundError:
            raise PaddockError("Airflow is not installed.", "Install the `all` extra.") from None
        if done.exists() and done.with_name("airflow.db").exists():
            return
        logger.info("Setting up Airflow's database")
        command = [*AIRFLOW, "db", "migrate"]
        result = subprocess.run(command, env=environment, capture_output=True, text=True)
        if result.returncode:
            raise PaddockError(f"`airflow db migrate` failed:\n{result.stderr[-2000:]}")
        done.touch()

    def _wait(self, what: str, condition: Callable[[], bool], unstarted: str = "") -> None:
        deadline = time.monotonic() + _START_SECONDS
        while True:
            for name, daemon in self.daemons.items():
                if name != unstarted and not daemon.process():
                    lines = "\n".join(daemon.last_lines())
                    raise PaddockError(f"The {name} has stopped:\n{lines}", f"See {daemon.log}.")
            with contextlib.suppress(AirflowError, httpx.TransportError):
                if condition():
                    return
            if time.monotonic() > deadline:
                raise PaddockError(f"{what} did not come up.", f"The logs are in {self._folder}.")
            time.sleep(0.5)

    def _wait_for_task_api(self, access: Access) -> None:
        """A task that is due at once, such as the sweep's, would fail without it.

        Airflow builds this API at its first request, and answers nothing else for those seconds.
        """
        logger.info("Waiting for Airflow and the gateway")
        url = f"{access.airflow_url}/execution/health"

        def answers() -> bool:
            return not httpx.get(url, timeout=60, trust_env=False).is_server_error

        self._wait("Airflow's API server", answers, unstarted="scheduler")

    def _wait_until_working(self, access: Access) -> None:
        airflow = AirflowApi(access.airflow_url, access.airflow_username, access.airflow_password)
        wanted = {path.stem for path in dags_folder().glob("paddock_*.py")}

        def is_healthy() -> bool:
            return not unhealthy_parts(airflow.call("GET", "/monitor/health"))

        def has_dags() -> bool:
            return wanted <= {dag["dag_id"] for dag in airflow.call("GET", "/dags")["dags"]}

        url = f"{access.gateway_url}/health"
        self._wait("Airflow", is_healthy)
        self._wait("Paddock's DAGs", has_dags)
        self._wait("The gateway", lambda: httpx.get(url, trust_env=False).json()["status"] == "ok")

    def _resume_starts(self, missing: list[str]) -> None:
        """`down` has stopped the servers that runs wait for, and they must not find those dead."""
        if self._settings.platform != "local" or "triggerer" not in missing:
            return
        for submission in self._installation.ledger.submissions.with_status("pending"):
            if (
                (service := submission.service)
                and service.is_wanted
                and service.phase == "starting"
            ):
                with contextlib.suppress(PaddockError):
                    self._installation.platform.apply(definition_of(service))

    def _report_lost_weights(self) -> None:
        try:
            if lost := without_weights(self._installation):
                logger.warning("%s", missing_weights_error(lost).with_hint)
        except (PaddockError, OSError) as error:
            logger.warning("The deployed models' weights could not be checked: %s", error)
