"""Which tensors are quantized, told from their names and shapes."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from paddock.weights.checkpoint.architecture import TOWER
from paddock.weights.checkpoint.header import Tensor
from paddock.weights.schemes import get_scheme

FLOATS = ("BF16", "F16", "F32")

_FULL_PRECISION = re.compile(
    r"(.*_)?(lm_head|router|gate|norm|layernorm|indexer)|(.*_)?embed.*|wte|wpe"
    # Multi-token prediction heads, which engines load by rules of their own.
    r"|mtp.*|eh_proj|shared_head"
)
_EMBEDDING = re.compile(r"(.*_)?embed(?!_out).*|wte|wpe")
_MERGED = re.compile(r"(.*\.)?(gate_proj|up_proj|w[13]|in_proj_(a|b|ba))")
# These are `nn.Linear` in every architecture that uses the names. GPT-2's `c_attn` is not.
_LINEAR = re.compile(
    r"(.*\.)?layers\.\d+\.(.*\.)?"
    r"((q|k|v|o|qkv|gate|up|down|gate_up|q_a|q_b|kv_b)_proj|kv_a_proj_with_mqa|w[123])"
)


@dataclass(frozen=True)
class Selection:
    quantized: frozenset[str]
    """Tensor names."""
    ignore: list[str]
    """The linear modules that stay as they are, as compressed-tensors names them."""
    unknown: list[str]
    """Matrices that only the model's code can tell from linear layers."""


def stays_in_full_precision(module: str) -> bool:
    parts = module.split(".")
    return any(TOWER.search(part) or _FULL_PRECISION.fullmatch(part) for part in parts)


def fits(mode: str, module: str, shape: tuple[int, ...]) -> bool:
    """Block kernels need whole blocks on the input side, and on both where layers are merged."""
    sides = shape if _MERGED.fullmatch(module) else shape[1:]
    return 0 not in shape and all(side % (get_scheme(mode).block or 1) == 0 for side in sides)


def ragged_attention(tensors: Mapping[str, Tensor], mode: str) -> str | None:
    """A q or k projection that ends within a block, though vLLM joins it to the next one."""
    if not (block := get_scheme(mode).block):
        return None
    for name in sorted(select_matrices(tensors.values(), mode).quantized):
        if name.endswith(("q_proj.weight", "k_proj.weight")) and tensors[name].shape[0] % block:
            return tensors[name].module
    return None


def select_matrices(tensors: Iterable[Tensor], mode: str) -> Selection:
    quantized, kept, unknown = set(), [], []
    for tensor in tensors:
        if len(tensor.shape) < 2 or tensor.dtype not in FLOATS or tensor.leaf.endswith("bias"):
            if tensor.leaf == "weight" and len(tensor.shape) == 2:
                kept.append(tensor.module)
            continue
        matrix = tensor.leaf == "weight" and len(tensor.shape) == 2
        if stays_in_full_precision(tensor.name):
            kept += [tensor.module] if matrix else []
        elif not (matrix and _LINEAR.fullmatch(tensor.module)):
            unknown.append(tensor.name)
        elif fits(mode, tensor.module, tensor.shape):
            quantized.add(tensor.name)
        else:
            kept.append(tensor.module)
    linear = [name for name in kept if not _EMBEDDING.fullmatch(name.rpartition(".")[2])]
    return Selection(frozenset(quantized), ignore_list(linear), unknown)


def ignore_list(modules: Iterable[str]) -> list[str]:
    """A tied head has no tensor, yet engines build a layer for it, so it is always listed."""
    names = sorted({*modules, "lm_head"})
    towers = {next((p for p in name.split(".") if TOWER.search(p)), None) for name in names}
    # Loaders move the parts of a multimodal model under other parents, each in its own way.
    patterns = [rf"re:(.*\.)?{re.escape(tower)}(\..*)?$" for tower in sorted(filter(None, towers))]
    return [*names, *patterns, *([r"re:.*\.lm_head$"] if patterns else [])]
