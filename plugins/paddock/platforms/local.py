"""Each replica is a detached process on this machine, listening on loopback."""

import contextlib
import os
import random
import shutil
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import httpx
from filelock import FileLock
from pydantic import BaseModel

from paddock.engines.logs import LINES_TO_READ, telling_lines
from paddock.errors import ConflictError
from paddock.files import write_private
from paddock.platforms import local_gpus
from paddock.platforms.local_adapters import LocalAdapters, loader, local_folder
from paddock.platforms.service import Listed, Observation, Service
from paddock.processes.daemon import Daemon, port_is_free
from paddock.processes.programs import child_environment, find_program, python_path
from paddock.store import cache
from paddock.store.location import Location

# Below the ports that systems give to outgoing connections, since a server binds its port late.
_PORTS = range(20000, 30000)


class _Placement(BaseModel):
    service: Service
    port: int
    gpus: list[str] = []

    @property
    def endpoint(self) -> str:
        return f"http://127.0.0.1:{self.port}"


def _replica(service: Service, index: int) -> Service:
    """A replica is kept as a service of its own. No service's name has a dot."""
    name = f"{service.name}.{index}" if index else service.name
    return service.model_copy(update={"name": name, "replicas": 1})


class LocalPlatform:
    def __init__(self, home: Path, open_location: Callable[[str], Location]) -> None:
        self._services, self._cache = home / "services", home / "cache"
        self._open_location = open_location

    def _daemon(self, name: str) -> Daemon:
        return Daemon(self._services / name, "server")

    def _placement(self, name: str) -> _Placement | None:
        try:
            text = (self._services / name / "service.json").read_bytes()
        except FileNotFoundError:
            return None
        return _Placement.model_validate_json(text)

    def _placements(self) -> list[_Placement]:
        names = sorted(path.parent.name for path in self._services.glob("*/service.json"))
        return list(filter(None, map(self._placement, names)))

    def _further(self, name: str) -> list[Service]:
        """The replicas after the first."""
        found = (self._placement(path.name) for path in self._services.glob(f"{name}.*"))
        return [each.service for each in found if each]

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        self._services.mkdir(parents=True, exist_ok=True)
        with FileLock(self._services / ".lock"):
            yield

    def _adapters(self, service: Service) -> LocalAdapters | None:
        """None unless this very service has been applied."""
        if placement := self._placement(service.name):
            found = placement.service
            if (found.installation, found.attempt) == (service.installation, service.attempt):
                return LocalAdapters(self._services / service.name, self._cache, placement.endpoint)
        return None

    def _fetch(self, uri: str) -> None:
        if uri.startswith("s3://"):
            cache.fill(self._cache, self._open_location(uri))

    def _stop(self, name: str) -> None:
        loader(self._services / name).stop()
        self._daemon(name).stop()

    def _command(self, service: Service, port: int) -> list[str]:
        spec = service.spec
        program, *rest = (part.replace("{python}", sys.executable) for part in spec.local_command)
        found = find_program(program, spec.install_hint)
        uri = service.artifact_uri
        model = uri if spec.streams_weights else str(local_folder(self._cache, uri))
        return [found, *rest, *spec.fill(model=model, host="127.0.0.1", port=port)]

    def render(self, service: Service) -> dict[str, Any]:
        return {"command": self._command(service, 0), "environment": service.spec.environment}

    def apply(self, service: Service) -> None:
        wanted = [_replica(service, index) for index in range(service.replicas)]
        for surplus in self._further(service.name):
            if surplus not in wanted:
                self.delete(surplus.name, service.installation, service.attempt)
        if not wanted:
            self.stop(service)
        for replica in wanted:
            self._start(replica)

    def _start(self, service: Service) -> None:
        if not service.spec.streams_weights:
            self._fetch(service.artifact_uri)
        daemon = self._daemon(service.name)
        with self._locked():
            if previous := self._placement(service.name):
                if previous.service.installation != service.installation:
                    raise ConflictError(
                        f"The service {service.name} belongs to another ledger.",
                        "Give each ledger its own PADDOCK_HOME.",
                    )
                is_running = previous.service == service and daemon.process()
                if is_running or previous.service.attempt > service.attempt:
                    return
            self._stop(service.name)
            daemon.log.unlink(missing_ok=True)
            port = previous.port if previous and port_is_free(previous.port) else self._free_port()
            placement = _Placement(service=service, port=port, gpus=self._free_gpus(service))
            adapters = LocalAdapters(daemon.folder, self._cache, placement.endpoint)
            if previous and previous.service.attempt != service.attempt:
                shutil.rmtree(adapters.folder, ignore_errors=True)
            write_private(daemon.folder / "service.json", placement.model_dump_json())
            daemon.start(self._command(service, port), _environment(placement))
            adapters.start_loader()

    def _free_gpus(self, service: Service) -> list[str]:
        if not service.spec.fills_its_gpus:
            return []
        others = (each for each in self._placements() if self._daemon(each.service.name).process())
        return local_gpus.choose(service.gpus, {gpu for each in others for gpu in each.gpus})

    def _free_port(self) -> int:
        candidates = list(set(_PORTS) - {placement.port for placement in self._placements()})
        random.SystemRandom().shuffle(candidates)
        return next(filter(port_is_free, candidates))

    def observe(self, service: Service) -> Observation:
        seen = [self._observe(_replica(service, n)) for n in range(max(service.replicas, 1))]
        ready = [each.endpoint or "" for each in seen if each.state == "ready"]
        if len(seen) == 1 or not ready:
            return seen[0]
        detail = f"{len(ready)} of its {len(seen)} replicas answer" * (len(ready) < len(seen))
        return Observation("ready", ready[0], detail, addresses=ready)

    def _observe(self, service: Service) -> Observation:
        placement, daemon = self._placement(service.name), self._daemon(service.name)
        if placement is None or placement.service.attempt != service.attempt:
            return Observation("absent")
        if daemon.process() is None:
            return Observation(
                "failed", detail="its server has died", last_lines=_last_lines(daemon)
            )
        endpoint = placement.endpoint
        with contextlib.suppress(httpx.TransportError):
            # Without certificates to load, a plain-HTTP client is quick to make.
            url = endpoint + service.spec.health_path
            if httpx.get(url, timeout=2, trust_env=False, verify=False).is_success:
                if loader(daemon.folder).process():
                    return Observation("starting", endpoint, "loading its adapters")
                return Observation("ready", endpoint)
        return Observation("starting", endpoint, "loading the model", None, _last_lines(daemon))

    def delete(self, name: str, installation: str, attempt: int) -> None:
        for replica in self._further(name):
            self.delete(replica.name, installation, attempt)
        with self._locked():
            if placement := self._placement(name):
                service = placement.service
                if service.installation == installation and service.attempt <= attempt:
                    self._stop(name)
                    shutil.rmtree(self._services / name)

    def stop(self, service: Service) -> None:
        with self._locked():
            for replica in filter(self._adapters, [service, *self._further(service.name)]):
                self._stop(replica.name)

    def add_adapter(self, service: Service, name: str, uri: str) -> None:
        service.require_adapters()
        self._fetch(uri)
        for replica in self._further(service.name):
            self.add_adapter(replica, name, uri)
        with self._locked():
            if (adapters := self._adapters(service)) is None:
                return
            adapters.want(name, uri)
        if adapters.load(name).state == "starting":
            with self._locked():
                if adapters := self._adapters(service):
                    adapters.start_loader()

    def remove_adapter(self, service: Service, name: str) -> None:
        for adapters in filter(None, map(self._adapters, [service, *self._further(service.name)])):
            adapters.remove(name)

    def observe_adapter(self, service: Service, name: str) -> Observation:
        adapters = self._adapters(service)
        if adapters is None or name not in adapters.wanted():
            return Observation("absent")
        seen = self.observe(service)
        return adapters.load(name) if seen.state == "ready" else seen

    def stop_all(self) -> None:
        """Stop every server, and keep its port for when it is applied again."""
        for placement in self._placements():
            self._stop(placement.service.name)

    def cancel_prepare(self, name: str, installation: str, attempt: int) -> None:
        """A prepare runs in its task, which stops when its run no longer owns the submission."""

    def evict(self, artifact_uri: str) -> None:
        if artifact_uri.startswith("s3://"):
            cache.evict(self._cache, artifact_uri)

    def list(self) -> list[Listed]:
        services = (placement.service for placement in self._placements())
        first = (each for each in services if "." not in each.name)
        return [Listed(each.name, each.installation, each.attempt) for each in first]


def _last_lines(daemon: Daemon) -> list[str]:
    return telling_lines(daemon.last_lines(LINES_TO_READ))


def _environment(placement: _Placement) -> dict[str, str]:
    """A server that reads a stranger's files gets none of Airflow's or Paddock's secrets."""
    service = placement.service
    inherited = child_environment(service.spec.secrets)
    if placement.gpus:
        inherited[local_gpus.VISIBLE] = ",".join(placement.gpus)
    if service.spec.streams_weights:
        inherited |= {name: value for name, value in os.environ.items() if name.startswith("AWS_")}
    if "{python}" in service.spec.local_command:
        inherited["PYTHONPATH"] = python_path()
    offline = {"HF_HUB_OFFLINE": "1", "DO_NOT_TRACK": "1", "PYTHONUNBUFFERED": "1"}
    return inherited | offline | service.spec.environment
