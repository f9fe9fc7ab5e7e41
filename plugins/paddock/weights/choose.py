"""Which recipe a checkpoint gets for the mode that was asked for."""

from typing import Literal

from paddock.errors import InputError
from paddock.settings import Settings
from paddock.store.manifest import Calibration, Recipe
from paddock.weights.checkpoint.read import Checkpoint
from paddock.weights.formats import is_custom
from paddock.weights.quantize.groups import choose_group_size
from paddock.weights.quantize.selection import select_matrices
from paddock.weights.schemes import get_scheme, schemes_of

# GPT-2 keeps its matrices in Conv1D layers, which the format does not cover. llmcompressor splits
# gpt-oss's experts, under names that vLLM would skip without a word.
_NEVER_QUANTIZED = ("gpt2", "openai-gpt", "gpt_oss")


def check_mode(mode: str, weight_format: str) -> None:
    if is_custom(weight_format):
        return
    if not (schemes := schemes_of(weight_format)):
        raise InputError(f"Paddock cannot prepare weights in the format {weight_format!r}.")
    if mode != "auto" and mode not in schemes:
        raise InputError(
            f"{mode!r} is not a quantization mode for {weight_format} weights.",
            f"Choose one of: auto, {', '.join(schemes)}.",
        )


def choose_recipe(
    checkpoint: Checkpoint, mode: str, weight_format: str, settings: Settings
) -> Recipe:
    untouched = Recipe(weight_format=weight_format, quantization_mode="none")
    if checkpoint.quantization is not None:
        _check_passes_through(checkpoint, mode, weight_format)
    if is_custom(weight_format):
        return Recipe(weight_format=weight_format, quantization_mode=mode)
    if checkpoint.quantization is not None:
        return untouched
    scheme = get_scheme(mode, weight_format)
    if not scheme.preset:
        return Recipe(weight_format=weight_format, quantization_mode=scheme.name)
    selection = select_matrices(checkpoint.weights.tensors.values(), scheme.name)
    has_headers = bool(checkpoint.weights.shards)
    has_nothing = has_headers and not selection.quantized and not selection.unknown
    if has_nothing or checkpoint.config["model_type"] in _NEVER_QUANTIZED:
        if scheme.calibration:
            raise InputError(
                f"{checkpoint.architecture} has no layers that engines load as {scheme.name}.",
                "Use the quantization mode `auto` or `none`.",
            )
        return untouched
    streams = scheme.streams and has_headers and not selection.unknown
    quantizer: Literal["streaming", "llmcompressor"] = (
        "streaming" if streams and not settings.force_llmcompressor else "llmcompressor"
    )
    return Recipe(weight_format=weight_format, quantization_mode=scheme.name, quantizer=quantizer)


def calibrated(recipe: Recipe, checkpoint: Checkpoint, conversations_sha256: str) -> Recipe:
    calibration = Calibration(
        method=str(get_scheme(recipe.quantization_mode).calibration),
        group_size=choose_group_size(checkpoint.weights.tensors.values()),
        conversations_sha256=conversations_sha256,
    )
    return recipe.model_copy(update={"calibration": calibration})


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
