"""FP8_DYNAMIC weights, bit for bit as llmcompressor computes them in torch.

Each row gets `scale = max(abs(row)) / 448` and `clamp(row / scale)`, both rounded to the weights'
own dtype, and that is then rounded to E4M3. numpy has neither bfloat16 nor E4M3, so weights are
handled as unsigned integers.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from paddock.errors import PermanentError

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
LARGEST = np.float32(448)


class Layout(NamedTuple):
    """How a dtype's bits become a float32, and how a float32 is rounded to it."""

    all_but_sign: np.uint32
    shift: np.uint32
    # For the difference between the biases of their exponents.
    factor: np.float32
    least_normal: np.float32
    # Two to the power of the mantissa bits that it lacks, or 0 if it lacks none.
    coarseness: np.float32


_LAYOUTS = {
    "BF16": Layout(*np.array([0x7FFF, 16], "u4"), *np.array([1, 2**-126, 2**16], "f4")),
    "F16": Layout(*np.array([0x7FFF, 13], "u4"), *np.array([2.0**112, 2**-14, 2**13], "f4")),
    "F32": Layout(*np.array([0x7FFFFFFF, 0], "u4"), *np.array([1, 2**-126, 0], "f4")),
}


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
    try:
        from paddock.weights.quantize.fp8_kernel import to_e4m3
    except ImportError as error:
        hint = "Install Paddock's `prepare` extra."
        raise PermanentError(f"FP8 quantization needs Numba: {error}.", hint) from None
    to_e4m3(rows, _widen(dtype, scales), out, _LAYOUTS[dtype])


def _widen(dtype: str, bits: Bits) -> Floats:
    if dtype == "F16":
        return bits.view(np.float16).astype(np.float32)
    return (bits.astype(np.uint32) << 16 if dtype == "BF16" else bits).view(np.float32)


def _narrow(dtype: str, values: Floats) -> Bits:
    if dtype == "F16":
        return values.astype(np.float16).view(np.uint16)
    bits = values.view(np.uint32)
    return bits if dtype == "F32" else ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype(np.uint16)
