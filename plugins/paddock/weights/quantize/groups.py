"""How many 4-bit weights of a row share a scale. A GPU can only hold such a group whole."""

import math
import re
from collections.abc import Collection

from paddock.errors import InputError
from paddock.weights.checkpoint.header import Tensor
from paddock.weights.quantize.selection import select_matrices

# What vLLM's kernels take. Larger groups make a smaller and quicker model.
GROUP_SIZES = (128, 64, 32)
# The layers whose input tensor parallelism shares out.
_SPLIT_BY_INPUT = re.compile(r".*\.(o_proj|out_proj|down_proj|c_proj|w2|fc2|dense|dense_4h_to_h)")
# 8 GiB in 4 bits, which leaves a small GPU room for its cache.
_WEIGHTS_ON_A_GPU = 2**34
_MOST_GPUS = 8


def choose_group_size(tensors: Collection[Tensor]) -> int:
    """The largest that lets the model spread over as many GPUs as one of its size may need.

    No setting counts, since installations and submissions with other GPUs share the artifact.
    """
    inputs = _input_widths(tensors)
    for module, width in inputs.items():
        if width % GROUP_SIZES[-1]:
            raise InputError(
                f"{module} has {width} inputs, and 4-bit kernels need a multiple of "
                f"{GROUP_SIZES[-1]}.",
                "Use the quantization mode `fp8`.",
            )
    weights, gpus = sum(tensor.elements for tensor in tensors), 1
    while gpus < _MOST_GPUS and gpus * _WEIGHTS_ON_A_GPU < weights:
        gpus *= 2
    shared = math.gcd(*split_widths(tensors))
    sizes = [size for size in GROUP_SIZES if math.gcd(*inputs.values()) % size == 0]
    return max(sizes, key=lambda size: math.gcd(shared // size, gpus))


def split_widths(tensors: Collection[Tensor]) -> list[int]:
    inputs = _input_widths(tensors)
    return sorted({width for name, width in inputs.items() if _SPLIT_BY_INPUT.fullmatch(name)})


def _input_widths(tensors: Collection[Tensor]) -> dict[str, int]:
    selection = select_matrices(tensors, "w4a16")
    unknown, widths = set(selection.unknown), {}
    for tensor in tensors:
        if tensor.name in selection.quantized:
            widths[tensor.module] = tensor.shape[1]
        elif tensor.name not in unknown:
            continue
        elif len(tensor.shape) == 3 and "experts" in tensor.name:
            # Families differ in which side of their stacked experts is the input.
            widths[tensor.name.removesuffix(".weight")] = math.gcd(*tensor.shape[1:])
        elif len(tensor.shape) == 2 and tensor.shape[1] % GROUP_SIZES[-1] == 0:
            # One of another width may be no linear layer at all. If it is, it stays whole.
            widths[tensor.module] = tensor.shape[1]
    return widths
