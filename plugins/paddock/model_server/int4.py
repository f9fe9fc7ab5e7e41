"""Read a compressed-tensors 4-bit checkpoint as plain weights, so its layers are ordinary ones."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from paddock.model_server import fp8

_IN_A_WORD = 8
# Values from -8 to 7 are stored as 0 to 15.
_OFFSET = 8


def is_int4(quantization: Mapping[str, Any]) -> bool:
    """Whether a `quantization_config` says that unpacking and scaling is all there is to undo."""
    return fp8.only_scales(quantization, ("pack-quantized",), "int", 4) and not any(
        # With these, the weights of a group do not lie side by side.
        scheme.get("actorder") in (True, "group", "dynamic")
        for scheme in fp8.weight_schemes(quantization)
    )


@dataclass
class PackedWeight:
    """Stands in for a safetensors slice, as `fp8.ScaledWeight` does."""

    words: Any
    scale: Any
    shape: list[int]

    def __getitem__(self, index: Any) -> Tensor:
        shifts = 4 * torch.arange(_IN_A_WORD, dtype=torch.int32)
        values = (self.words[...].unsqueeze(-1) >> shifts).bitwise_and_(15).sub_(_OFFSET)
        return fp8.dequantize(values.flatten(-2)[..., : self.shape[-1]], self.scale[...], ())[index]

    def get_shape(self) -> list[int]:
        return self.shape

    def get_dtype(self) -> str:
        return "F32"


def read_unpacked(folder: Path) -> dict[str, Any]:
    stored = fp8.open_tensors(folder)
    for packed in [name for name in stored if name.endswith(".weight_packed")]:
        name = packed.removesuffix("_packed")
        for part in (f"{name}_scale", f"{name}_shape"):
            if part not in stored:
                raise ValueError(f"{name} has 4 bits, but the checkpoint has no {part}")
        shape = stored.pop(f"{name}_shape")[...].tolist()
        stored[name] = PackedWeight(stored.pop(packed), stored.pop(f"{name}_scale"), shape)
    return stored
