"""The files that tell an engine, and a person, how an artifact was quantized."""

import json
from typing import Any

from paddock.store.manifest import Recipe
from paddock.weights.schemes import get_scheme

# Ten times llmcompressor's default, so that GPTQ does not fit a few conversations too closely.
DAMPENING = 0.1


def config_groups(recipe: Recipe) -> dict[str, Any]:
    """Only keys that every release of vLLM with this format knows: it rejects the others."""
    scheme = get_scheme(recipe.quantization_mode)
    grouped = {"group_size": recipe.calibration.group_size} if recipe.calibration else {}
    group = {
        "targets": ["Linear"],
        "weights": {**(scheme.weights or {}), **grouped, "dynamic": False},
        "input_activations": scheme.activations and {**scheme.activations, "dynamic": True},
        "output_activations": None,
    }
    return {"group_0": group}


def quantization_config(recipe: Recipe, ignore: list[str]) -> dict[str, Any]:
    return {
        "quant_method": "compressed-tensors",
        "format": get_scheme(recipe.quantization_mode).storage,
        "quantization_status": "compressed",
        "config_groups": config_groups(recipe),
        "ignore": ignore,
        "kv_cache_scheme": None,
    }


def recipe_yaml(recipe: Recipe, ignore: list[str]) -> bytes:
    """A recipe that llmcompressor can run. JSON's strings, lists and objects are valid YAML."""
    ignored = f"ignore: {json.dumps(ignore)}"
    if recipe.calibration:
        groups = f"config_groups: {json.dumps(config_groups(recipe))}"
        modifier, fields = "GPTQModifier", [groups, ignored, f"dampening_frac: {DAMPENING}"]
    else:
        preset = f"scheme: {get_scheme(recipe.quantization_mode).preset}"
        modifier, fields = "QuantizationModifier", ["targets: [Linear]", ignored, preset]
    body = "".join(f"      {field}\n" for field in fields)
    return f"default_stage:\n  default_modifiers:\n    {modifier}:\n{body}".encode()


def to_json(document: object) -> bytes:
    return (json.dumps(document, indent=2) + "\n").encode()
