"""The inner loop of FP8 quantization, which Numba compiles to vector code that frees the GIL.

Numba widens integers to 64 bits at each step, which would halve the vectors, so each is cast back.
"""

import numba
from numpy import float32, uint32

from paddock.weights.quantize.fp8 import LARGEST, Bits, Codes, Floats, Layout

_EXPONENT = uint32(0x7F800000)
# The bits of 2**-6, below which E4M3's steps shrink no more.
_LEAST_NORMAL = uint32(121 << 23)


# Not cached: it compiles in 0.2 s, and a pod may have no folder to keep it in.
@numba.njit(nogil=True, error_model="numpy")
def to_e4m3(rows: Bits, scales: Floats, out: Codes, layout: Layout) -> None:
    """Divide each row by its scale, round to the rows' own dtype, and then to E4M3."""
    all_but_sign, shift, factor, least_normal, coarseness = layout
    for row in range(rows.shape[0]):
        scale = scales[row]
        for column in range(rows.shape[1]):
            weight = uint32(rows[row, column])
            size = uint32(uint32(weight & all_but_sign) << (shift & 31)).view(float32) * factor
            size = min(size / scale, LARGEST)
            # Adding a larger number pushes out the bits that the dtype lacks, with ties to even.
            octave = uint32(float32(size).view(uint32) & _EXPONENT).view(float32)
            larger = max(octave, least_normal) * coarseness
            size = float32((size + larger) - larger)
            # With one that is 2**20 times its octave, the sum's last bits count E4M3's steps.
            exponent = uint32(max(uint32(float32(size).view(uint32) & _EXPONENT), _LEAST_NORMAL))
            steps = float32(size + uint32(exponent + uint32(20 << 23)).view(float32)).view(uint32)
            code = uint32(steps + uint32(uint32(exponent - _LEAST_NORMAL) >> 20))
            # llmcompressor's `oneshot` adds a zero point of 0, which turns -0.0 into 0.0.
            is_negative = (weight > all_but_sign) & (size > 0)
            out[row, column] = uint32(code | uint32(0x80)) if is_negative else code
