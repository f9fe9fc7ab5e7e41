"""Which of a repo's files belong in an artifact.

These are lists of what to take. So duplicate weights, training leftovers and code stay behind
whatever they are called.
"""

import contextlib
import re
from fnmatch import fnmatchcase

from paddock.errors import InputError
from paddock.store.reader import stays_inside
from paddock.weights.source.repo import Repo

CONFIG = "config.json"
ONE_FILE = "model.safetensors"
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
LICENCES = ("LICEN[CS]E*", "NOTICE*", "USE_POLICY.md")
EXTRAS = (
    "*processor_config.json",
    *QUANTIZATION_CONFIGS,
    "recipe.yaml",
    "README.md",
    *LICENCES,
)
_NOT_THE_MODEL = ("consolidated*", "adapter_*", "optimizer*", "scheduler*", "rng_state*", ".*")


def matching(repo: Repo, patterns: tuple[str, ...]) -> list[str]:
    return sorted(name for name in repo.names if _matches(name, patterns) and stays_inside(name))


def _matches(name: str, patterns: tuple[str, ...]) -> bool:
    return any(name.count("/") == p.count("/") and fnmatchcase(name, p) for p in patterns)


def has_whole_weights(repo: Repo) -> bool:
    return bool({ONE_FILE, INDEX, "pytorch_model.bin", PICKLE_INDEX} & repo.names)


def has_model(repo: Repo) -> bool:
    return bool({CONFIG, ADAPTER_CONFIG} & repo.names or gguf_models(repo))


def gguf_models(repo: Repo) -> list[str]:
    names = matching(repo, ("*.gguf",))
    return [name for name in names if not re.search("mmproj|imatrix", name.lower())]


def has_only_gguf(repo: Repo) -> bool:
    others = has_whole_weights(repo) or ADAPTER_CONFIG in repo.names or _loose(repo)
    return bool(gguf_models(repo)) and not others


def _loose(repo: Repo) -> list[str]:
    return [n for n in matching(repo, ("*.safetensors",)) if not _matches(n, _NOT_THE_MODEL)]


def shards_beside_one_file(repo: Repo) -> tuple[list[str], dict[str, str]] | None:
    """Two saves into one folder leave both. An index alone is often left too, and means nothing."""
    if {ONE_FILE, INDEX} <= repo.names and len(matching(repo, ("*.safetensors",))) > 1:
        with contextlib.suppress(InputError):
            listed = _indexed(repo, INDEX, ".safetensors")
            return listed if listed[0] != [ONE_FILE] else None
    return None


def find_weights(repo: Repo) -> tuple[list[str], dict[str, str] | None]:
    """The weight files that transformers would load, and the index's map if they have one."""
    if ONE_FILE in repo.names:
        return [ONE_FILE], None
    if INDEX in repo.names:
        return _indexed(repo, INDEX, ".safetensors")
    if loose := _loose(repo):
        _require_every_shard(repo, loose)
        return loose, None
    if "pytorch_model.bin" in repo.names:
        return ["pytorch_model.bin"], None
    if PICKLE_INDEX in repo.names:
        return _indexed(repo, PICKLE_INDEX, ".bin")
    others = matching(repo, ("*.gguf", "*.onnx", "consolidated*", "*.pth", "*.pt", "*.h5"))
    found = f" Paddock cannot use {others[0]}." if others else ""
    message = f"{repo.label} has no weights: neither {ONE_FILE} nor pytorch_model.bin.{found}"
    raise no_checkpoint(repo, message)


def no_checkpoint(repo: Repo, message: str) -> InputError:
    marks = (f"/{CONFIG}", f"/{ADAPTER_CONFIG}", ".gguf")
    found = {name.rpartition("/")[0] for name in repo.names_below() if name.endswith(marks)} - {""}
    if not found:
        return InputError(message, "Name a repo that was saved by transformers.")
    # The shorter name first, so that checkpoint-500 comes before checkpoint-1000.
    folders = sorted(found, key=lambda name: (len(name), name))
    listed = ", ".join(folders if len(folders) <= 20 else [*folders[:10], "...", *folders[-10:]])
    return InputError(
        f"{message} These folders have a checkpoint: {listed}.",
        "Name one in `subfolder` (`--subfolder`).",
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
