"""A location on a file system."""

import contextlib
import errno
import os
import shutil
import threading
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path

from paddock.errors import InputError, PaddockError, PermanentError
from paddock.store.local import local_file, local_threads, read_local
from paddock.store.location import LOCK, Location, Tick, Writer
from paddock.store.locks import turn
from paddock.store.manifest import MANIFEST
from paddock.store.reader import MIB, File

_PARTIAL = ".paddock-partial"
_WRITEBACK_BYTES = 32 * MIB
_ROOM_HINT = "Free some space or choose another place. Files that were finished are kept."


@contextlib.contextmanager
def explained(action: str, path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        message = f"Cannot {action} {path}: {error.strerror}."
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise PermanentError(f"{message} The disk is full.", _ROOM_HINT) from error
        if error.errno in (errno.ENOTDIR, errno.EEXIST, errno.ENAMETOOLONG):
            raise InputError(message, "Name a folder.") from error
        if error.errno in (errno.EACCES, errno.EPERM, errno.EROFS):
            raise PermanentError(message, "Choose a place that this user may write to.") from error
        raise PaddockError(message) from error


class FolderLocation(Location):
    def __init__(self, path: Path) -> None:
        try:
            self.path = path.expanduser().absolute()
        except RuntimeError:
            raise InputError(f"{path} is in the home of an unknown user.") from None
        self.uri = self.label = str(self.path)
        self.parallel_reads = local_threads()

    def _child(self, name: str) -> "FolderLocation":
        return FolderLocation(self.path / name)

    def children(self) -> list[str]:
        with explained("list", self.path), contextlib.suppress(FileNotFoundError):
            return sorted(entry.name for entry in self.path.iterdir() if entry.is_dir())
        return []

    def _walk(self, folder: Path) -> Iterator[Path]:
        """Unlike `rglob`, this fails on a folder that it cannot list."""
        with explained("list", folder), contextlib.suppress(FileNotFoundError):
            for entry in list(folder.iterdir()):
                if entry.is_symlink() or not entry.is_dir():
                    yield entry
                elif entry.name != "lost+found":
                    yield from self._walk(entry)

    def objects(self) -> Iterator[File]:
        for path in self._walk(self.path):
            if path.suffix != _PARTIAL and path.name != LOCK:
                with contextlib.suppress(FileNotFoundError):
                    yield local_file(path.relative_to(self.path).as_posix(), path.lstat())

    def read_bytes(self, name: str) -> bytes | None:
        with explained("read", self.path / name), contextlib.suppress(FileNotFoundError):
            return (self.path / name).read_bytes()
        return None

    def read_into(self, file: File, start: int, buffer: memoryview, stop: threading.Event) -> None:
        read_local(self.path / file.name, file, start, buffer)

    def write_bytes(self, name: str, data: bytes) -> None:
        writer = self.open_writer(name, len(data))
        try:
            writer.write(memoryview(data), lambda: None)
            writer.commit()
        except BaseException:
            writer.abort()
            raise

    def open_writer(self, name: str, size: int) -> Writer:
        return _FileWriter(self.path / name)

    def delete(self, names: Iterable[str]) -> None:
        for name in names:
            with explained("delete", self.path / name):
                (self.path / name).unlink(missing_ok=True)

    def abort_uploads(self) -> None:
        self.delete([str(path) for path in self._walk(self.path) if path.suffix == _PARTIAL])

    def delete_all(self) -> None:
        self.delete([MANIFEST])
        with explained("delete", self.path):
            while self.path.exists():
                # Another teardown may be removing the same files.
                with contextlib.suppress(FileNotFoundError):
                    shutil.rmtree(self.path)

    @contextlib.contextmanager
    def lock(self, tick: Tick) -> Iterator[None]:
        with contextlib.ExitStack() as holding:
            with explained("create", self.path):
                self.path.mkdir(parents=True, exist_ok=True)
            with explained("lock", self.path):
                # A file, since NFS cannot lock a folder.
                other = f"another prepare of {self.path}"
                holding.enter_context(turn(self.path / LOCK, other, tick))
            yield

    def require_room(self, size: int) -> None:
        with explained("check", self.path):
            usage = shutil.disk_usage(self.path)
        # Mounts of object stores report a size of zero.
        if usage.total and usage.free < size:
            raise PermanentError(
                f"The disk is too full for {self.path}: {size:,} bytes are needed, "
                f"and {usage.free:,} are free.",
                _ROOM_HINT,
            )


class _FileWriter(Writer):
    def __init__(self, path: Path) -> None:
        self._path = path
        self._partial = path.with_name(f".{uuid.uuid4().hex}{_PARTIAL}")
        self._written = self._flushed = 0
        with explained("write", path):
            path.parent.mkdir(parents=True, exist_ok=True)
            self._file = self._partial.open("wb", buffering=0)

    def write(self, data: memoryview, tick: Tick) -> None:
        with explained("write", self._path):
            self._written += len(data)
            while data:
                data = data[self._file.write(data) :]
            unflushed = self._written - self._flushed
            if unflushed >= _WRITEBACK_BYTES and hasattr(os, "posix_fadvise"):
                # This starts the disk on new pages, so the last fsync has little to wait for, and
                # frees the written ones, which are much cheaper to fill again than fresh memory.
                os.posix_fadvise(self._file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
                self._flushed = self._written

    def commit(self) -> None:
        with explained("write", self._path):
            # Without this, a power cut could keep the manifest and lose the weights.
            os.fsync(self._file.fileno())
            self._file.close()
            self._partial.replace(self._path)

    def abort(self) -> None:
        with contextlib.suppress(OSError):
            self._file.close()
        with contextlib.suppress(OSError):
            self._partial.unlink()
