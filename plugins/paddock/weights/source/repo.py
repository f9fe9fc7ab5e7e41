"""A model's files at one fixed state, and the folder kind of that."""

import itertools
import os
import threading
from abc import abstractmethod
from collections.abc import Iterable
from pathlib import Path

from paddock.errors import InputError
from paddock.store.local import local_file, local_threads, read_local
from paddock.store.reader import MIB, File, Reader


class Repo(Reader):
    commit: str | None = None
    renamed_to: str | None = None
    names: frozenset[str]

    @abstractmethod
    def files(self, names: Iterable[str]) -> list[File]:
        """The sizes and checksums of files that are among `names`."""

    def file(self, name: str) -> File:
        return self.files([name])[0]

    def names_in(self, folder: str) -> list[str]:
        return [n.removeprefix(f"{folder}/") for n in self.names if n.startswith(f"{folder}/")]

    def names_below(self) -> Iterable[str]:
        """Files at any depth that a checkpoint is likely to have."""
        return self.names

    def local_path(self, name: str) -> Path | None:
        return None


class FolderRepo(Repo):
    def __init__(self, path: Path, label: str | None = None) -> None:
        if not path.is_dir():
            problem = "is a file, not a model's folder" if path.exists() else "does not exist"
            raise InputError(f"{path} {problem}.", "Name the folder that holds config.json.")
        self.path = path.resolve()
        self.label = label or str(self.path)
        self.parallel_reads = local_threads()
        # Small enough to stay in the CPU's cache from the read to the write.
        self.block_bytes = min(self.block_bytes, MIB)
        self.names = frozenset(self.names_in("."))

    def names_in(self, folder: str) -> list[str]:
        path = self.path / folder
        try:
            # One level down holds extra chat templates, and the shards of a few checkpoints.
            found = [*path.iterdir(), *path.glob("[!.]*/*")] if path.is_dir() else []
        except OSError as error:
            raise InputError(f"Cannot list {path}: {error.strerror}.") from error
        return [entry.relative_to(path).as_posix() for entry in found if not entry.is_dir()]

    def names_below(self) -> Iterable[str]:
        # Someone may have named their whole home, so the search is bounded.
        for parent, folders, files in itertools.islice(os.walk(self.path), 2000):
            folders[:] = sorted(name for name in folders if not name.startswith("."))
            yield from (Path(parent, name).relative_to(self.path).as_posix() for name in files)

    def local_path(self, name: str) -> Path:
        return self.path / name

    def files(self, names: Iterable[str]) -> list[File]:
        return [self._stat(name) for name in names]

    def _stat(self, name: str) -> File:
        try:
            status = (self.path / name).stat()
        except OSError as error:
            raise InputError(f"Cannot read {self.describe(name)}: {error.strerror}.") from error
        return local_file(name, status)

    def read_into(self, file: File, start: int, buffer: memoryview, stop: threading.Event) -> None:
        read_local(self.path / file.name, file, start, buffer)
