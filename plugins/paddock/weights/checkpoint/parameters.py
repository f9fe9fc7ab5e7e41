"""Count a model's parameters from shapes alone, however they are packed."""

import re
from collections.abc import Mapping
from typing import Any

from paddock.weights.checkpoint.header import Tensor

_BOOKKEEPING = re.compile(
    r"qzeros|scales|g_idx|inv_freq|masked_bias|(cos|sin)_cached|SCB|weight_format|[qkv]_scale|\w+_scales"
    r"|(weight|input|output)_(scale\w*|global_scale|zero_point|shape|g_idx)|\w+_proj_scale_inv"
    r"|(nested_)?(absmax|quant_map)|bitsandbytes__\w+"
)


def is_bookkeeping(tensor: Tensor) -> bool:
    # GPT-2 and its kin save their causal mask as `attn.bias`.
    is_mask = tensor.leaf == "bias" and len(tensor.shape) == 4
    return is_mask or bool(_BOOKKEEPING.fullmatch(tensor.leaf))


def count_parameters(tensors: Mapping[str, Tensor], quantization: Mapping[str, Any] | None) -> int:
    return sum(_count(tensor, tensors, quantization or {}) for tensor in tensors.values())


def _count(tensor: Tensor, tensors: Mapping[str, Tensor], quantization: Mapping[str, Any]) -> int:
    leaf, module = tensor.leaf, tensor.module
    if is_bookkeeping(tensor):
        return 0
    if leaf == "qweight":
        zeros, scales = tensors.get(f"{module}.qzeros"), tensors.get(f"{module}.scales")
        if zeros and scales and zeros.elements and scales.elements > zeros.elements:
            # Zero points are packed like the weights and scales are not. Their ratio is
            # right even where the layers of a model differ in width.
            bits = zeros.size * 8 // scales.elements
        else:
            bits = _width(quantization.get("bits", quantization.get("w_bit")))
        return tensor.size * 8 // max(bits, 1)
    if leaf == "weight_packed":
        return tensor.size * 8 // _group_bits(module, quantization)
    four_bit = (f"{tensor.name}.absmax", f"{module}.weight_scale_2")
    if tensor.dtype == "U8" and (leaf.endswith("_blocks") or any(n in tensors for n in four_bit)):
        return tensor.elements * 2
    return tensor.elements


def _width(bits: object) -> int:
    return bits if type(bits) is int and bits > 0 else 4


def _group_bits(module: str, quantization: Mapping[str, Any]) -> int:
    """The width that compressed-tensors gives a module: a group that names it beats `Linear`."""
    bits = None
    groups = quantization.get("config_groups")
    for group in groups.values() if isinstance(groups, dict) else ():
        if isinstance(group, dict) and isinstance(group.get("weights"), dict):
            targets = [str(target) for target in group.get("targets") or ()]
            if any(_names(target, module) for target in targets):
                return _width(group["weights"].get("num_bits"))
            if bits is None or "Linear" in targets:
                bits = group["weights"].get("num_bits")
    return _width(bits)


def _names(target: str, module: str) -> bool:
    """A repo's regular expressions are not run, since one could take forever: words must do."""
    if not target.startswith("re:"):
        return target == module
    words = re.findall(r"[A-Za-z]\w{2,}", target[3:])
    return bool(words) and (any if "|" in target else all)(word in module for word in words)
