"""Read a compressed-tensors FP8 checkpoint as plain weights.

Left to itself, transformers simulates the quantization of activations at every step, which makes
generation several times slower.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors import safe_open
from torch import Tensor

# Calibration of activations and of the attention cache, neither of which is quantized here.
UNUSED = ("input_scale", "output_scale", "q_scale", "k_scale", "v_scale", "_zero_point")


def is_fp8(quantization: Mapping[str, Any]) -> bool:
    return only_scales(quantization, ("float-quantized", "naive-quantized"), "float", 8)


def only_scales(
    quantization: Mapping[str, Any], formats: Sequence[str], kind: str, bits: int
) -> bool:
    """Whether a `quantization_config` says that scaling such weights is all there is to undo."""
    schemes = weight_schemes(quantization)
    sparsity = quantization.get("sparsity_config") or {}
    return (
        quantization.get("quant_method") == "compressed-tensors"
        and quantization.get("format") in formats
        and sparsity.get("format", "dense") == "dense"
        and not quantization.get("transform_config")
        and bool(schemes)
        and all(
            (scheme.get("type"), scheme.get("num_bits")) == (kind, bits)
            and scheme.get("symmetric", True)
            for scheme in schemes
        )
    )


def dequantize(weight: Tensor, scale: Tensor, blocks: Sequence[Sequence[int]]) -> Tensor:
    """`scale` has one value for the tensor, for each row, or for each group or block."""
    scale = scale.float().reshape(-1, 1) if scale.dim() < 2 else scale.float()
    (rows, columns), (down, across) = weight.shape[-2:], scale.shape[-2:]
    # The last block of a row or column may be short, so its size is not in the shapes.
    height, width = next(
        ((h, w) for h, w in blocks if (-(-rows // h), -(-columns // w)) == (down, across)),
        (rows // down, columns // across),
    )
    if down > 1:
        scale = scale.repeat_interleave(height, dim=-2)[..., :rows, :]
    if across > 1:
        scale = scale.repeat_interleave(width, dim=-1)[..., :columns]
    return weight.float().mul_(scale)


@dataclass
class ScaledWeight:
    """Stands in for a safetensors slice, which transformers reads when it places the tensor.

    So a model on its way to a GPU is never whole in the host's memory.
    """

    weight: Any
    scale: Any
    blocks: Sequence[Sequence[int]]

    def __getitem__(self, index: Any) -> Tensor:
        return dequantize(self.weight[...], self.scale[...], self.blocks)[index]

    def get_shape(self) -> list[int]:
        return list(self.weight.get_shape())

    def get_dtype(self) -> str:
        return "F32"


def read_dequantized(folder: Path, quantization: Mapping[str, Any]) -> dict[str, Any]:
    """A state dict under the checkpoint's own names, so transformers renames and fuses as usual."""
    stored = open_tensors(folder)
    blocks = [b for scheme in weight_schemes(quantization) if (b := scheme.get("block_structure"))]
    for name in [name for name, tensor in stored.items() if tensor.get_dtype().startswith("F8")]:
        if f"{name}_scale" not in stored:
            raise ValueError(f"{name} is FP8, but the checkpoint has no {name}_scale")
        stored[name] = ScaledWeight(stored[name], stored.pop(f"{name}_scale"), blocks)
    return stored


def open_tensors(folder: Path) -> dict[str, Any]:
    stored: dict[str, Any] = {}
    for file in weight_files(folder):
        shard: Any = safe_open(file, framework="pt")
        names = shard.keys()
        stored |= {name: shard.get_slice(name) for name in names if not name.endswith(UNUSED)}
    return stored


def weight_files(folder: Path) -> list[Path]:
    index = folder / "model.safetensors.index.json"
    if not index.is_file():
        return [folder / "model.safetensors"]
    shards = set(json.loads(index.read_bytes())["weight_map"].values())
    return [folder / name for name in sorted(shards)]


def weight_schemes(quantization: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    groups = (quantization.get("config_groups") or {}).values()
    return [
        group["weights"] for group in groups if isinstance(group, dict) and group.get("weights")
    ]
