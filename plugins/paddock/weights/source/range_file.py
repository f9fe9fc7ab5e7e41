"""A file of a repo or an artifact, for libraries that want something to read and seek in."""

import io

from paddock.store.reader import Checksum, File, Reader


class RangeFile(io.BufferedIOBase):
    """Holds one block at a time. Read in order, it withholds the end of a damaged file."""

    def __init__(self, reader: Reader, file: File, block_bytes: int | None = None) -> None:
        self._reader, self._file = reader, file
        self._block_bytes = block_bytes or reader.block_bytes
        self._block, self._block_start = b"", 0
        self._checksum, self._checked = Checksum(file), 0
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = max(offset + (0, self._position, self._file.size)[whence], 0)
        return self._position

    def read(self, size: int | None = -1) -> bytes:
        end = self._file.size
        end = end if size is None or size < 0 else min(self._position + size, end)
        parts = []
        while self._position < end:
            if not 0 <= self._position - self._block_start < len(self._block):
                self._fetch()
            parts.append(self._block[self._position - self._block_start : end - self._block_start])
            self._position += len(parts[-1])
        if self._position >= self._file.size:
            # An upload keeps all its files open until the last one has gone.
            self._block = b""
        return b"".join(parts)

    def _fetch(self) -> None:
        start = self._position - self._position % self._block_bytes
        block = self._reader.read_range(self._file, start, self._block_bytes)
        if start == self._checked:
            self._checksum.update(block)
            self._checked += len(block)
        if self._checked == self._file.size:
            self._checksum.verify(self._reader.describe(self._file.name))
        self._block, self._block_start = block, start
