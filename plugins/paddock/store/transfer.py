"""Copy files to a disk by parallel ranged reads, and check each one.

Blocks arrive in any order and are appended in order. So a partial file's length is all that a
later try needs to know, and a file is hashed as it arrives.
"""

import contextlib
import errno
import fcntl
import hashlib
import logging
import mmap
import os
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import FIRST_EXCEPTION, CancelledError, Future, ThreadPoolExecutor, wait
from io import FileIO
from pathlib import Path

from paddock.errors import PaddockError
from paddock.store.folder import explained
from paddock.store.local import local_threads
from paddock.store.locks import make_public
from paddock.store.reader import MIB, File, Reader

log = logging.getLogger(__name__)

# One core hashes one file, so a fast link is filled only by several files at once.
_MOST_FILES = 4
_DIRECT = getattr(os, "O_DIRECT", 0)


def partial_name(file: File) -> str:
    return hashlib.sha256(f"{file.name} {file.sha256}".encode()).hexdigest()


class Transfer:
    def __init__(self, source: Reader, folder: Path, partials: Path) -> None:
        self._source, self._folder, self._partials = source, folder, partials
        self._stop = threading.Event()
        self._readers = ThreadPoolExecutor(source.parallel_reads, "paddock-read")
        self._hashers = ThreadPoolExecutor(_MOST_FILES, "paddock-hash")
        self._free: deque[mmap.mmap] = deque()
        self._arrived: deque[int] = deque()
        self._files_at_once = 1

    def run(self, files: list[File], advance: Callable[[int], None]) -> int:
        """Return the bytes read. `advance` gets them as they come, on the calling thread."""
        most, read = min(_MOST_FILES, local_threads()), 0
        self._files_at_once = min(most, len(files))
        copiers = ThreadPoolExecutor(most, "paddock-copy")
        try:
            largest_first = sorted(files, key=lambda file: -file.size)
            left = {copiers.submit(self._bring, file) for file in largest_first}
            while left:
                done, left = wait(left, 0.1, FIRST_EXCEPTION)
                for future in done:
                    future.result()
                self._files_at_once = min(most, len(left) or 1)
                count = sum(self._arrived.popleft() for _ in range(len(self._arrived)))
                read += count
                advance(count)
        finally:
            self._stop.set()
            # A read may sit on a silent socket, and it changes nothing, so it is not waited for.
            self._readers.shutdown(wait=False, cancel_futures=True)
            copiers.shutdown(cancel_futures=True)
            self._hashers.shutdown()
        return read

    def _bring(self, file: File) -> None:
        path, partial = self._folder / file.name, self._partials / partial_name(file)
        with explained("write", path):
            if path.is_file():
                with path.open("rb", buffering=0) as present:
                    if self._hash_of(present).hexdigest() == file.sha256:
                        return
                path.unlink()
            with partial.open("a+b", buffering=0) as output:
                resumed = output.tell() > 0
                actual = self._extend(file, output)
                if actual != file.sha256 and resumed:
                    log.warning("The kept part of %s is damaged, so all of it is read", file.name)
                    output.truncate(0)
                    actual = self._extend(file, output)
                if actual != file.sha256:
                    partial.unlink()
                    raise PaddockError(
                        f"{self._source.describe(file.name)} does not match its checksum: "
                        f"expected {file.sha256}, got {actual}.",
                        "Try again. If it happens again, the stored file is damaged.",
                    )
                os.fchmod(output.fileno(), 0o644)
                # Without this, a power cut could keep the manifest and lose the weights.
                os.fsync(output.fileno())
            make_public(path.parent)
            partial.replace(path)

    def _hash_of(self, opened: FileIO) -> "hashlib._Hash":
        digest = hashlib.sha256()
        opened.seek(0)
        while data := opened.read(MIB):
            self._end_if_stopped()
            digest.update(data)
        return digest

    def _extend(self, file: File, output: FileIO) -> str:
        """Append what `output` lacks, and return the hash of the whole."""
        digest, step = self._hash_of(output), self._source.block_bytes
        start = output.tell()
        reads: deque[tuple[Future[None], mmap.mmap, memoryview]] = deque()
        while start < file.size or reads:
            window = self._source.parallel_reads // self._files_at_once + 1
            while start < file.size and len(reads) < window:
                buffer = self._buffer()
                block = memoryview(buffer)[: min(step - start % step, file.size - start)]
                read = self._readers.submit(self._source.read_into, file, start, block, self._stop)
                reads.append((read, buffer, block))
                start += len(block)
            read, buffer, block = reads.popleft()
            while not wait([read], 0.1).done:
                self._end_if_stopped()
            read.result()
            # A read that was stopped has filled only a part of its block.
            self._end_if_stopped()
            hashed = self._hashers.submit(digest.update, block)
            _append(output, block)
            hashed.result()
            self._arrived.append(len(block))
            self._free.append(buffer)
        return digest.hexdigest()

    def _buffer(self) -> mmap.mmap:
        with contextlib.suppress(IndexError):
            return self._free.pop()
        buffer = mmap.mmap(-1, self._source.block_bytes, flags=mmap.MAP_PRIVATE)
        with contextlib.suppress(AttributeError, OSError):
            buffer.madvise(mmap.MADV_HUGEPAGE)
        return buffer

    def _end_if_stopped(self) -> None:
        if self._stop.is_set():
            raise CancelledError


def _append(output: FileIO, data: memoryview) -> None:
    """Write past the page cache where that is allowed.

    Filling the cache costs more processor time than hashing does, and counts toward a container's
    memory.
    """
    flags = fcntl.fcntl(output, fcntl.F_GETFL)
    if output.tell() % mmap.PAGESIZE == len(data) % mmap.PAGESIZE == 0:
        try:
            fcntl.fcntl(output, fcntl.F_SETFL, flags | _DIRECT)
            data = data[output.write(data) :]
        except OSError as error:
            if error.errno != errno.EINVAL:
                raise
        finally:
            fcntl.fcntl(output, fcntl.F_SETFL, flags)
    while data:
        data = data[output.write(data) :]
