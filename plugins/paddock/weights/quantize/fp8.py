"""FP8_DYNAMIC weights in numpy, bit for bit as llmcompressor computes them in torch.

Each row gets `scale = max(abs(row)) / 448` and `clamp(row / scale)`, both rounded to the weights'
own dtype, and that is then rounded to E4M3. numpy has neither bfloat16 nor E4M3, so weights are
handled as unsigned integers, and the roundings are looked up in tables. That is also faster than
computing them.
"""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

Bits = NDArray[Any]
Floats = NDArray[np.float32]
Codes = NDArray[np.uint8]

STORAGE: dict[str, np.dtype[Any]] = {
    "BF16": np.dtype("<u2"),
    "F16": np.dtype("<u2"),
    "F32": np.dtype("<u4"),
}
_NOT_FINITE = {"BF16": 0x7F80, "F16": 0x7C00, "F32": 0x7F800000}
_EPSILON = {"BF16": 2.0**-7, "F16": 2.0**-10, "F32": 2.0**-23}
_ONE = 0x3F80
# 2**-100 in bfloat16. Under a smaller scale, subnormal weights would not all round to zero.
_LEAST_USUAL_SCALE = 27 << 7
LARGEST = np.float32(448)
# Elements handled at once, so that their temporaries stay in a core's own cache.
_CHUNK = 1 << 16


def largest_magnitudes(bits: Bits) -> Bits:
    """Along the last axis. Floats of one sign are ordered like their bits, NaN above all."""
    signed = np.dtype(f"<i{bits.itemsize}")
    positive = bits.view(signed).max(axis=-1)
    either = (bits.max(axis=-1) & np.iinfo(signed).max).astype(signed)
    return np.asarray(np.maximum(positive, either)).view(bits.dtype)


def are_finite(dtype: str, magnitudes: Bits) -> bool:
    return bool(magnitudes.max() < _NOT_FINITE[dtype])


def row_scales(dtype: str, magnitudes: Bits) -> Bits:
    scales = _narrow(dtype, _widen(dtype, magnitudes) / LARGEST)
    scales[scales == 0] = _narrow(dtype, np.array([_EPSILON[dtype]], np.float32))[0]
    return scales


def quantize(dtype: str, rows: Bits, scales: Bits, out: Codes) -> None:
    usual = dtype == "BF16" and scales.min() >= _LEAST_USUAL_SCALE and scales.max() < _ONE
    (_by_mantissa if usual else _by_quotient)(dtype, rows, scales, out)


def _by_mantissa(dtype: str, rows: Bits, scales: Bits, out: Codes) -> None:
    """One addition and one lookup for each bfloat16.

    Dividing by the scale's power of two adds to a weight's exponent, and what is left of the
    scale is one of 128 mantissas, each of which has a table of answers.
    """
    table, wide = _mantissa_table(), scales.astype(np.intp)
    offsets = ((wide & 0x7F) << 16) + _ONE - (wide & 0x7F80)
    step = max(_CHUNK // rows.shape[1], 1)
    room = np.empty((step, rows.shape[1]), np.intp)
    with np.errstate():
        # Given a buffer longer than a row, numpy copies the offsets into it again and again.
        np.setbufsize(256)
        for start in range(0, len(rows), step):
            span = slice(start, start + step)
            index = room[: len(rows) - start]
            index[...] = rows[span]
            index += offsets[span, None]
            table.take(index, out=out[span], mode="clip")
    if rows.view(np.int16).min() == -0x8000:
        # The addition made -0.0 look like a small negative number.
        out[rows == 0x8000] = 0


@functools.cache
def _mantissa_table() -> Codes:
    """The code of every bfloat16 under each scale from 1 up to 2."""
    # Below this range all quotients round to zero, and no weight of a row lies above it.
    live = slice(_ONE - 12 * 0x80, _ONE + 11 * 0x80)
    values = _widen("BF16", np.arange(live.start, live.stop, dtype=np.uint16))
    scales = _widen("BF16", np.arange(_ONE, _ONE + 0x80, dtype=np.uint16))
    table = np.zeros((len(scales), 2, 0x8000), np.uint8)
    table[:, 0, live] = _codes("BF16").take(_narrow("BF16", values / scales[:, None]))
    np.bitwise_or(table[:, 0], 0x80, out=table[:, 1])
    return table.reshape(-1)


def _by_quotient(dtype: str, rows: Bits, scales: Bits, out: Codes) -> None:
    dropped, table = _quotient_table(dtype)
    mask = np.uint32((1 << dropped) - 1)
    divisors = _widen(dtype, scales)[:, None]
    step = max(_CHUNK // rows.shape[1], 1)
    for start in range(0, len(rows), step):
        span = slice(start, start + step)
        quotients = (_widen(dtype, rows[span]) / divisors[span]).view(np.uint32)
        # The lowest bit that is kept records whether any dropped bit was set. A later rounding
        # to fewer bits then comes out as if nothing had been dropped.
        index = quotients & mask
        index += mask
        index |= quotients
        index >>= dropped
        table.take(index, out=out[span], mode="clip")


@functools.cache
def _quotient_table(dtype: str) -> tuple[int, Codes]:
    """The code of each float32 by its leading bits: two more than its next rounding keeps."""
    if dtype == "F32":
        return 16, _codes("BF16")
    dropped = 11 if dtype == "F16" else 14
    pieces = []
    for start in range(0, 1 << (32 - dropped), _CHUNK):
        values = (np.arange(start, start + _CHUNK, dtype=np.uint32) << dropped).view(np.float32)
        with np.errstate(over="ignore", under="ignore", invalid="ignore"):
            pieces.append(_codes(dtype).take(_narrow(dtype, values)))
    return dropped, np.concatenate(pieces)


@functools.cache
def _codes(dtype: str) -> Codes:
    """The E4M3 code of every value of a 16-bit dtype: clamped, nearest, ties to even."""
    with np.errstate(invalid="ignore"):
        values = np.nan_to_num(_widen(dtype, np.arange(1 << 16, dtype=np.uint16)))
    magnitudes = np.minimum(np.abs(values), LARGEST)
    exponents = np.frexp(np.maximum(magnitudes, 2.0**-6))[1] - 1
    codes = (exponents + 6) * 8 + np.rint(np.ldexp(magnitudes, 3 - exponents))
    # llmcompressor's `oneshot` adds a zero point of 0, which turns -0.0 into 0.0.
    return np.asarray(codes + 0x80 * (values < 0), np.uint8)


@functools.cache
def _halves() -> Floats:
    with np.errstate(invalid="ignore"):
        return np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(np.float32)


def _widen(dtype: str, bits: Bits) -> Floats:
    if dtype == "F16":
        return _halves().take(bits, mode="wrap")
    return (bits.astype(np.uint32) << 16 if dtype == "BF16" else bits).view(np.float32)


def _narrow(dtype: str, values: Floats) -> Bits:
    if dtype == "F16":
        return values.astype(np.float16).view(np.uint16)
    bits = values.view(np.uint32)
    return bits if dtype == "F32" else ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype(np.uint16)
