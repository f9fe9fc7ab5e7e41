"""A plain description of a model, read once from its configs and headers."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from paddock.errors import InputError
from paddock.weights.checkpoint.architecture import (
    Config,
    check_architecture,
    ties_embeddings,
)
from paddock.weights.checkpoint.header import Shard, Tensor, read_shard
from paddock.weights.checkpoint.parameters import count_parameters, count_pickled
from paddock.weights.source import contents
from paddock.weights.source.find import Companions, Source, find_companions
from paddock.weights.source.repo import Repo
from paddock.weights.store.reader import File


@dataclass(frozen=True)
class Weights:
    repo: Repo
    files: list[File]
    shards: list[Shard]
    """The files' headers. Empty for `.bin` files, which have none."""
    index: File | None
    weight_map: dict[str, str]

    @cached_property
    def tensors(self) -> dict[str, Tensor]:
        return {tensor.name: tensor for shard in self.shards for tensor in shard.tensors}

    def tied_pair(self, config: Config) -> tuple[Tensor, Tensor] | None:
        """The head and the embeddings, where a model that ties them has saved both."""
        tensors = self.tensors.values() if ties_embeddings(config) else ()
        head = next((t for t in tensors if t.name.endswith("lm_head.weight")), None)
        inputs = ("embed_tokens.weight", "wte.weight", "word_embeddings.weight")
        same = (t for t in tensors if head and t.name.endswith(inputs) and t.shape == head.shape)
        embeddings = next(same, None)
        return (head, embeddings) if head and embeddings else None


@dataclass(frozen=True)
class Checkpoint:
    weights: Weights
    config: Config
    architecture: str
    num_parameters: int
    quantization: dict[str, Any] | None
    """How the weights are quantized already, if they are."""
    companions: Companions
    tokenizer_config: dict[str, Any]
    adapter: Repo | None
    adapter_files: list[File]


def read_checkpoint(source: Source) -> Checkpoint:
    model, adapter = source
    if contents.CONFIG not in model.names:
        if contents.matching(model, ("*.gguf",)):
            raise contents.no_weights(model)
        raise InputError(
            f"{model.label} has no {contents.CONFIG}.",
            "Name a repo that was saved by transformers.",
        )
    config = model.read_json(model.file(contents.CONFIG))
    architecture = check_architecture(config, model.describe(contents.CONFIG))
    weights = read_weights(model)
    companions = find_companions(source, extras=True)
    found = companions.get("tokenizer_config.json")
    tokenizer = found[0].read_json(found[1]) if found else {}
    quantization = _find_quantization(weights, config)
    if weights.shards:
        count = count_parameters(weights.tensors, quantization)
        count -= pair[0].elements if (pair := weights.tied_pair(config)) else 0
    else:
        dtype = config.get("dtype", config.get("torch_dtype"))
        count = sum(count_pickled(model, file, dtype) for file in weights.files)
    adapter_files = _read_adapter(adapter) if adapter else []
    return Checkpoint(
        weights,
        config,
        architecture,
        count,
        quantization,
        companions,
        tokenizer,
        adapter,
        adapter_files,
    )


def read_weights(repo: Repo) -> Weights:
    names, weight_map = contents.find_weights(repo)
    files = repo.files(names)
    index = None
    if weight_map:
        index = repo.file(contents.PICKLE_INDEX if names[0].endswith(".bin") else contents.INDEX)
    headed = [file for file in files if not file.name.endswith(".bin")]
    with ThreadPoolExecutor(repo.parallel_reads) as pool:
        shards = list(pool.map(lambda file: read_shard(repo, file), headed))
    return Weights(repo, files, shards, index, weight_map or {})


def _find_quantization(weights: Weights, config: Config) -> dict[str, Any] | None:
    nested = config.get("text_config")
    for section in (config, nested if isinstance(nested, dict) else {}):
        for key in ("quantization_config", "compression_config"):
            if isinstance(found := section.get(key), dict) and found:
                return found
    for name in contents.QUANTIZATION_CONFIGS:
        if name in weights.repo.names:
            return weights.repo.read_json(weights.repo.file(name))
    for tensor in weights.tensors.values():
        packed = tensor.leaf in ("qweight", "weight_packed")
        if packed or (tensor.leaf == "weight" and tensor.dtype.startswith(("F8", "I8", "U8"))):
            return {}
    return None


def _read_adapter(adapter: Repo) -> list[File]:
    name = next((name for name in contents.ADAPTER_WEIGHTS if name in adapter.names), None)
    if name is None:
        raise InputError(f"{adapter.describe(contents.ADAPTER_WEIGHTS[0])} is missing.")
    files = adapter.files([contents.ADAPTER_CONFIG, name])
    if name.endswith(".bin"):
        count_pickled(adapter, files[1], None)
    else:
        read_shard(adapter, files[1])
    return files
