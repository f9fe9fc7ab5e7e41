"""Whether a LoRA adapter can be merged into its base, and would change it."""

import re
from concurrent.futures import ThreadPoolExecutor

from paddock.errors import InputError
from paddock.weights.checkpoint import families
from paddock.weights.checkpoint.architecture import ties_embeddings
from paddock.weights.checkpoint.header import Tensor
from paddock.weights.checkpoint.read import Adapter, Checkpoint
from paddock.weights.checkpoint.repair import unwrapped
from paddock.weights.checkpoint.tensors import refuse_hollow
from paddock.weights.checkpoint.weights import EMBEDDINGS, HEADS, is_one_of

_FACTOR = re.compile(r"(.+)\.lora_([AB])\.weight")
_MERGE_IT = "Paddock serves only what can be merged into plain weights."


def peft_name(name: str) -> str:
    """What peft calls a tensor in its files, whatever wrapped the model that was saved."""
    return "base_model.model." + re.sub(r"(\.lora_\w+)\.default\b", r"\1", unwrapped(name))


def factors(adapter: Adapter) -> dict[str, dict[str, Tensor]]:
    """Each adapted module's `A` and `B`."""
    modules: dict[str, dict[str, Tensor]] = {}
    for name, tensor in adapter.weights.tensors.items():
        if found := _FACTOR.fullmatch(unwrapped(peft_name(name))):
            modules.setdefault(found[1], {})[found[2]] = tensor
    return modules


def saved_rows(adapter: Adapter, modules: tuple[str, ...] = EMBEDDINGS + HEADS) -> int | None:
    """The size of the vocabulary, if the adapter has saved a whole table of it."""
    return max(
        (
            tensor.shape[0]
            for name, tensor in adapter.weights.tensors.items()
            if is_one_of(modules, name) and "lora_" not in name and tensor.leaf == "weight"
        ),
        default=None,
    )


def changes_shared_weights(checkpoint: Checkpoint) -> bool:
    """Whether it adapts one user of a weight that has two, as a tied head or a repeated layer."""
    if (adapter := checkpoint.adapter) is None:
        return False
    on_tables = any(
        "lora_" in n and is_one_of(EMBEDDINGS + HEADS, n) for n in adapter.weights.tensors
    )
    repeats = bool(adapter.config.get("layer_replication"))
    return repeats or (on_tables and ties_embeddings(checkpoint.config))


def no_change(where: str, why: str = "changes nothing") -> InputError:
    return InputError(
        f"{where} {why}, so the base model would be ranked under the adapter's name.",
        "It was saved untrained, or without gathering its weights from ZeRO-3 or FSDP.",
    )


def check_adapter_alone(adapter: Adapter) -> None:
    weights = adapter.weights
    if not weights.tensors:
        raise no_change(weights.where, "holds no tensors and changes nothing")
    refuse_hollow(weights)
    if adapter.config.get("alora_invocation_tokens"):
        raise InputError(f"{weights.where} is an aLoRA, which acts on some tokens only.", _MERGE_IT)
    modules = factors(adapter)
    for module, pair in modules.items():
        if len(pair) < 2:
            absent = "B" if "A" in pair else "A"
            raise InputError(f"{weights.where} lacks lora_{absent} of {module}.", "Save it again.")
    ups = [pair["B"] for pair in modules.values()]
    is_plain = weights.shards and 2 * len(modules) == len(weights.tensors)
    if is_plain and (adapter.config.get("lora_alpha") == 0 or _are_zero(adapter, ups)):
        raise no_change(weights.where)


def _are_zero(adapter: Adapter, tensors: list[Tensor]) -> bool:
    """peft starts each `B` at zero. In a trained adapter, the first few bytes show otherwise."""
    weights = adapter.weights
    if any(weights.read(tensors[0], 0, 256)):
        return False
    with ThreadPoolExecutor(weights.repo.parallel_reads) as pool:
        return not any(pool.map(lambda t: weights.read(t, 0, t.size).strip(b"\0") != b"", tensors))


def check_adapter_fits(adapter: Adapter, checkpoint: Checkpoint, base_rows: int | None) -> None:
    where, base = adapter.weights.where, checkpoint.weights
    hint = "If it was trained on another model, name that one in `base_model`."
    has_every_name = families.is_known(checkpoint.config)
    has_every_name &= not adapter.config.get("layer_replication")
    for module, pair in factors(adapter).items():
        if is_one_of(HEADS, module) or adapter.config.get("use_bdlora"):
            continue
        weight = base.tensors.get(f"{module}.weight")
        if weight is None and has_every_name and not adapter.config.get("target_parameters"):
            raise InputError(f"{where} adapts {module}, which {base.repo.label} lacks.", hint)
        sides = [*pair["B"].shape[:1], *pair["A"].shape[1:]]
        # GPT-2 keeps its matrices transposed.
        if weight and len(weight.shape) == 2 and sorted(sides) != sorted(weight.shape):
            raise InputError(
                f"{where} adapts {module} as {sides}, and {base.repo.label} has it as "
                f"{list(weight.shape)}.",
                hint,
            )
        has_bias = any(n.endswith(f"{module}.lora_B.bias") for n in adapter.weights.tensors)
        if weight and has_bias and f"{module}.bias" not in base.tensors:
            raise InputError(f"{where} has lora_bias, and {module} has no bias.", _MERGE_IT)
    if base_rows and (rows := saved_rows(adapter) or 0) > base_rows:
        tables = [EMBEDDINGS] if ties_embeddings(checkpoint.config) else [EMBEDDINGS, HEADS]
        if absent := [table[0] for table in tables if saved_rows(adapter, table) is None]:
            raise InputError(
                f"{where} grows the vocabulary from {base_rows:,} to {rows:,}, and has not saved "
                f"{absent[0]}, whose new rows would be random.",
                "Save it with `save_embedding_layers=True`.",
            )
