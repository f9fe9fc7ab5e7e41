"""Put right what a training tool did to the tensors' names, where that has one clear meaning.

Only names and the config decide, so that every machine arrives at the same plan.
"""

import re
from collections.abc import Callable
from dataclasses import replace

from paddock.errors import InputError
from paddock.weights.checkpoint import families
from paddock.weights.checkpoint.architecture import ties_embeddings
from paddock.weights.checkpoint.header import Tensor
from paddock.weights.checkpoint.read import Checkpoint
from paddock.weights.checkpoint.weights import Weights

# torch.compile, activation checkpointing and FSDP wrap modules at any depth.
_WRAPPER = re.compile(r"(?<![^.])(_orig_mod|_checkpoint_wrapped_module|_fsdp_wrapped_module)\.")
# DistributedDataParallel and DeepSpeed, Lightning, peft, and TRL's value-head model.
_PREFIX = re.compile(r"^((module|_forward_module|base_model\.model|pretrained_model)\.)+")
_FIRST_NORM = "layers.0.input_layernorm.weight"
_VALUE_HEAD = "v_head."


def unwrapped(name: str) -> str:
    return _PREFIX.sub("", _WRAPPER.sub("", name))


def repair(checkpoint: Checkpoint, warn: Callable[[str], None]) -> Checkpoint:
    weights = checkpoint.weights
    if not weights.shards and checkpoint.quantization is not None:
        return checkpoint  # These pickles are copied as they are.
    names = _right_names(checkpoint)
    if renamed := {old: new for old, new in names.items() if old != new}:
        olds = {new: old for old, new in names.items()}
        if twice := next((old for old, new in names.items() if olds[new] != old), None):
            raise InputError(
                f"{weights.where} holds both {twice} and {olds[names[twice]]}.",
                "Two saves are mixed. Save the model again, into an empty folder.",
            )
        old, new = next(iter(renamed.items()))
        warn(f"{len(renamed)} of the tensors in {weights.where} are renamed, as {old} to {new}.")
        weights = _renamed(weights, renamed)
    if dropped := frozenset(name for name in weights.tensors if name.startswith(_VALUE_HEAD)):
        warn(f"The value head in {weights.where} ({min(dropped)}) is left out: it only trains.")
    return replace(checkpoint, weights=replace(weights, dropped=dropped))


def _right_names(checkpoint: Checkpoint) -> dict[str, str]:
    names = {name: unwrapped(name) for name in checkpoint.weights.tensors}
    if not families.is_known(checkpoint.config):
        return names
    # Whatever held the model, such as a trainer's module or a multimodal parent, shows here.
    bodies = [
        name.removesuffix(_FIRST_NORM) for name in names.values() if name.endswith(_FIRST_NORM)
    ]
    if len(bodies) == 1 and bodies != ["model."]:
        names = {old: _rehomed(new, bodies[0]) for old, new in names.items()}
    has_embeddings = any(name.startswith("model.embed_tokens.") for name in names.values())
    if ties_embeddings(checkpoint.config) and not has_embeddings:
        # Of two tied tensors, safetensors keeps whichever name sorts first.
        names = {o: families.EMBEDDINGS if n == families.HEAD else n for o, n in names.items()}
    return names


def _rehomed(name: str, body: str) -> str:
    if head := re.search(r"\b(lm|v)_head\..*", name):
        return head[0]
    return f"model.{name.removeprefix(body)}" if name.startswith(body) else name


def _renamed(weights: Weights, names: dict[str, str]) -> Weights:
    def rename(tensors: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        return tuple(t._replace(name=names.get(t.name, t.name)) for t in tensors)

    shards = [replace(s, tensors=rename(s.tensors), is_renamed=True) for s in weights.shards]
    return replace(weights, shards=shards, pickled=rename(weights.pickled), renamed=names)
