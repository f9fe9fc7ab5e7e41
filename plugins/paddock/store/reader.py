"""Files that can be read by byte range: a Hub repo, a folder or an artifact."""

import hashlib
import json
import threading
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

from paddock.errors import InputError, PaddockError
from paddock.files import decode

MIB = 1 << 20
LFS_POINTER = b"version https://git-lfs"
# Files that are read whole are configs and indexes. The largest real index is about 30 MB.
_LARGEST_DOCUMENT = 100 * MIB


@dataclass(frozen=True)
class File:
    name: str
    size: int
    sha256: str | None = None
    git_sha1: str | None = None
    modified_ns: int | None = None
    etag: str | None = None
    changed_ns: int | None = None
    """When it was last written. Unlike `modified_ns`, no program can set this back."""


class Reader(ABC):
    label: str
    """What messages call this place."""
    parallel_reads = 16
    block_bytes = 8 * MIB

    @abstractmethod
    def read_into(self, file: File, start: int, buffer: memoryview, stop: threading.Event) -> None:
        """Fill `buffer` from `start` on. Any thread may call this, and `stop` cuts it short."""

    def describe(self, name: str) -> str:
        return f"{name} in {self.label}"

    def read_range(self, file: File, start: int, length: int) -> bytes:
        buffer = bytearray(min(length, file.size - start))
        if buffer:
            self.read_into(file, start, memoryview(buffer), threading.Event())
        return bytes(buffer)

    def read_document(self, file: File) -> bytes:
        where = self.describe(file.name)
        if file.size > _LARGEST_DOCUMENT:
            raise InputError(f"{where} is too large to be a JSON document: {file.size:,} bytes.")
        data = self.read_range(file, 0, file.size)
        checksum = Checksum(file)
        checksum.update(data)
        checksum.verify(where)
        refuse_lfs_pointer(data, where)
        return data

    def read_json(self, file: File) -> dict[str, Any]:
        where, data = self.describe(file.name), self.read_document(file)
        try:
            document = json.loads(decode(data, where))
        except (ValueError, RecursionError) as error:
            raise InputError(f"{where} is not valid JSON: {error}.") from None
        if not isinstance(document, dict):
            raise InputError(f"{where} does not hold a JSON object.")
        return document


class Checksum:
    """Compares the bytes that arrive with what the file's listing promised, if anything."""

    def __init__(self, file: File) -> None:
        self._expected = file.sha256 or file.git_sha1
        self._hash = (
            hashlib.sha256()
            if file.sha256
            else hashlib.sha1(b"blob %d\0" % file.size, usedforsecurity=False)
        )

    def update(self, data: bytes | memoryview) -> None:
        if self._expected:
            self._hash.update(data)

    def verify(self, where: str) -> None:
        if self._expected and (actual := self._hash.hexdigest()) != self._expected:
            raise PaddockError(
                f"{where} does not match its checksum: expected {self._expected}, got {actual}.",
                "Try again. If it happens again, the stored file is damaged.",
            )


def refuse_lfs_pointer(start: bytes, where: str) -> None:
    if start.startswith(LFS_POINTER):
        raise InputError(
            f"{where} is a Git LFS pointer, not the file itself.",
            "Run `git lfs pull` in the clone, or upload the real file.",
        )


def stays_inside(name: str) -> bool:
    """Whether a file name from someone else's document is a plain path below its folder."""
    path = PurePosixPath(name)
    odd = path.is_absolute() or ".." in path.parts or "\\" in name or "\0" in name
    return bool(path.parts) and not odd and str(path) == name
