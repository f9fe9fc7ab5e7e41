"""A plain description of a model, read once from its configs and headers."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from paddock.errors import InputError
from paddock.weights.checkpoint.architecture import Config, check_architecture
from paddock.weights.checkpoint.parameters import count_parameters
from paddock.weights.checkpoint.vocabulary import Token, last_token
from paddock.weights.checkpoint.weights import Weights, read_files, read_weights
from paddock.weights.source import contents
from paddock.weights.source.companions import Companions, find_companions
from paddock.weights.source.find import Source
from paddock.weights.source.gguf import Gguf, choose_gguf, read_gguf
from paddock.weights.source.repo import Repo

_GGUF_CONFIG = {
    "context_length": "max_position_embeddings",
    "block_count": "num_hidden_layers",
    "embedding_length": "hidden_size",
    "attention.head_count": "num_attention_heads",
    "attention.head_count_kv": "num_key_value_heads",
    "attention.key_length": "head_dim",
}


@dataclass(frozen=True)
class Adapter:
    config: Config
    weights: Weights


@dataclass(frozen=True)
class Checkpoint:
    weights: Weights
    config: Config
    architecture: str
    quantization: dict[str, Any] | None
    """How the weights are quantized already, if they are."""
    companions: Companions
    tokenizer_config: dict[str, Any]
    last_token: Token | None = None
    adapter: Adapter | None = None
    gguf: Gguf | None = None
    must_untie: bool = False
    """The config ties a head that was trained on its own."""

    @cached_property
    def num_parameters(self) -> int:
        if self.gguf:
            return self.gguf.num_parameters
        pair = self.weights.tied_pair(self.config)
        count = count_parameters(self.weights.tensors, self.quantization)
        return count - (pair[0].elements if pair else 0)


def read_checkpoint(source: Source) -> Checkpoint:
    model = source.model
    if contents.CONFIG not in model.names:
        raise contents.no_checkpoint(model, f"{model.label} has no {contents.CONFIG}.")
    config = model.read_json(model.file(contents.CONFIG))
    architecture = check_architecture(config, model.describe(contents.CONFIG))
    weights = read_weights(model)
    companions = find_companions(model, source.adapter, extras=True)
    found = companions.get("tokenizer_config.json")
    tokenizer_config = found[0].read_json(found[1]) if found else {}
    return Checkpoint(
        weights=weights,
        config=config,
        architecture=architecture,
        quantization=_find_quantization(weights, config),
        companions=companions,
        tokenizer_config=tokenizer_config,
        last_token=last_token(companions, tokenizer_config),
        adapter=_read_adapter(source.adapter, source.adapter_config) if source.adapter else None,
    )


def read_gguf_checkpoint(repo: Repo, mode: str) -> Checkpoint:
    gguf = read_gguf(repo, choose_gguf(repo, mode))
    family = str(gguf.metadata.get("general.architecture"))
    config = {name: gguf.metadata.get(f"{family}.{key}") for key, name in _GGUF_CONFIG.items()}
    papers = repo.files(contents.matching(repo, ("README.md", *contents.LICENCES)))
    return Checkpoint(
        weights=Weights(repo, [gguf.file], []),
        config={"model_type": family, **config},
        architecture=family,
        quantization={"quant_method": "gguf"},
        companions={file.name: (repo, file) for file in papers},
        tokenizer_config={},
        gguf=gguf,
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
    return {} if any(tensor.is_quantized for tensor in weights.tensors.values()) else None


def _read_adapter(repo: Repo, config: Config) -> Adapter:
    if not (names := [name for name in contents.ADAPTER_WEIGHTS if name in repo.names]):
        raise InputError(f"{repo.describe(contents.ADAPTER_WEIGHTS[0])} is missing.")
    return Adapter(config, read_files(repo, names[:1]))
