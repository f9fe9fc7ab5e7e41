"""Decide what a prepare will do and what its result is called, before any weight moves."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from paddock.errors import InputError, PaddockError
from paddock.settings import Settings
from paddock.weights.checkpoint.judge import judge
from paddock.weights.checkpoint.read import Checkpoint, read_checkpoint, read_gguf_checkpoint
from paddock.weights.formats import GGUF_BITS_PER_WEIGHT, MODES, is_custom
from paddock.weights.key import artifact_key
from paddock.weights.quantize.selection import select_matrices
from paddock.weights.source import contents
from paddock.weights.source.find import find_source
from paddock.weights.store.manifest import Recipe

# GPT-2 keeps its matrices in Conv1D layers, which the format does not cover. llmcompressor splits
# gpt-oss's experts, under names that vLLM would skip without a word.
_NEVER_FP8 = ("gpt2", "openai-gpt", "gpt_oss")


class OnlyGgufError(InputError):
    """The repo is fine for llama.cpp, and another engine was meant."""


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
    subfolder: str | None = None
    chosen_base: str | None = None
    """The `base_model` that was asked for, at the commit that was found."""
    chosen_mode: str = "auto"
    """The mode that leads to this plan again. For a repo of GGUF files, it picks the file."""
    warnings: tuple[str, ...] = ()

    @property
    def quantization_mode(self) -> str:
        return self.recipe.quantization_mode

    @property
    def scratch_bytes(self) -> int:
        """About how much disk the work takes. Streaming takes none."""
        checkpoint, recipe = self.checkpoint, self.recipe
        is_converted = recipe.weight_format != "safetensors" and not checkpoint.gguf
        copies = (
            needs_loading(checkpoint) + (recipe.quantizer == "llmcompressor") + 2 * is_converted
        )
        size = sum(file.size for file in checkpoint.weights.files)
        return copies * size + self.estimated_bytes if copies else 0

    @property
    def source_options(self) -> list[str]:
        """The options with which `paddock prepare` finds the same files in `source`."""
        options = {
            "revision": self.commit or "main",
            "subfolder": self.subfolder,
            "base-model": self.chosen_base,
        }
        return [f"--{name}={value}" for name, value in options.items() if value]

    def prepare_arguments(self, dest: str) -> list[str]:
        """What makes `paddock prepare` carry out this plan elsewhere, or fail."""
        return [
            self.source,
            dest,
            *self.source_options,
            f"--quantization-mode={self.chosen_mode}",
            f"--weight-format={self.recipe.weight_format}",
            f"--expect-key={self.key}",
        ]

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
    subfolder: str | None = None,
    base_model: str | Path | None = None,
    mode: str = "auto",
    weight_format: str = "safetensors",
    settings: Settings,
) -> WeightsPlan:
    """Check a model from its config and headers. Text is a repo's name; a `Path` is a folder."""
    _check_mode(mode, weight_format)
    found = find_source(
        source, revision=revision, subfolder=subfolder, base_model=base_model, settings=settings
    )
    warnings = list(found.warnings)
    if contents.has_only_gguf(found.model) and not found.adapter:
        if weight_format != "gguf":
            raise OnlyGgufError(
                f"{found.model.label} has only GGUF files, such as "
                f"{contents.gguf_models(found.model)[0]}, and llama.cpp is what serves those.",
                "Set `engine` to `llamacpp`.",
            )
        checkpoint = read_gguf_checkpoint(found.model, mode)
        recipe = Recipe(weight_format="gguf", quantization_mode="none")
        warnings.append(f"{checkpoint.weights.where} is served as it is.")
    else:
        checkpoint = judge(read_checkpoint(found), found, settings.home / "shapes", warnings.append)
        recipe = _choose_recipe(checkpoint, mode, weight_format, settings)
        if not recipe.quantizer and _has_own_head(checkpoint):
            checkpoint = replace(checkpoint, must_untie=True)
            warnings.append(
                "lm_head differs from the embeddings, so the config is changed to untied."
            )
        mode = recipe.quantization_mode
    base = found.model if checkpoint.adapter else None
    if isinstance(base_model, str) and base and base.commit:
        base_model = f"{base_model.partition('@')[0]}@{base.commit}"
    return WeightsPlan(
        key=artifact_key(checkpoint, recipe),
        source=found.repo.label,
        commit=found.repo.commit,
        base_model=base.label if base else None,
        base_commit=base.commit if base else None,
        recipe=recipe,
        estimated_bytes=_estimate_bytes(checkpoint, recipe),
        checkpoint=checkpoint,
        subfolder=subfolder,
        chosen_base=str(base_model) if base_model else None,
        chosen_mode=mode,
        warnings=tuple(warnings),
    )


def _has_own_head(checkpoint: Checkpoint) -> bool:
    """transformers keeps a tied head that differs, and other engines would drop it."""
    is_copied = checkpoint.quantization is None and not needs_loading(checkpoint)
    pair = checkpoint.weights.tied_pair(checkpoint.config) if is_copied else None
    return bool(
        pair and pair[0].dtype == pair[1].dtype and not checkpoint.weights.look_alike(*pair)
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


def _estimate_bytes(checkpoint: Checkpoint, recipe: Recipe) -> int:
    weights, mode = checkpoint.weights, recipe.quantization_mode
    size = sum(file.size for file in weights.files)
    if recipe.weight_format == "gguf" and not checkpoint.gguf:
        size = round(checkpoint.num_parameters * GGUF_BITS_PER_WEIGHT[mode] / 8)
    elif is_custom(recipe.weight_format):
        # A low guess of 4 bits, so that no model is refused before its real size is known.
        size = min(size, checkpoint.num_parameters // 2)
    elif mode != "none":
        selection = select_matrices(weights.tensors.values(), mode)
        for name in (*selection.quantized, *selection.unknown):
            tensor = weights.tensors[name]
            scales = tensor.size // max(tensor.shape[-1], 1)
            size -= tensor.size - tensor.elements - scales
        size -= pair[0].size if (pair := weights.tied_pair(checkpoint.config)) else 0
    return size + sum(file.size for _, file in checkpoint.companions.values())
