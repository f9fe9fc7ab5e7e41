"""Count a model's parameters from shapes alone, however they are packed."""

import re
import zipfile
from collections.abc import Mapping
from typing import Any

from paddock.errors import InputError
from paddock.weights.checkpoint.header import BITS, Tensor
from paddock.weights.source.range_file import RangeFile
from paddock.weights.store.reader import File, Reader, refuse_lfs_pointer

_BOOKKEEPING = re.compile(
    r"qzeros|scales|g_idx|inv_freq|masked_bias|SCB|weight_format|[qkv]_scale|\w+_scales"
    r"|(weight|input|output)_(scale\w*|global_scale|zero_point|shape|g_idx)|\w+_proj_scale_inv"
    r"|(nested_)?(absmax|quant_map)|bitsandbytes__\w+"
)


def count_parameters(tensors: Mapping[str, Tensor], quantization: Mapping[str, Any] | None) -> int:
    return sum(_count(tensor, tensors, quantization or {}) for tensor in tensors.values())


def _count(tensor: Tensor, tensors: Mapping[str, Tensor], quantization: Mapping[str, Any]) -> int:
    leaf, module = tensor.leaf, tensor.module
    # GPT-2 and its kin save their causal mask as `attn.bias`.
    if _BOOKKEEPING.fullmatch(leaf) or (leaf == "bias" and len(tensor.shape) == 4):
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


def count_pickled(reader: Reader, file: File, config_dtype: object) -> int:
    """Count from the archive's table of contents. Nothing is unpickled."""
    where = reader.describe(file.name)
    start = reader.read_range(file, 0, 64)
    refuse_lfs_pointer(start, where)
    if start.startswith(b"\x80"):
        # Before torch 1.6 a checkpoint was not an archive, and only its size is known.
        return file.size // (2 if config_dtype in ("float16", "bfloat16") else 4)
    try:
        with zipfile.ZipFile(RangeFile(reader, file, 1 << 16)) as archive:
            entries = archive.infolist()
            pickled = next(entry for entry in entries if entry.filename.endswith("data.pkl"))
            with archive.open(pickled) as opened:
                table = opened.read(1 << 20)
    except (zipfile.BadZipFile, StopIteration):
        raise InputError(
            f"{where} is truncated or not a PyTorch checkpoint.", "Save or download it again."
        ) from None
    narrow = b"HalfStorage" in table or b"BFloat16Storage" in table
    stored = sum(entry.file_size for entry in entries if "/data/" in entry.filename)
    return stored * 8 // BITS["F16" if narrow else "F32"]
