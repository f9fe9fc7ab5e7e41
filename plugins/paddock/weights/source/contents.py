"""Which of a repo's files belong in an artifact.

These are lists of what to take. So duplicate weights, training leftovers and code stay behind
whatever they are called.
"""

import re
from fnmatch import fnmatchcase

from paddock.errors import InputError
from paddock.weights.source.repo import Repo
from paddock.weights.store.reader import stays_inside

CONFIG = "config.json"
INDEX = "model.safetensors.index.json"
PICKLE_INDEX = "pytorch_model.bin.index.json"
ADAPTER_CONFIG = "adapter_config.json"
ADAPTER_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")
QUANTIZATION_CONFIGS = (
    "quantization_config.json",
    "quantize_config.json",
    "quant_config.json",
    "hf_quant_config.json",
)
VOCABULARY = (
    "tokenizer.json",
    "tokenizer.model",
    "tokenizer.model.v[0-9]*",
    "tekken.json",
    "vocab.json",
    "vocab.txt",
    "spiece.model",
    "sentencepiece*.model",
    "tiktoken.model",
    "*.tiktoken",
)
TOKENIZER = (
    *VOCABULARY,
    "merges.txt",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
)
CHAT_TEMPLATES = ("chat_template.jinja", "chat_template.json", "additional_chat_templates/*.jinja")
GENERATION = ("generation_config.json",)
EXTRAS = (
    "*processor_config.json",
    *QUANTIZATION_CONFIGS,
    "recipe.yaml",
    "README.md",
    "LICEN[CS]E*",
    "NOTICE*",
    "USE_POLICY.md",
)
_NOT_THE_MODEL = ("consolidated*", "adapter_*", "optimizer*", "scheduler*", "rng_state*", ".*")


def matching(repo: Repo, patterns: tuple[str, ...]) -> list[str]:
    return sorted(name for name in repo.names if _matches(name, patterns) and stays_inside(name))


def _matches(name: str, patterns: tuple[str, ...]) -> bool:
    return any(name.count("/") == p.count("/") and fnmatchcase(name, p) for p in patterns)


def is_adapter(repo: Repo) -> bool:
    """A repo that holds merged weights beside its adapter counts as a whole model."""
    whole = {"model.safetensors", INDEX, "pytorch_model.bin", PICKLE_INDEX}
    return ADAPTER_CONFIG in repo.names and not whole & repo.names


def find_weights(repo: Repo) -> tuple[list[str], dict[str, str] | None]:
    """The weight files that transformers would load, and the index's map if they have one."""
    if "model.safetensors" in repo.names:
        return ["model.safetensors"], None
    if INDEX in repo.names:
        return _indexed(repo, INDEX, ".safetensors")
    loose = [n for n in matching(repo, ("*.safetensors",)) if not _matches(n, _NOT_THE_MODEL)]
    if loose:
        _require_every_shard(repo, loose)
        return loose, None
    if "pytorch_model.bin" in repo.names:
        return ["pytorch_model.bin"], None
    if PICKLE_INDEX in repo.names:
        return _indexed(repo, PICKLE_INDEX, ".bin")
    raise no_weights(repo)


def no_weights(repo: Repo) -> InputError:
    others = matching(repo, ("*.gguf", "*.onnx", "consolidated*", "*.pth", "*.pt", "*.h5"))
    found = f" Paddock cannot use {others[0]}." if others else ""
    return InputError(
        f"{repo.label} has no weights: neither model.safetensors nor pytorch_model.bin.{found}",
        "Name a repo that was saved by transformers.",
    )


def _indexed(repo: Repo, index: str, suffix: str) -> tuple[list[str], dict[str, str]]:
    where = repo.describe(index)
    weight_map = repo.read_json(repo.file(index)).get("weight_map")
    if not isinstance(weight_map, dict) or {type(v) for v in weight_map.values()} != {str}:
        raise InputError(f"{where} has no weight_map from tensors to file names.")
    names = sorted(set(weight_map.values()))
    for name in names:
        if not stays_inside(name):
            raise InputError(f"{where} points outside the repo, at {name!r}.")
        if not name.endswith(suffix):
            raise InputError(f"{where} points at {name!r}, which is not a {suffix} file.")
        if name not in repo.names:
            raise InputError(
                f"{repo.describe(name)} is missing, though {index} lists it.",
                "Upload or download that shard again.",
            )
    return names, weight_map


def _require_every_shard(repo: Repo, names: list[str]) -> None:
    for name in names:
        if shard := re.fullmatch(r"(.*-)(\d{1,6})(-of-(\d{1,6})\.safetensors)", name):
            first = 0 if f"{shard[1]}{0:0{len(shard[2])}}{shard[3]}" in repo.names else 1
            for number in range(first, first + int(shard[4])):
                sibling = f"{shard[1]}{number:0{len(shard[2])}}{shard[3]}"
                if sibling not in repo.names:
                    raise InputError(
                        f"{repo.describe(sibling)} is missing.",
                        "Upload or download that shard again.",
                    )
