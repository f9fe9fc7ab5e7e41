"""How a checkpoint's tensors differ from those that its architecture calls for."""

import contextlib
import hashlib
import importlib.metadata
import importlib.util
import json
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from paddock.errors import InputError, PermanentError
from paddock.files import write_private
from paddock.weights.checkpoint import families
from paddock.weights.checkpoint.architecture import Config
from paddock.weights.checkpoint.families import Shapes
from paddock.weights.checkpoint.read import Checkpoint
from paddock.weights.child import Json, ask_child

# Stands for a side that packing hides.
HIDDEN = 1
_PATIENCE_SECONDS = 300


@dataclass(frozen=True)
class Differences:
    missing: list[str]
    unexpected: list[str]
    misshapen: dict[str, tuple[tuple[int, ...], tuple[int, ...]]]
    """The shape that a tensor has, and the one that it should have."""


class NotComparedError(Exception):
    """Says why. The checkpoint may well be sound."""


def compare(checkpoint: Checkpoint, shapes: Shapes, cache: Path) -> Differences:
    """`cache` is a folder in which transformers' answers are kept."""
    if (expected := families.expected_shapes(checkpoint.config)) is None:
        return _by_transformers(checkpoint, shapes, cache)
    allowed = {families.HEAD: expected[families.EMBEDDINGS], **expected}
    return Differences(
        missing=[name for name in expected if name not in shapes],
        unexpected=[name for name in shapes if name not in allowed],
        misshapen={n: (s, allowed[n]) for n, s in shapes.items() if allowed.get(n, s) != s},
    )


def _by_transformers(checkpoint: Checkpoint, shapes: Shapes, cache: Path) -> Differences:
    if not all(map(importlib.util.find_spec, ("torch", "transformers", "accelerate"))):
        raise NotComparedError("that needs torch. A prepare that has it will do so first")
    question = {"config": _unquantized(checkpoint.config), "shapes": shapes}
    identity = json.dumps([importlib.metadata.version("transformers"), question], sort_keys=True)
    kept = cache / f"{hashlib.sha256(identity.encode()).hexdigest()[:32]}.json"
    try:
        answer = json.loads(kept.read_bytes())
    except (OSError, ValueError):
        answer = _ask({"label": checkpoint.weights.repo.label, **question})
        with contextlib.suppress(OSError):
            write_private(kept, json.dumps(answer))
    if answer["unconvertible"]:
        if checkpoint.quantization is not None:
            raise NotComparedError("transformers cannot join its packed tensors")
        raise InputError(
            f"{checkpoint.weights.where} has tensors that must be joined, such as a layer's "
            "experts, and their shapes do not agree.",
            "The files come from different saves or models. Save the model again.",
        )
    misshapen = {name: (tuple(has), tuple(wants)) for name, has, wants in answer["misshapen"]}
    return Differences(answer["missing"], answer["unexpected"], misshapen)


def _ask(task: Json) -> Json:
    deadline = time.monotonic() + _PATIENCE_SECONDS

    def tick() -> None:
        if time.monotonic() > deadline:
            raise NotComparedError("transformers took too long to build the model")

    with tempfile.TemporaryDirectory(prefix="paddock-") as folder:
        try:
            return ask_child(f"{__name__}_child", task, Path(folder), tick)
        except PermanentError as error:
            raise NotComparedError(f"transformers failed. {error.message[:300]}") from None


def _unquantized(config: Config) -> Config:
    """Also without what cannot change a shape, so that a model's fine-tunes share one answer."""
    idle = ("quantization_config", "compression_config", "_name_or_path", "transformers_version")
    return {
        key: _unquantized(value) if isinstance(value, dict) else value
        for key, value in config.items()
        if key not in idle
    }
