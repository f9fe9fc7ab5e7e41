"""A place that holds an artifact, or a store of them: a folder or an S3 prefix."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from paddock.errors import InputError
from paddock.store.reader import File, Reader, stays_inside

LOCK = ".paddock-lock"
Tick = Callable[[], None]
"""Called during any wait, so that its exception can end the wait."""


class Writer(ABC):
    """One file on its way. Nothing shows under its name until `commit`."""

    @abstractmethod
    def write(self, data: memoryview, tick: Tick) -> None:
        """`data` may be reused once this returns."""

    @abstractmethod
    def commit(self) -> None: ...

    @abstractmethod
    def abort(self) -> None:
        """Never raises: it runs while another error is on its way up."""


class Location(Reader):
    uri: str

    def child(self, name: str) -> "Location":
        if not stays_inside(name):
            raise InputError(f"{name!r} is not a name inside {self.uri}.")
        return self._child(name)

    @abstractmethod
    def _child(self, name: str) -> "Location": ...

    @abstractmethod
    def children(self) -> list[str]:
        """The names of the sub-folders."""

    @abstractmethod
    def objects(self) -> Iterator[File]:
        """Every file at any depth, by its relative name."""

    def sizes(self) -> dict[str, int]:
        return {file.name: file.size for file in self.objects()}

    @abstractmethod
    def read_bytes(self, name: str) -> bytes | None: ...

    @abstractmethod
    def write_bytes(self, name: str, data: bytes) -> None:
        """Replace the file in one step."""

    @abstractmethod
    def open_writer(self, name: str, size: int) -> Writer: ...

    @abstractmethod
    def delete(self, names: Iterable[str]) -> None: ...

    @abstractmethod
    def abort_uploads(self) -> None:
        """Drop what a killed writer left half done."""

    @abstractmethod
    def delete_all(self) -> None:
        """Delete the manifest, then all else, and return only once nothing is listed."""

    def children_with_uploads(self) -> list[str]:
        """The sub-folders that have an upload open, which no listing of files shows."""
        return []

    @abstractmethod
    def lock(self, tick: Tick) -> contextlib.AbstractContextManager[None]:
        """Wait for other writers, and keep them out."""

    def require_room(self, size: int) -> None:
        """Fail early if it is known that `size` more bytes will not fit."""


def open_location(uri: str, s3_client: Callable[[], Any] | None = None) -> Location:
    """`s3_client` makes a boto3 client. Without it, the `AWS_*` variables apply."""
    scheme, separator, rest = uri.partition("://")
    if separator and scheme.lower() == "s3":
        from paddock.store.s3 import open_s3

        return open_s3(rest, s3_client)
    if not uri.strip() or (separator and scheme != "file"):
        what = f"{scheme}:// locations" if separator else "an empty path"
        raise InputError(f"Paddock cannot store to {what}.", "Give a folder or s3://bucket/prefix.")
    from paddock.store.folder import FolderLocation

    return FolderLocation(Path(rest if separator else uri))
