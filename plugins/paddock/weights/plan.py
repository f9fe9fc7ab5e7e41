"""Decide what a prepare will do and what its result is called, before any weight moves."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from paddock.errors import InputError, PaddockError
from paddock.settings import Settings
from paddock.store.manifest import Recipe
from paddock.weights.checkpoint.judge import judge
from paddock.weights.checkpoint.read import Checkpoint, read_checkpoint, read_gguf_checkpoint
from paddock.weights.choose import calibrated, check_mode, choose_recipe
from paddock.weights.estimate import artifact_bytes, calibration_memory, working_memory
from paddock.weights.formats import is_custom
from paddock.weights.key import artifact_key
from paddock.weights.quantize.selection import ragged_attention
from paddock.weights.schemes import get_scheme
from paddock.weights.source import contents
from paddock.weights.source.find import find_source

if TYPE_CHECKING:
    from paddock.prompts.conversation import Conversation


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
    conversations: "list[Conversation]" = field(default_factory=list, compare=False, repr=False)
    """What the weights are calibrated on."""
    folder_digest: str = ""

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

    def memory_bytes(self, *, has_gpu: bool) -> int:
        """About how much memory the work takes, or 0 if it streams."""
        if not self.recipe.calibration:
            is_whole = needs_loading(self.checkpoint) or self.recipe.quantizer == "llmcompressor"
            is_whole |= is_custom(self.recipe.weight_format)
            return working_memory(self.checkpoint, is_whole=is_whole) if self.scratch_bytes else 0
        from paddock.weights.calibration.samples import estimate_tokens

        tokens = estimate_tokens(self.conversations)
        return calibration_memory(self.checkpoint, self.recipe, tokens, has_gpu)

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
    s3_client: Callable[[], Any] | None = None,
) -> WeightsPlan:
    """Check a model from its config and headers. Text is a repo's name; a `Path` is a folder."""
    check_mode(mode, weight_format)
    found = find_source(
        source,
        revision=revision,
        subfolder=subfolder,
        base_model=base_model,
        settings=settings,
        s3_client=s3_client,
    )
    warnings, conversations = list(found.warnings), []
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
        recipe = choose_recipe(checkpoint, mode, weight_format, settings)
        if not recipe.quantizer and _has_own_head(checkpoint):
            checkpoint = replace(checkpoint, must_untie=True)
            warnings.append(
                "lm_head differs from the embeddings, so the config is changed to untied."
            )
        mode = recipe.quantization_mode
        if recipe.quantizer and get_scheme(mode).calibration:
            from paddock.weights.calibration.read import read_calibration

            data = read_calibration(settings.calibration_file, s3_client)
            recipe, conversations = calibrated(recipe, checkpoint, data.sha256), data.conversations
        if recipe.quantizer and (name := ragged_attention(checkpoint.weights.tensors, mode)):
            warnings.append(
                f"vLLM cannot load this as {mode}, since the rows of {name} are not whole blocks. "
                "It can load `fp8`."
            )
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
        estimated_bytes=artifact_bytes(checkpoint, recipe),
        checkpoint=checkpoint,
        subfolder=subfolder,
        chosen_base=str(base_model) if base_model else None,
        chosen_mode=mode,
        warnings=tuple(warnings),
        conversations=conversations,
        folder_digest=found.folder_digest(),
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
