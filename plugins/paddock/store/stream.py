"""Read, transform, hash and write at the same time, through a fixed ring of buffers.

Workers read and transform blocks in any order. The calling thread takes the results in order,
which lets whole files be hashed without ever being held. A finished file is committed in the
background, so the links stay busy from one file to the next.
"""

import hashlib
import mmap
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from paddock.store.location import Location, Writer
from paddock.store.manifest import StoredFile
from paddock.store.reader import Checksum, File, Reader

T = TypeVar("T")
Transform = Callable[[memoryview, memoryview], list[memoryview]]
"""Given a block's bytes and as much spare room, returns the output. It may be views of either."""

_TICK_SECONDS = 0.1


class Block(NamedTuple):
    start: int
    end: int
    transform: Transform | None = None


@dataclass(frozen=True)
class FileJob:
    """One output file: `head`, then what the blocks make of the source file."""

    name: str
    size: int
    head: bytes = b""
    source: tuple[Reader, File] | None = None
    blocks: Callable[[], Iterator[Block]] = lambda: iter(())
    """They cover the source from its first byte to its last."""
    verbatim: bool = False

    @property
    def source_size(self) -> int:
        return self.source[1].size if self.source else 0


def literal_job(name: str, data: bytes) -> FileJob:
    return FileJob(name, len(data), head=data)


def copy_job(reader: Reader, file: File) -> FileJob:
    def blocks() -> Iterator[Block]:
        for start in range(0, file.size, reader.block_bytes):
            yield Block(start, min(start + reader.block_bytes, file.size))

    return FileJob(file.name, file.size, source=(reader, file), blocks=blocks, verbatim=True)


def stream(
    jobs: Sequence[FileJob],
    dest: Location,
    advance: Callable[[int], None] = lambda count: None,
    finished: Callable[[str, StoredFile], None] = lambda name, file: None,
) -> None:
    """Write the jobs' files.

    `advance` gets the source bytes just handled, or 0 during a wait, on the calling thread.
    `finished` is called for each stored file in order, on another thread.
    """
    pipeline = _Pipeline(jobs, dest, advance, finished)
    try:
        pipeline.run()
    finally:
        pipeline.close()


class _Read(NamedTuple):
    job: FileJob
    size: int
    buffer: mmap.mmap
    output: Future[list[memoryview]]


class _Pipeline:
    def __init__(
        self,
        jobs: Sequence[FileJob],
        dest: Location,
        advance: Callable[[int], None],
        finished: Callable[[str, StoredFile], None],
    ) -> None:
        self._jobs, self._dest, self._advance, self._finished = jobs, dest, advance, finished
        readers = [job.source[0] for job in jobs if job.source]
        threads = max((reader.parallel_reads for reader in readers), default=1)
        self._block_bytes = max((reader.block_bytes for reader in readers), default=1)
        self._window = threads + 4
        self._workers = ThreadPoolExecutor(threads, "paddock-read")
        self._hashers = ThreadPoolExecutor(2, "paddock-hash")
        self._committer = ThreadPoolExecutor(1, "paddock-commit")
        self._stop = threading.Event()
        self._blocks = ((job, block) for job in jobs for block in job.blocks())
        self._reads: deque[_Read] = deque()
        self._free: list[mmap.mmap] = []
        self._commits: deque[Future[None]] = deque()
        self._open: set[Writer] = set()

    def run(self) -> None:
        self._read_ahead()
        for job in self._jobs:
            self._write(job)
            # Each waiting commit holds a file's last part in memory.
            while len(self._commits) > 2:
                self._wait(self._commits.popleft())
        while self._commits:
            self._wait(self._commits.popleft())

    def close(self) -> None:
        self._stop.set()
        # A read may sit on a silent socket, and it changes nothing, so it is not waited for.
        self._workers.shutdown(wait=False, cancel_futures=True)
        self._hashers.shutdown()
        self._committer.shutdown(cancel_futures=True)
        for writer in self._open:
            writer.abort()

    def _read_ahead(self) -> None:
        while len(self._reads) < self._window and (item := next(self._blocks, None)):
            job, block = item
            size = block.end - block.start
            # The second half takes the output, which is never longer than the input.
            room = 2 * max(size, self._block_bytes)
            buffer = self._free.pop() if self._free else None
            if buffer is None or len(buffer) < room:
                buffer = mmap.mmap(-1, room, flags=mmap.MAP_PRIVATE)
            output = self._workers.submit(self._work, job, block, memoryview(buffer))
            self._reads.append(_Read(job, size, buffer, output))

    def _work(self, job: FileJob, block: Block, buffer: memoryview) -> list[memoryview]:
        assert job.source
        reader, file = job.source
        size = block.end - block.start
        reader.read_into(file, block.start, buffer[:size], self._stop)
        if block.transform is None or self._stop.is_set():
            return [buffer[:size]]
        return block.transform(buffer[:size], buffer[size:])

    def _write(self, job: FileJob) -> None:
        file = job.source[1] if job.source else File(job.name, 0)
        source, output = Checksum(file), hashlib.sha256(job.head)
        # A copy that passes the source's SHA-256 has that same hash.
        known = file.sha256 if job.verbatim else None
        writer = self._dest.open_writer(job.name, job.size)
        self._open.add(writer)
        writer.write(memoryview(job.head), self._tick)

        def hash_output(parts: list[memoryview]) -> None:
            for part in () if known else parts:
                output.update(part)

        while self._reads and self._reads[0].job is job:
            read = self._reads.popleft()
            parts = self._wait(read.output)
            hashes = [
                self._hashers.submit(source.update, memoryview(read.buffer)[: read.size]),
                self._hashers.submit(hash_output, parts),
            ]
            for part in parts:
                writer.write(part, self._tick)
            for hashed in hashes:
                hashed.result()
            self._free.append(read.buffer)
            self._read_ahead()
            self._tick(read.size)
        if job.source:
            source.verify(job.source[0].describe(file.name))
        stored = StoredFile(size=job.size, sha256=known or output.hexdigest())
        self._commits.append(self._committer.submit(self._commit, writer, job.name, stored))

    def _commit(self, writer: Writer, name: str, stored: StoredFile) -> None:
        writer.commit()
        self._open.discard(writer)
        self._finished(name, stored)

    def _tick(self, count: int = 0) -> None:
        while self._commits and self._commits[0].done():
            self._commits.popleft().result()
        self._advance(count)

    def _wait(self, future: Future[T]) -> T:
        while not wait([future], _TICK_SECONDS).done:
            self._tick()
        return future.result()
