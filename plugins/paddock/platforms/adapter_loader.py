"""The sidecar of a pod that takes adapters: it keeps the server's adapters equal to a list."""

import contextlib
import shutil
import time
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import httpx

from paddock.errors import PaddockError
from paddock.platforms.adapters import (
    AdapterClient,
    AdapterState,
    AdapterStates,
    WantedAdapter,
    read_wanted,
)
from paddock.store.cache import entry_path, held
from paddock.store.fetch import complete_manifest, fetch, find_artifact
from paddock.store.folder import FolderLocation
from paddock.store.location import open_location

RETRY_SECONDS = 60.0


@dataclass
class _Try:
    adapter: WantedAdapter
    fetched: Future[None]
    failure: AdapterState | None = None
    failed_at: float = 0


@dataclass
class AdapterLoader:
    listing: Path
    # The server sees this folder under the same name.
    folder: Path
    client: AdapterClient
    # It is there from when the server has had all its adapters, until that server ends.
    ready_file: Path
    cache: Path | None = None
    capacity: int | None = None
    _tries: dict[str, _Try] = field(default_factory=dict)
    _fetchers: ThreadPoolExecutor = field(default_factory=lambda: ThreadPoolExecutor(2))

    def step(self) -> AdapterStates | None:
        """None while the server does not answer."""
        wanted = read_wanted(self.listing)
        for adapter in wanted.values():
            last = self._tries.get(adapter.id)
            if not last or (last.failure and time.monotonic() - last.failed_at > RETRY_SECONDS):
                self._tries[adapter.id] = _Try(adapter, self._fetchers.submit(self._fetch, adapter))
        try:
            loaded = self.client.loaded()
            for name in loaded.keys() - wanted.keys():
                self.client.unload(name)
            states = {each.id: self._load(self._tries[each.id], loaded) for each in wanted.values()}
        except httpx.ConnectError:
            self.ready_file.unlink(missing_ok=True)
            return None
        except httpx.HTTPError:
            return None
        if all(each.state != "starting" for each in states.values()):
            self.ready_file.touch()
        self._forget_all_but(set(states))
        return AdapterStates(adapters=states)

    def _path(self, adapter: WantedAdapter) -> Path:
        return (self.folder / entry_path(adapter.uri)).parent

    def _fetch(self, adapter: WantedAdapter) -> None:
        if complete_manifest(path := self._path(adapter)):
            return
        location = open_location(adapter.uri)
        with contextlib.ExitStack() as holding:
            if self.cache:
                # The server gets a copy, since it must not see the other models in the cache.
                hold = held(self.cache, adapter.uri, location, capacity=self.capacity)
                location = FolderLocation(holding.enter_context(hold).model)
            fetch(find_artifact(location), path)

    def _load(self, attempt: _Try, loaded: dict[str, str]) -> AdapterState:
        name, path = attempt.adapter.name, self._path(attempt.adapter)
        if loaded.get(name) == str(path):
            return AdapterState(state="ready")
        if attempt.failure:
            return attempt.failure
        if not attempt.fetched.done():
            return AdapterState(state="starting", detail="fetching the adapter")
        try:
            attempt.fetched.result()
            self.client.load(name, path)
        except httpx.ConnectError:
            raise
        except Exception as error:  # Whatever is wrong with one adapter, the others go on.
            known = error if isinstance(error, PaddockError) else PaddockError(repr(error))
            attempt.failure = AdapterState(
                state="failed", detail=known.message[:600].rstrip("."), hint=known.hint
            )
            attempt.failed_at = time.monotonic()
            return attempt.failure
        return AdapterState(state="ready")

    def _forget_all_but(self, ids: set[str]) -> None:
        self._tries = {
            key: each for key, each in self._tries.items() if key in ids or not each.fetched.done()
        }
        needed = {self._path(each.adapter) for each in self._tries.values()}
        for path in set(self.folder.glob("*")) - needed:
            shutil.rmtree(path, ignore_errors=True)
