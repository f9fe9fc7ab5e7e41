"""Hold every tensor's name and shape against the architecture, and say what a misfit means."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path

from paddock.errors import InputError
from paddock.weights.checkpoint.architecture import TOWER, layer_count, text_config, ties_embeddings
from paddock.weights.checkpoint.compare import HIDDEN, Differences, NotComparedError, compare
from paddock.weights.checkpoint.families import Shapes
from paddock.weights.checkpoint.header import Tensor
from paddock.weights.checkpoint.parameters import is_bookkeeping
from paddock.weights.checkpoint.read import Checkpoint
from paddock.weights.checkpoint.weights import EMBEDDINGS, HEADS, Weights, is_one_of

_LAYER = re.compile(r"(?:^|\.)(?:layers|h|blocks)\.(\d+)\.")
_EXPERT = re.compile(r"(.*\.experts)\.(\d+)\.(.+)")
_ONE_SAVE = "Use the config.json that was saved with these weights, or save the model again."


def check_tensors(checkpoint: Checkpoint, cache: Path, warn: Callable[[str], None]) -> None:
    weights = checkpoint.weights
    refuse_hollow(weights)
    if wrapped := [
        name for name in weights.tensors if re.search(r"\.(lora_[AB]|base_layer)\.", name)
    ]:
        raise InputError(
            f"{weights.where} holds {wrapped[0]}: a peft model was saved whole, without a merge.",
            "Save `model.merge_and_unload()`, or the adapter alone with `save_pretrained`.",
        )
    shapes, packed = _unpacked(weights.tensors)
    # LongCat has experts that compute nothing, and lack a matrix.
    if not checkpoint.config.get("zero_expert_num"):
        _check_experts(shapes, weights.where)
    try:
        found = compare(checkpoint, shapes, cache)
    except NotComparedError as why:
        warn(f"The tensors were not held against {checkpoint.architecture}: {why}.")
        return
    if checkpoint.quantization is not None:
        found = _beyond_quantization(found, checkpoint, packed)
    _refuse_misshapen(found, checkpoint)
    _refuse_missing(found, checkpoint, warn)
    _refuse_unexpected(found, checkpoint, warn)


def refuse_hollow(weights: Weights) -> None:
    if hollow := [name for name, tensor in weights.tensors.items() if tensor.is_hollow]:
        raise InputError(
            f"{weights.where} holds an empty {_some(hollow)}. Most likely it was saved under "
            "DeepSpeed ZeRO-3 or FSDP without gathering the weights.",
            "Save with `stage3_gather_16bit_weights_on_model_save` or a full state dict, "
            "or run `zero_to_fp32.py` on the training checkpoint.",
        )


def _some(names: list[str]) -> str:
    return names[0] + (f" (and {len(names) - 1} more)" if names[1:] else "")


def _unpacked(tensors: Mapping[str, Tensor]) -> tuple[Shapes, set[str]]:
    """The plain tensors that these stand for, and which of them are packed."""
    shapes, packed = {}, set()
    for name, tensor in tensors.items():
        if is_bookkeeping(tensor):
            continue
        if tensor.leaf == "qweight":
            scales = tensors.get(f"{tensor.module}.scales", tensor).shape
            # AWQ's GEMV kernel has its rows first, where all others have groups.
            is_usual = len(scales) == 2 and scales[:1] != tensor.shape[:1]
            name, rows = f"{tensor.module}.weight", scales[1] if is_usual else HIDDEN
        elif tensor.leaf == "weight_packed" and tensor.shape:
            name, rows = f"{tensor.module}.weight", tensor.shape[0]
        elif tensor.dtype == "U8" and (tensor.leaf == "weight" or name.endswith("_blocks")):
            name, rows = name.removesuffix("_blocks"), HIDDEN
        else:
            shapes[name] = tensor.shape
            continue
        shapes[name] = (rows, HIDDEN)
        packed.add(name)
    return shapes, packed


def _check_experts(shapes: Shapes, where: str) -> None:
    """transformers would notice a gap only once it has joined them, and lost their names."""
    numbers: dict[str, set[int]] = defaultdict(set)
    parts: dict[str, set[str]] = defaultdict(set)
    for found in filter(None, map(_EXPERT.fullmatch, shapes)):
        numbers[found[1]].add(int(found[2]))
        parts[found[1]] |= {found[3]} if found[3].endswith("weight") else set()
    for layer, present in numbers.items():
        for number in sorted({*present, *range(len(present))}):
            for part in sorted(parts[layer]):
                if (name := f"{layer}.{number}.{part}") not in shapes:
                    raise InputError(f"{where} lacks {name}, which other experts have.", _ONE_SAVE)


def _beyond_quantization(
    found: Differences, checkpoint: Checkpoint, packed: set[str]
) -> Differences:
    """Quantizers pack weights, add tensors of their own, and split experts in their own way."""
    tensors = checkpoint.weights.tensors
    own = {t.module for t in tensors.values() if t.leaf not in ("weight", "bias")}
    split = any(map(_EXPERT.fullmatch, found.unexpected))

    def is_false_alarm(name: str, has: tuple[int, ...], wants: tuple[int, ...]) -> bool:
        if name in packed:
            return has[0] in (HIDDEN, *wants)
        return bool(packed) and name not in tensors

    def is_replaced(name: str) -> bool:
        return name.removesuffix(".weight") in own or (split and ".experts." in name)

    return Differences(
        [name for name in found.missing if not is_replaced(name)],
        [n for n in found.unexpected if n.endswith(".weight") and not _EXPERT.fullmatch(n)],
        {name: both for name, both in found.misshapen.items() if not is_false_alarm(name, *both)},
    )


def _refuse_misshapen(found: Differences, checkpoint: Checkpoint) -> None:
    for name, (has, wants) in found.misshapen.items():
        cause, fix = "The config is another model's, or a merge mixed sizes.", _ONE_SAVE
        if is_one_of(EMBEDDINGS + HEADS, name) and has[1:] == wants[1:]:
            cause = "The vocabulary was resized, and the config or the other table was not."
            fix = (
                f"Set vocab_size to {has[0]}, and give the embeddings and the head that many rows."
            )
        raise InputError(
            f"{checkpoint.weights.where} holds {name} of shape {list(has)}, and config.json "
            f"calls for {list(wants)} ({len(found.misshapen)} differ in all). {cause}",
            fix,
        )


def _refuse_missing(
    found: Differences, checkpoint: Checkpoint, warn: Callable[[str], None]
) -> None:
    where = checkpoint.weights.where
    if missing := [name for name in found.missing if not TOWER.search(name)]:
        cause, fix = "The save is incomplete, or the config is another model's.", _ONE_SAVE
        if all(is_one_of(HEADS, name) for name in missing) and not ties_embeddings(
            checkpoint.config
        ):
            cause = "The head was dropped as if it were tied, and would be served at random."
            fix = "Save it too. If it really is the embeddings, set tie_word_embeddings to true."
        elif found.unexpected:
            cause = (
                f"It holds {found.unexpected[0]}, so its tensors may be named for another class."
            )
        raise InputError(
            f"{where} lacks {_some(missing)}, which config.json calls for. {cause}", fix
        )
    if found.missing:
        warn(f"{where} lacks {_some(found.missing)}. Text needs none, but vLLM may not start.")


def _refuse_unexpected(
    found: Differences, checkpoint: Checkpoint, warn: Callable[[str], None]
) -> None:
    """A loader skips these. Inside a layer, that would make a different model."""
    layers = layer_count(checkpoint.config) or 0
    drafts = text_config(checkpoint.config).get("num_nextn_predict_layers")
    drafting = range(layers, layers + (drafts if type(drafts) is int else 0))
    inside: list[str] = []
    outside: list[str] = []
    for name in found.unexpected:
        layer = _LAYER.search(name)
        # Multi-token prediction, which engines load by rules of their own.
        if not (re.search(r"(^|\.)mtp", name) or (layer and int(layer[1]) in drafting)):
            is_trained = name.endswith((".weight", ".bias")) and not TOWER.search(name)
            (inside if layer and is_trained else outside).append(name)
    where = checkpoint.weights.where
    if inside:
        raise InputError(
            f"{where} holds {_some(inside)}, for which config.json has no place. It gives too few "
            "layers or another architecture, so a different model would be served.",
            _ONE_SAVE,
        )
    if outside:
        warn(f"{where} holds {_some(outside)}, which {checkpoint.architecture} does not use.")
