"""Whether a checkpoint can be served, and what must be put right first."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from paddock.errors import InputError
from paddock.submission.request import NO_ADAPTER
from paddock.weights.checkpoint.adapter import check_adapter_alone, check_adapter_fits, saved_rows
from paddock.weights.checkpoint.architecture import REMOTE_CODE_HINT, vocabulary_size
from paddock.weights.checkpoint.read import Adapter, Checkpoint
from paddock.weights.checkpoint.repair import repair
from paddock.weights.checkpoint.tensors import check_tensors
from paddock.weights.checkpoint.weights import Weights, read_weights
from paddock.weights.source import contents
from paddock.weights.source.find import Source

Warn = Callable[[str], None]


def judge(checkpoint: Checkpoint, source: Source, cache: Path, warn: Warn) -> Checkpoint:
    """Refuse it, or return it repaired."""
    _check_files(checkpoint.weights, warn)
    checkpoint = repair(checkpoint, warn)
    if adapter := checkpoint.adapter:
        try:
            check_adapter_alone(adapter)
        except InputError as error:
            if not source.may_be_merged:
                raise
            hint = f"To use the weights beside it as they are, set `base_model` to `{NO_ADAPTER}`."
            raise InputError(error.message, f"{error.hint} {hint}") from None
        if source.may_be_merged and _holds_already(checkpoint.weights, adapter, source, warn):
            checkpoint = replace(checkpoint, adapter=None)
    if adapter := checkpoint.adapter:
        _check_base_is_plain(checkpoint, adapter)
        check_adapter_fits(adapter, checkpoint, vocabulary_size(checkpoint.config))
    _check_tokenizer(checkpoint)
    check_tensors(checkpoint, cache, warn)
    weights = checkpoint.weights
    is_plain = not any(tensor.is_quantized for tensor in weights.tensors.values())
    if checkpoint.quantization is not None and is_plain:
        warn(
            f"{weights.repo.label} says that it is quantized, and none of its tensors looks so. "
            "If a merge left that quantization config behind, remove it, or engines will fail."
        )
    return checkpoint


def _check_files(weights: Weights, warn: Warn) -> None:
    repo = weights.repo
    homes: dict[str, str] = {}
    for shard in weights.shards:
        for tensor in shard.tensors:
            if homes.setdefault(tensor.name, shard.file.name) != shard.file.name:
                raise InputError(
                    f"{repo.describe(shard.file.name)} holds {tensor.name}, "
                    f"and so does {homes[tensor.name]}.",
                    "Remove the files that are left from another save.",
                )
    if not weights.tensors:
        raise InputError(f"{repo.describe(weights.files[0].name)} holds no tensors.")
    for name, home in weights.weight_map.items():
        if homes and name not in homes:
            raise InputError(
                f"{repo.describe(home)} lacks {name}, though {contents.INDEX} lists it there.",
                "The index and the shards come from different saves. Save the model again.",
            )
    if contents.shards_beside_one_file(repo):
        single = repo.describe(contents.ONE_FILE)
        warn(
            f"{single} is a stub, so the shards beside it are used."
            if weights.index
            else f"{single} is used, as transformers would, and not the shards beside it."
        )


def _holds_already(weights: Weights, adapter: Adapter, source: Source, warn: Warn) -> bool:
    from paddock.weights.checkpoint.merged import is_merged

    try:
        base = read_weights(source.named_base) if source.named_base else None
    except InputError:
        base = None
    beside = f"{weights.repo.label} has an adapter beside whole weights"
    if (merged := is_merged(adapter, weights, base)) is None:
        raise InputError(
            f"{beside}, and it cannot be told whether they hold it already. Choose with "
            "`base_model`.",
            f"Set it to `{NO_ADAPTER}` to use the weights as they are, to this repo to merge the "
            "adapter into them, or to the model that the adapter was trained on.",
        )
    warn(
        f"{beside} that hold it already, so it is not applied again."
        if merged
        else f"{beside} that do not hold it, so it is merged into them."
    )
    return merged


def _check_base_is_plain(checkpoint: Checkpoint, adapter: Adapter) -> None:
    if checkpoint.quantization is not None:
        method = checkpoint.quantization.get("quant_method")
        how = f" ({method})" if method else ""
        raise InputError(
            f"{checkpoint.weights.repo.label} is already quantized{how}, "
            f"so the adapter {adapter.weights.repo.label} cannot be merged into it. "
            "It needs another `base_model`.",
            "Name the full-precision model that this is a copy of (`--base-model`).",
        )


def _check_tokenizer(checkpoint: Checkpoint) -> None:
    companions, token = checkpoint.companions, checkpoint.last_token
    if checkpoint.tokenizer_config.get("auto_map") and "tokenizer.json" not in companions:
        where = companions["tokenizer_config.json"][0].describe("tokenizer_config.json")
        raise InputError(f"{where} needs remote code for its tokenizer.", REMOTE_CODE_HINT)
    rows = checkpoint.adapter and saved_rows(checkpoint.adapter)
    rows = rows or checkpoint.weights.embedding_rows or vocabulary_size(checkpoint.config)
    if token and rows and token.id >= rows:
        owner = (checkpoint.adapter or checkpoint).weights.repo
        raise InputError(
            f"The tokenizer of {owner.label} has {token.id + 1} tokens, and the embedding table "
            f"has {rows} rows, so the model would fail on {token.text[:40]!r}. Tokens were added "
            "without a resize, or a merge kept the larger tokenizer.",
            "Use the tokenizer that the weights were trained with, or call "
            "`resize_token_embeddings` and save the embeddings too.",
        )
