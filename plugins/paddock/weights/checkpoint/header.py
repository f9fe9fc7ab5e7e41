"""Safetensors headers. The library reads them only from a whole local file."""

import json
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from paddock.errors import InputError
from paddock.store.reader import File, Reader, refuse_lfs_pointer

_LARGEST_HEADER = 100_000_000
_MOST_DIMENSIONS = 64
BITS = {
    "F4": 4,
    **dict.fromkeys(("F6_E2M3", "F6_E3M2"), 6),
    **dict.fromkeys(("BOOL", "U8", "I8", "F8_E4M3", "F8_E5M2", "F8_E8M0"), 8),
    **dict.fromkeys(("F8_E4M3FNUZ", "F8_E5M2FNUZ"), 8),
    **dict.fromkeys(("I16", "U16", "F16", "BF16"), 16),
    **dict.fromkeys(("I32", "U32", "F32"), 32),
    **dict.fromkeys(("I64", "U64", "F64", "C64"), 64),
}
_AGAIN = "Save or download the file again."


class Tensor(NamedTuple):
    name: str
    dtype: str
    shape: tuple[int, ...]
    start: int = 0
    """Counted from the start of the file."""

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    @property
    def size(self) -> int:
        return self.elements * BITS[self.dtype] // 8

    @property
    def module(self) -> str:
        return self.name.rpartition(".")[0]

    @property
    def leaf(self) -> str:
        return self.name.rpartition(".")[2]

    @property
    def is_hollow(self) -> bool:
        """What a sharded trainer leaves in place of a weight that other ranks hold."""
        return self.shape == (0,) and self.leaf == "weight"

    @property
    def is_quantized(self) -> bool:
        is_narrow = self.leaf == "weight" and self.dtype.startswith(("F8", "I8", "U8"))
        is_blocks = self.dtype == "U8" and self.leaf.endswith("_blocks")
        return is_narrow or is_blocks or self.leaf in ("qweight", "weight_packed")


@dataclass(frozen=True)
class Shard:
    file: File
    tensors: tuple[Tensor, ...]
    """In the order of their bytes, which leave no gap up to the end of the file."""
    is_renamed: bool = False


def read_shard(reader: Reader, file: File) -> Shard:
    where = reader.describe(file.name)
    if file.size < 1024:
        refuse_lfs_pointer(reader.read_range(file, 0, file.size), where)
    if file.size < 8:
        raise InputError(f"{where} is truncated: it has only {file.size} bytes.", _AGAIN)
    length = int.from_bytes(reader.read_range(file, 0, 8), "little")
    if length > min(file.size - 8, _LARGEST_HEADER):
        raise InputError(
            f"{where} is truncated or not a safetensors file: it has {file.size:,} bytes, "
            f"and claims a header of {length:,}.",
            _AGAIN,
        )
    try:
        entries = json.loads(reader.read_range(file, 8, length).decode())
        # Python reads half a surrogate pair, and the library that engines load with refuses it.
        json.dumps(entries, ensure_ascii=False).encode()
        tensors, end = _parse(entries, 8 + length)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{where} has a damaged header: {error}.", _AGAIN) from None
    if end != file.size:
        problem = "is truncated" if end > file.size else "is longer than its header says"
        raise InputError(f"{where} {problem}: it has {file.size:,} bytes, not {end:,}.", _AGAIN)
    return Shard(file, tensors)


def _parse(entries: object, data_start: int) -> tuple[tuple[Tensor, ...], int]:
    if not isinstance(entries, dict):
        raise ValueError("it is not a JSON object")
    metadata = entries.pop("__metadata__", None)
    if metadata is not None and not (
        isinstance(metadata, dict) and all(isinstance(text, str) for text in metadata.values())
    ):
        raise ValueError("its metadata is not a map of texts")
    tensors = sorted(
        (_tensor(name, entry, data_start) for name, entry in entries.items()),
        key=lambda tensor: (tensor.start, tensor.size),
    )
    position = data_start
    for tensor in tensors:
        if tensor.start != position:
            problem = (
                "overlaps the tensor before it" if tensor.start < position else "follows a gap"
            )
            raise ValueError(f"{tensor.name} {problem}")
        position += tensor.size
    return tuple(tensors), position


def _tensor(name: str, entry: Any, data_start: int) -> Tensor:
    try:
        dtype, shape, (begin, end) = entry["dtype"], entry["shape"], entry["data_offsets"]
        known = dtype in BITS
    except (KeyError, TypeError, ValueError):
        raise ValueError(f"{name} lacks a dtype, a shape or its offsets") from None
    if not known:
        raise ValueError(f"{name} has the unknown dtype {dtype!r}")
    if not isinstance(shape, list) or not all(map(_is_count, (*shape, begin, end))):
        raise ValueError(f"{name} has a shape or offsets that are not counts")
    if len(shape) > _MOST_DIMENSIONS or not _is_count(math.prod(filter(None, shape))):
        raise ValueError(f"{name} has a shape that no tensor can have")
    tensor = Tensor(name, dtype, tuple(shape), data_start + begin)
    if tensor.elements * BITS[dtype] % 8:
        raise ValueError(f"{name} ends in the middle of a byte")
    if tensor.size != end - begin:
        raise ValueError(
            f"{name} is {dtype} of shape {list(shape)}, which takes {tensor.size:,} bytes, "
            f"but its offsets span {end - begin:,}"
        )
    return tensor


def _is_count(number: object) -> bool:
    return type(number) is int and 0 <= number < 1 << 63


def encode_header(tensors: Iterable[Tensor]) -> bytes:
    """The start of a file in which `tensors` follow each other in this order."""
    entries: dict[str, object] = {"__metadata__": {"format": "pt"}}
    position = 0
    for tensor in tensors:
        offsets = [position, position := position + tensor.size]
        entries[tensor.name] = {
            "dtype": tensor.dtype,
            "shape": tensor.shape,
            "data_offsets": offsets,
        }
    text = json.dumps(entries, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(8, "little") + text
