"""A local service's adapters: a folder lists them, and whoever holds its lock loads them.

`python -m paddock.platforms.local_adapters FOLDER CACHE ENDPOINT` loads them all as soon as the
server answers, and ends. So a server gets them back even if nobody waits for it.
"""

import contextlib
import sys
import time
from pathlib import Path

import httpx
from filelock import FileLock

from paddock.errors import PermanentError
from paddock.files import write_private
from paddock.platforms.adapters import AdapterClient, WantedAdapter, file_name, read_wanted
from paddock.platforms.service import Observation
from paddock.processes.daemon import Daemon
from paddock.processes.programs import child_environment, python_path
from paddock.store.cache import entry_path


def local_folder(cache: Path, uri: str) -> Path:
    return cache / entry_path(uri) if uri.startswith("s3://") else Path(uri)


def loader(service_folder: Path) -> Daemon:
    return Daemon(service_folder, "adapters")


class LocalAdapters:
    def __init__(self, service_folder: Path, cache: Path, endpoint: str) -> None:
        self._service, self._cache, self._endpoint = service_folder, cache, endpoint
        self.folder = service_folder / "adapters"
        self._client = AdapterClient(endpoint)

    def _lock(self) -> FileLock:
        """Beside the service's folder, which a late caller must not bring back."""
        return FileLock(self._service.with_name(".adapters.lock"))

    def wanted(self) -> dict[str, WantedAdapter]:
        return read_wanted(self.folder)

    def want(self, name: str, uri: str) -> None:
        write_private(
            self.folder / file_name(name), WantedAdapter(name=name, uri=uri).model_dump_json()
        )

    def load(self, name: str) -> Observation:
        with self._lock():
            if (adapter := self.wanted().get(name)) is None:
                return Observation("absent")
            try:
                self._client.load(name, local_folder(self._cache, adapter.uri))
            except PermanentError as error:
                return Observation("failed", self._endpoint, error.message)
            except httpx.HTTPError:
                return Observation("starting", self._endpoint, "its server does not answer")
        return Observation("ready", self._endpoint)

    def remove(self, name: str) -> None:
        with self._lock():
            (self.folder / file_name(name)).unlink(missing_ok=True)
            # A server that does not answer is down or about to be restarted, without the adapter.
            with contextlib.suppress(httpx.HTTPError):
                self._client.unload(name)

    def start_loader(self) -> None:
        if self.wanted() and not loader(self._service).process():
            arguments = [str(self._service), str(self._cache), self._endpoint]
            environment = child_environment() | {"PYTHONPATH": python_path()}
            command = [sys.executable, "-P", "-m", "paddock.platforms.local_adapters", *arguments]
            loader(self._service).start(command, environment)

    def load_all(self) -> None:
        server = Daemon(self._service, "server")
        while server.process():
            if "starting" not in [self.load(name).state for name in self.wanted()]:
                return
            time.sleep(0.25)


if __name__ == "__main__":
    LocalAdapters(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3]).load_all()
