"""Every quantization scheme: its name, the engines that load it, and how it is made."""

from dataclasses import dataclass
from typing import Any

BLOCK = 128


@dataclass(frozen=True)
class Scheme:
    name: str
    weight_format: str
    """Every engine that loads this format loads the scheme."""
    bits: float = 16
    """Of a weight, without its scale. For GGUF, the whole file's average."""
    preset: str | None = None
    """llmcompressor's name for it. The next three are in the terms of compressed-tensors."""
    storage: str | None = None
    weights: dict[str, Any] | None = None
    activations: dict[str, Any] | None = None
    streams: bool = False
    """Paddock can make it in one pass, without llmcompressor."""
    calibration: str | None = None
    """The method that fits it to sample conversations. A new name gives its artifacts new keys."""
    outtype: str | None = None
    """What llama.cpp's converter calls it. Without that, `llama-quantize` makes it."""

    @property
    def block(self) -> int | None:
        """The side of the squares of weights that share a scale."""
        sides = (self.weights or {}).get("block_structure")
        return sides[0] if sides else None


_FP8 = {"num_bits": 8, "type": "float", "symmetric": True}

# `auto` picks the first of a format.
SCHEMES = (
    Scheme(
        "fp8",
        "safetensors",
        bits=8,
        preset="FP8_DYNAMIC",
        storage="float-quantized",
        weights={**_FP8, "strategy": "channel"},
        activations={**_FP8, "strategy": "token"},
        streams=True,
    ),
    Scheme(
        "fp8_block",
        "safetensors",
        bits=8,
        preset="FP8_BLOCK",
        storage="float-quantized",
        weights={**_FP8, "strategy": "block", "block_structure": [BLOCK, BLOCK]},
        activations={**_FP8, "strategy": "group", "group_size": BLOCK},
    ),
    Scheme(
        "w4a16",
        "safetensors",
        bits=4,
        preset="W4A16",
        storage="pack-quantized",
        weights={"num_bits": 4, "type": "int", "symmetric": True, "strategy": "group"},
        calibration="gptq-v1",
    ),
    Scheme("none", "safetensors"),
    Scheme("q8_0", "gguf", bits=8.5, outtype="q8_0"),
    Scheme("q4_k_m", "gguf", bits=5),
    Scheme("none", "gguf", outtype="auto"),
)


def schemes_of(weight_format: str) -> dict[str, Scheme]:
    return {scheme.name: scheme for scheme in SCHEMES if scheme.weight_format == weight_format}


def get_scheme(mode: str, weight_format: str = "safetensors") -> Scheme:
    schemes = schemes_of(weight_format)
    return next(iter(schemes.values())) if mode == "auto" else schemes[mode]
