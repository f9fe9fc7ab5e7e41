"""The process that loads a whole model, in a folder that holds `model/` and perhaps `adapter/`."""

import json
import pickle
import zipfile
from pathlib import Path
from typing import Any

from paddock.errors import InputError
from paddock.store.manifest import Recipe
from paddock.weights.checkpoint.compare_child import load_tensors
from paddock.weights.checkpoint.weights import read_weights
from paddock.weights.child import answer_parent
from paddock.weights.convert.experts import keep_expert_names, require_same_experts
from paddock.weights.convert.gptq import calibrate
from paddock.weights.convert.merge import merge
from paddock.weights.quantize.selection import (
    Selection,
    fits,
    ignore_list,
    select_matrices,
    stays_in_full_precision,
)
from paddock.weights.quantize.shard import must_be_finite, not_finite
from paddock.weights.schemes import get_scheme
from paddock.weights.source import contents
from paddock.weights.source.repo import FolderRepo

_SHARD_SIZE = "5GB"


def run(task: dict[str, Any]) -> dict[str, Any]:
    scratch = Path.cwd()
    folder = scratch / "model"
    answer: dict[str, Any] = {"config": {}, "ignore": []}
    # Only pickles still have their wrong names.
    tensors = _read_files(folder, task["model"], keep=bool(task["renamed"]))
    tensors = {task["renamed"].get(name, name): t for name, t in tensors.items()}
    if task["rewrite"]:
        model = _load(folder, task["model"], tensors)
        if where := task["adapter"]:
            saved = _read_files(scratch / "adapter", task["label"], keep=True)
            model, answer["config"] = merge(
                model, scratch / "adapter", saved, task["vocab_size"], where
            )
        head, embeddings = model.get_output_embeddings(), model.get_input_embeddings()
        if head.weight.data_ptr() != embeddings.weight.data_ptr():
            model.config.tie_word_embeddings = answer["config"]["tie_word_embeddings"] = False
        folder = scratch / "plain"
        model.save_pretrained(folder, max_shard_size=_SHARD_SIZE)
        del model
    if task["recipe"]:
        recipe = Recipe.model_validate(task["recipe"])
        mode = recipe.quantization_mode
        selection = select_matrices(read_weights(FolderRepo(folder)).tensors.values(), mode)
        if selection.quantized or selection.unknown:
            source, folder = folder, scratch / "quantized"
            if selection.unknown or recipe.calibration:
                model = _load(source, task["model"])
                keep_expert_names(model, selection.quantized)
                answer["ignore"] = _quantize_modules(model, folder, recipe, task["samples"])
                saved = read_weights(FolderRepo(folder)).tensors
                require_same_experts(selection.quantized, saved, task["label"])
                if recipe.calibration:
                    # Routers are no `nn.Linear` to transformers, and are to engines.
                    answer["ignore"] = sorted({*answer["ignore"], *selection.ignore})
            else:
                answer["ignore"] = _quantize_tensors(source, folder, mode, selection)
    return {**answer, "folder": str(folder)}


def _read_files(folder: Path, label: str, *, keep: bool) -> dict[str, Any]:
    """Check the files, whose faults would later show under the converted files' names."""
    from safetensors.torch import load_file

    found: dict[str, Any] = {}
    for path in sorted([*folder.rglob("*.bin"), *folder.rglob("*.safetensors")]):
        where = f"{path.relative_to(folder)} in {label}"
        tensors = _unpickled(path, where) if path.suffix == ".bin" else load_file(path)
        for name, tensor in tensors.items():
            wide = tensor.is_floating_point() and tensor.element_size() > 1
            checked = wide and tensor.numel() and must_be_finite(name, tensor.ndim)
            if checked and not all(bound.isfinite() for bound in tensor.aminmax()):
                raise not_finite(name, where)
        found |= tensors if keep else {}
    return found


def _unpickled(path: Path, where: str) -> dict[str, Any]:
    import torch

    try:
        found = torch.load(path, "cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except pickle.UnpicklingError:
        raise InputError(
            f"{where} holds more than tensors, and loading it could run code.",
            "Save the model as safetensors.",
        ) from None
    except (RuntimeError, EOFError, OSError) as error:
        raise InputError(f"{where} is truncated or damaged: {error}") from None
    if not isinstance(found, dict):
        raise InputError(f"{where} does not hold tensors by name.", "Save it with transformers.")
    return {str(name): value for name, value in found.items() if torch.is_tensor(value)}


def _load(folder: Path, label: str, tensors: dict[str, Any] | None = None) -> Any:
    import transformers

    if tensors:
        model, report = load_tensors(folder, tensors, dtype="auto")
    else:
        config = json.loads((folder / contents.CONFIG).read_bytes())
        # The auto class would load only the language part of some multimodal models.
        named = (config.get("architectures") or [""])[0]
        loader = getattr(transformers, named, None) or transformers.AutoModelForCausalLM
        model, report = loader.from_pretrained(
            folder,
            dtype="auto",
            trust_remote_code=False,
            weights_only=True,
            output_loading_info=True,
        )
    if missing := sorted(report["missing_keys"]):
        raise InputError(
            f"The weights in {label} lack {missing[0]} ({len(missing)} missing in all), "
            f"which {contents.CONFIG} calls for."
        )
    # The source's own file is what gets stored, and saving this one fails on harmless mistakes.
    model.generation_config = transformers.GenerationConfig()
    return model


def _quantize_tensors(source: Path, target: Path, mode: str, selection: Selection) -> list[str]:
    """A known layout needs no model, and keeps its tensors' names this way."""
    from llmcompressor import model_free_ptq

    tensors = read_weights(FolderRepo(source)).tensors.values()
    kept = [t.module for t in tensors if t.leaf == "weight" and t.name not in selection.quantized]
    model_free_ptq(source, target, scheme=get_scheme(mode).preset, ignore=kept)
    return selection.ignore


def _quantize_modules(
    model: Any, target: Path, recipe: Recipe, samples: list[list[int]]
) -> list[str]:
    import torch
    from llmcompressor import oneshot
    from llmcompressor.modifiers.quantization import QuantizationModifier

    mode = recipe.quantization_mode
    group = recipe.calibration.group_size if recipe.calibration else 1
    kept = [
        name
        for name, module in model.named_modules()
        if isinstance(module, torch.nn.Linear)
        and (
            stays_in_full_precision(name)
            or module is model.get_output_embeddings()
            or not fits(mode, name, tuple(module.weight.shape))
            or module.in_features % group
        )
    ]
    if recipe.calibration:
        calibrate(model, recipe, kept, samples)
    else:
        preset = get_scheme(mode).preset
        oneshot(
            model=model, recipe=QuantizationModifier(targets="Linear", scheme=preset, ignore=kept)
        )
    model.save_pretrained(target, max_shard_size=_SHARD_SIZE)
    saved = json.loads((target / contents.CONFIG).read_bytes()).get("quantization_config", {})
    # Engines match the names in the files, and transformers matches those of its modules.
    return ignore_list([*kept, *saved.get("ignore", ())])


if __name__ == "__main__":
    answer_parent(run)
