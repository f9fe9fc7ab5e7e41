"""Everything that can be known and checked about a model without reading its weights."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from paddock.errors import InputError
from paddock.weights.checkpoint import contents
from paddock.weights.checkpoint.architecture import (
    REMOTE_CODE_HINT,
    Config,
    check_architecture,
    ties_embeddings,
)
from paddock.weights.checkpoint.header import Shard, Tensor, read_shard
from paddock.weights.checkpoint.parameters import count_parameters, count_pickled
from paddock.weights.source.find import Companions, check_vocabulary, find_companions
from paddock.weights.source.repo import Repo
from paddock.weights.store.reader import File


@dataclass(frozen=True)
class Weights:
    repo: Repo
    files: list[File]
    shards: list[Shard]
    """The files' headers. Empty for `.bin` files, which have none."""
    index: File | None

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
    adapter: Repo | None
    adapter_files: list[File]


def read_checkpoint(model: Repo, adapter: Repo | None = None) -> Checkpoint:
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
    companions = find_companions(model, adapter, extras=True)
    _check_tokenizer(companions)
    quantization = _find_quantization(weights, config)
    if weights.shards:
        count = count_parameters(weights.tensors, quantization)
        count -= pair[0].elements if (pair := weights.tied_pair(config)) else 0
    else:
        dtype = config.get("dtype", config.get("torch_dtype"))
        count = sum(count_pickled(model, file, dtype) for file in weights.files)
    adapter_files = _read_adapter(adapter) if adapter else []
    return Checkpoint(
        weights, config, architecture, count, quantization, companions, adapter, adapter_files
    )


def read_weights(repo: Repo) -> Weights:
    names, weight_map = contents.find_weights(repo)
    files = repo.files(names)
    if names[0].endswith(".bin"):
        return Weights(repo, files, [], repo.file(contents.PICKLE_INDEX) if weight_map else None)
    with ThreadPoolExecutor(repo.parallel_reads) as pool:
        shards = list(pool.map(lambda file: read_shard(repo, file), files))
    homes: dict[str, str] = {}
    for shard in shards:
        for tensor in shard.tensors:
            if homes.setdefault(tensor.name, shard.file.name) != shard.file.name:
                raise InputError(
                    f"{repo.describe(shard.file.name)} holds {tensor.name}, "
                    f"and so does {homes[tensor.name]}.",
                    "Remove the files that are left from another save.",
                )
    if not homes:
        raise InputError(f"{repo.describe(names[0])} holds no tensors.")
    for name, home in (weight_map or {}).items():
        if name not in homes:
            raise InputError(
                f"{repo.describe(home)} lacks {name}, though {contents.INDEX} lists it there.",
                "The index and the shards come from different saves. Save the model again.",
            )
    return Weights(repo, files, shards, repo.file(contents.INDEX) if weight_map else None)


def _check_tokenizer(companions: Companions) -> None:
    check_vocabulary(companions)
    if "tokenizer_config.json" in companions:
        repo, file = companions["tokenizer_config.json"]
        if repo.read_json(file).get("auto_map") and "tokenizer.json" not in companions:
            raise InputError(
                f"{repo.describe(file.name)} needs remote code for its tokenizer.", REMOTE_CODE_HINT
            )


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
