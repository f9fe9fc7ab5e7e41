"""The files that tell an engine, and a person, how an artifact was quantized."""

import json
from typing import Any

from paddock.weights.quantize.selection import BLOCK

SCHEMES = {"fp8": "FP8_DYNAMIC", "fp8_block": "FP8_BLOCK"}


def quantization_config(mode: str, ignore: list[str]) -> dict[str, Any]:
    """Only keys that every release of vLLM with this format knows: it rejects the others."""
    fp8 = {"num_bits": 8, "type": "float", "symmetric": True}
    weights: dict[str, Any] = {"strategy": "channel"}
    activations: dict[str, Any] = {"strategy": "token"}
    if mode == "fp8_block":
        weights = {"strategy": "block", "block_structure": [BLOCK, BLOCK]}
        activations = {"strategy": "group", "group_size": BLOCK}
    group = {
        "targets": ["Linear"],
        "weights": {**fp8, **weights, "dynamic": False},
        "input_activations": {**fp8, **activations, "dynamic": True},
        "output_activations": None,
    }
    return {
        "quant_method": "compressed-tensors",
        "format": "float-quantized",
        "quantization_status": "compressed",
        "config_groups": {"group_0": group},
        "ignore": ignore,
        "kv_cache_scheme": None,
    }


def recipe_yaml(mode: str, ignore: list[str]) -> bytes:
    """A recipe that llmcompressor can run. JSON's strings and lists are valid YAML."""
    return (
        "default_stage:\n"
        "  default_modifiers:\n"
        "    QuantizationModifier:\n"
        "      targets: [Linear]\n"
        f"      ignore: {json.dumps(ignore)}\n"
        f"      scheme: {SCHEMES[mode]}\n"
    ).encode()


def to_json(document: object) -> bytes:
    return (json.dumps(document, indent=2) + "\n").encode()
