"""Cut a safetensors file into blocks that are checked, quantized or dropped on their own."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from paddock.errors import InputError
from paddock.store.reader import Reader
from paddock.store.stream import Block, FileJob
from paddock.weights.checkpoint.header import BITS, Shard, Tensor, encode_header
from paddock.weights.quantize import fp8

_MUST_BE_FINITE = ("weight", "bias", "scales", "weight_scale", "weight_scale_inv")


@dataclass(frozen=True)
class Edits:
    quantized: frozenset[str] = frozenset()
    dropped: frozenset[str] = frozenset()

    def apply(self, shard: Shard) -> list[Tensor]:
        """The tensors of the result. A scale follows its weights, since it is known only then."""
        result = []
        for tensor in shard.tensors:
            if tensor.name in self.quantized:
                result.append(Tensor(tensor.name, "F8_E4M3", tensor.shape))
                result.append(Tensor(f"{tensor.name}_scale", tensor.dtype, (tensor.shape[0], 1)))
            elif tensor.name not in self.dropped:
                result.append(tensor)
        return result


UNEDITED = Edits()


class _Piece(NamedTuple):
    """A run of one tensor's bytes, counted from the start of the file. Without one, the header."""

    start: int
    end: int
    tensor: Tensor | None = None
    scales: fp8.Bits | None = None


def shard_job(reader: Reader, shard: Shard, edits: Edits) -> FileJob:
    """A shard that no edit touches is copied byte for byte, and still checked for NaN."""
    tensors = edits.apply(shard)
    verbatim = tensors == list(shard.tensors) and not shard.is_renamed
    head = b"" if verbatim else encode_header(tensors)
    size = shard.file.size if verbatim else len(head) + sum(tensor.size for tensor in tensors)
    where = reader.describe(shard.file.name)

    def transform(pieces: list[_Piece], data: memoryview, spare: memoryview) -> list[memoryview]:
        output = []
        for piece in pieces:
            span = slice(piece.start - pieces[0].start, piece.end - pieces[0].start)
            if piece.scales is not None:
                output += _quantize(piece, data[span], spare[span], where)
            elif piece.tensor and piece.tensor.name not in edits.dropped:
                _check_finite(piece.tensor, data[span], where)
                output.append(data[span])
        return [data] if verbatim else output

    def blocks() -> Iterator[Block]:
        for pieces in _pack(shard, edits, reader.block_bytes):
            yield Block(pieces[0].start, pieces[-1].end, partial(transform, pieces))

    return FileJob(shard.file.name, size, head, (reader, shard.file), blocks, verbatim)


def _pack(shard: Shard, edits: Edits, limit: int) -> Iterator[list[_Piece]]:
    """Fill each block, so that a file of small tensors does not become many small requests."""
    header_end = shard.tensors[0].start if shard.tensors else shard.file.size
    block, room = [_Piece(0, header_end)], limit - header_end
    for tensor in shard.tensors:
        scales, unit = None, max(BITS[tensor.dtype] // 8, 1)
        if tensor.name in edits.quantized:
            scales = np.empty(tensor.shape[0], fp8.STORAGE[tensor.dtype])
            unit *= tensor.shape[1]
        position, end = tensor.start, tensor.start + tensor.size
        while position < end:
            if room < unit and block:
                yield block
                block, room = [], limit
            length = min(end - position, max(room // unit, 1) * unit)
            block.append(_Piece(position, position + length, tensor, scales))
            position, room = position + length, room - length
    yield block


def _quantize(piece: _Piece, data: memoryview, spare: memoryview, where: str) -> list[memoryview]:
    tensor, all_scales = piece.tensor, piece.scales
    assert tensor
    assert all_scales is not None
    rows = np.frombuffer(data, all_scales.dtype).reshape(-1, tensor.shape[1])
    magnitudes = fp8.largest_magnitudes(rows)
    if not fp8.are_finite(tensor.dtype, magnitudes):
        raise not_finite(tensor.name, where)
    first = (piece.start - tensor.start) // rows[0].nbytes
    scales = all_scales[first : first + len(rows)] = fp8.row_scales(tensor.dtype, magnitudes)
    codes = spare[: rows.size]
    fp8.quantize(tensor.dtype, rows, scales, np.frombuffer(codes, np.uint8).reshape(rows.shape))
    # Blocks are written in order, so the other pieces' scales are in place when this view is read.
    is_last = first + len(rows) == len(all_scales)
    return [codes, all_scales.data.cast("B")] if is_last else [codes]


def must_be_finite(name: str, dimensions: int) -> bool:
    """Buffers such as masks and clipping bounds may rightly be infinite."""
    return name.rpartition(".")[2] in _MUST_BE_FINITE or dimensions in (2, 3)


def _check_finite(tensor: Tensor, data: memoryview, where: str) -> None:
    if not must_be_finite(tensor.name, len(tensor.shape)):
        return
    if tensor.dtype == "F8_E4M3":
        finite = bool(fp8.largest_magnitudes(np.frombuffer(data, np.uint8)) < 0x7F)
    elif tensor.dtype in fp8.STORAGE:
        bits = np.frombuffer(data, fp8.STORAGE[tensor.dtype])
        finite = fp8.are_finite(tensor.dtype, fp8.largest_magnitudes(bits))
    else:
        return
    if not finite:
        raise not_finite(tensor.name, where)


def not_finite(name: str, where: str) -> InputError:
    return InputError(
        f"{where} holds NaN or infinite values, in {name}.",
        "The training run or the merge diverged. Use an earlier checkpoint.",
    )
