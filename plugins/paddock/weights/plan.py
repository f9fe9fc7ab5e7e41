"""Decide what a prepare will do and what its result is called, before any weight moves."""

import hashlib
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from paddock.errors import InputError, PaddockError
from paddock.settings import Settings
from paddock.weights.checkpoint.judge import judge
from paddock.weights.checkpoint.read import Checkpoint, read_checkpoint
from paddock.weights.formats import GGUF_BITS_PER_WEIGHT, MODES, is_custom
from paddock.weights.quantize.selection import select_matrices
from paddock.weights.source.find import find_source
from paddock.weights.source.repo import Repo
from paddock.weights.store.manifest import FORMAT_VERSION, Recipe

# GPT-2 keeps its matrices in Conv1D layers, which the format does not cover. llmcompressor splits
# gpt-oss's experts, under names that vLLM would skip without a word.
_NEVER_FP8 = ("gpt2", "openai-gpt", "gpt_oss")


@dataclass(frozen=True)
class WeightsPlan:
    key: str
    source: str
    commit: str | None
    base_model: str | None
    """The model that the source is merged into, if the source is an adapter."""
    base_commit: str | None
    recipe: Recipe
    estimated_bytes: int
    checkpoint: Checkpoint = field(compare=False, repr=False)

    @property
    def quantization_mode(self) -> str:
        return self.recipe.quantization_mode

    def require_key(self, key: str) -> None:
        if self.key != key:
            raise PaddockError(
                f"{self.source}, its base model or a setting has changed since the plan was made.",
                "Submit the model again.",
            )


def make_plan(
    source: str | Path,
    *,
    revision: str = "main",
    mode: str = "auto",
    weight_format: str = "safetensors",
    settings: Settings,
) -> WeightsPlan:
    """Check a model from its config and headers. Text is a repo's name; a `Path` is a folder."""
    _check_mode(mode, weight_format)
    found = find_source(source, revision, settings)
    checkpoint = read_checkpoint(found)
    judge(checkpoint)
    repo, base = found.adapter or found.model, found.model if found.adapter else None
    recipe = _choose_recipe(checkpoint, mode, weight_format, settings)
    return WeightsPlan(
        key=_key(checkpoint, recipe),
        source=repo.label,
        commit=repo.commit,
        base_model=base.label if base else None,
        base_commit=base.commit if base else None,
        recipe=recipe,
        estimated_bytes=_estimate_bytes(checkpoint, recipe),
        checkpoint=checkpoint,
    )


def needs_loading(checkpoint: Checkpoint) -> bool:
    """Adapters are merged, and pickles are rewritten so that no engine has to open one."""
    pickled = not checkpoint.weights.shards and checkpoint.quantization is None
    return pickled or checkpoint.adapter is not None


def _check_mode(mode: str, weight_format: str) -> None:
    if is_custom(weight_format):
        return
    if weight_format not in MODES:
        raise InputError(f"Paddock cannot prepare weights in the format {weight_format!r}.")
    if mode != "auto" and mode not in MODES[weight_format]:
        raise InputError(
            f"{mode!r} is not a quantization mode for {weight_format} weights.",
            f"Choose one of: auto, {', '.join(MODES[weight_format])}.",
        )


def _check_passes_through(checkpoint: Checkpoint, mode: str, weight_format: str) -> None:
    method = (checkpoint.quantization or {}).get("quant_method")
    already = f"{checkpoint.weights.repo.label} is already quantized"
    already += f" ({method})" if method else ""
    if checkpoint.adapter:
        raise InputError(
            f"{already}, so the adapter {checkpoint.adapter.label} cannot be merged into it.",
            "Set base_model_name_or_path in adapter_config.json to the full-precision model.",
        )
    if weight_format == "gguf":
        raise InputError(
            f"{already}, and quantizing it again for llama.cpp would damage it.",
            "Use the full-precision model, or another engine.",
        )
    if mode not in ("auto", "none"):
        raise InputError(
            f"{already}, and quantizing it again to {mode} would damage it.",
            "Use the quantization mode `auto` or `none`, or the full-precision model.",
        )


def _choose_recipe(
    checkpoint: Checkpoint, mode: str, weight_format: str, settings: Settings
) -> Recipe:
    untouched = Recipe(weight_format=weight_format, quantization_mode="none")
    if checkpoint.quantization is not None:
        _check_passes_through(checkpoint, mode, weight_format)
    if is_custom(weight_format):
        return Recipe(weight_format=weight_format, quantization_mode=mode)
    if checkpoint.quantization is not None:
        return untouched
    mode = MODES[weight_format][0] if mode == "auto" else mode
    if mode == "none" or weight_format == "gguf":
        return Recipe(weight_format=weight_format, quantization_mode=mode)
    selection = select_matrices(checkpoint.weights.tensors.values(), mode)
    has_headers = bool(checkpoint.weights.shards)
    has_nothing = has_headers and not selection.quantized and not selection.unknown
    if has_nothing or checkpoint.config["model_type"] in _NEVER_FP8:
        return untouched
    streams = mode == "fp8" and has_headers and not selection.unknown
    quantizer: Literal["streaming", "llmcompressor"] = (
        "streaming" if streams and not settings.force_llmcompressor else "llmcompressor"
    )
    return Recipe(weight_format=weight_format, quantization_mode=mode, quantizer=quantizer)


def _key(checkpoint: Checkpoint, recipe: Recipe) -> str:
    weights = checkpoint.weights
    used = [
        *((weights.repo, file) for file in (*weights.files, weights.index) if file),
        *checkpoint.companions.values(),
        *((checkpoint.adapter, file) for file in checkpoint.adapter_files),
    ]

    def content(repo: Repo) -> object:
        files = sorted((f.name, f.size, f.modified_ns) for owner, f in used if owner is repo)
        return [repo.label, repo.commit or files]

    repos = [content(repo) for repo in (weights.repo, checkpoint.adapter) if repo]
    identity = json.dumps([FORMAT_VERSION, recipe.model_dump(), repos], sort_keys=True)
    return hashlib.sha256(identity.encode()).hexdigest()[:32]


def _estimate_bytes(checkpoint: Checkpoint, recipe: Recipe) -> int:
    weights, mode = checkpoint.weights, recipe.quantization_mode
    size = sum(file.size for file in weights.files)
    if recipe.weight_format == "gguf":
        size = round(checkpoint.num_parameters * GGUF_BITS_PER_WEIGHT[mode] / 8)
    elif is_custom(recipe.weight_format):
        # A low guess of 4 bits, so that no model is refused before its real size is known.
        size = min(size, checkpoint.num_parameters // 2)
    elif mode != "none" and not weights.shards:
        # Without headers the embeddings' share is unknown. A fifth is on the safe side.
        size = (4 * checkpoint.num_parameters + size) // 5
    elif mode != "none":
        selection = select_matrices(weights.tensors.values(), mode)
        for name in (*selection.quantized, *selection.unknown):
            tensor = weights.tensors[name]
            scales = tensor.size // max(tensor.shape[-1], 1)
            size -= tensor.size - tensor.elements - scales
        size -= pair[0].size if (pair := weights.tied_pair(checkpoint.config)) else 0
    return size + sum(file.size for _, file in checkpoint.companions.values())
