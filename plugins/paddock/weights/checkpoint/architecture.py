"""What a config says about a model, and whether it is one that Paddock can serve."""

import ast
import functools
import importlib.util
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from paddock.errors import InputError

Config = dict[str, Any]

_GENERATES = ("ForCausalLM", "ForConditionalGeneration", "LMHeadModel")
_CONTEXT_KEYS = (
    "max_position_embeddings",
    "n_positions",
    "max_seq_len",
    "seq_length",
    "max_sequence_length",
    "model_max_length",
)
_SIZES = (
    "vocab_size",
    "hidden_size",
    "num_hidden_layers",
    "num_attention_heads",
    "max_position_embeddings",
)
TOWER = re.compile(r"vision|visual|audio|speech|image|video|projector|connector|merger|resampler")
REMOTE_CODE_HINT = "Paddock never runs a repo's code. Use a version that transformers supports."


def _sources(*patterns: str) -> Iterator[str]:
    """Files of transformers' models package, which are read because importing it takes seconds."""
    spec = importlib.util.find_spec("transformers")
    if spec and spec.origin:
        for pattern in patterns:
            for path in sorted((Path(spec.origin).parent / "models").glob(pattern)):
                yield path.read_text("utf-8")


@functools.cache
def _known_classes() -> dict[str, list[str]]:
    """Model type to class names."""
    classes: dict[str, list[str]] = {}
    for source in _sources("auto/auto_mappings.py", "auto/modeling_auto.py"):
        for model_type, name in re.findall(r'\(\s*"([\w-]+)",\s*"([A-Z]\w+)"', source):
            classes.setdefault(model_type, []).append(name)
    return classes


@functools.cache
def default_config(model_type: str) -> Config:
    """What a config of this type means by the keys that it leaves out, as Gemma's do."""
    words = re.findall(r"[a-z0-9]+", model_type)[:8]
    # `gemma3_text` lives in `gemma3`.
    folders = ["_".join(words[:count]) for count in range(len(words), 0, -1)]
    for source in _sources(*(f"{folder[:64]}/configuration_*.py" for folder in folders)):
        for node in ast.parse(source).body:
            values = dict(_constants(node)) if isinstance(node, ast.ClassDef) else {}
            if values.get("model_type") == model_type:
                return values
    return {}


def _constants(definition: ast.ClassDef) -> Iterator[tuple[str, object]]:
    for line in definition.body:
        match line:
            case ast.Assign([ast.Name(name)], ast.Constant(value)):
                yield name, value
            case ast.AnnAssign(ast.Name(name), _, ast.Constant(value)):
                yield name, value


def check_architecture(config: Config, where: str) -> str:
    """Return the architecture's name."""
    known = _known_classes()
    model_type = config.get("model_type")
    classes = known.get(str(model_type), [])
    if config.get("auto_map") and not classes:
        raise InputError(
            f"{where} needs remote code: its auto_map points at the repo's own Python files for "
            f"the model type {model_type!r}.",
            REMOTE_CODE_HINT,
        )
    if not model_type:
        raise InputError(f"{where} has no model_type.", "Save the model with transformers.")
    if known and not classes:
        raise InputError(
            f"{where} has the model type {model_type!r}, which is an unknown architecture.",
            "If it is a new one, upgrade transformers.",
        )
    named = config.get("architectures") or [name for name in classes if name.endswith(_GENERATES)]
    architecture = str(named[0] if isinstance(named, list) and named else named or model_type)
    if not architecture.endswith(_GENERATES) or config.get("is_encoder_decoder"):
        raise InputError(
            f"{where} has the architecture {architecture}, which is not a causal language model.",
            "Paddock serves chat models, such as LlamaForCausalLM.",
        )
    if config.get("auto_map") and architecture not in classes:
        raise InputError(f"{where} needs remote code for {architecture}.", REMOTE_CODE_HINT)
    for key in _SIZES:
        if isinstance(value := text_config(config).get(key), str | float):
            raise InputError(
                f"{where} gives {key} as {value!r}, and transformers needs a whole number.",
                "Write it without quotes or a decimal point.",
            )
    return architecture


def text_config(config: Config) -> Config:
    """Multimodal configs keep the language model's settings one level down."""
    nested = config.get("text_config")
    return {**config, **nested} if isinstance(nested, dict) else config


def with_values(config: Config, values: Config) -> Config:
    """Change the language model's settings. Whether it is tied is said at both levels."""
    if not isinstance(nested := config.get("text_config"), dict):
        return config | values
    outer = {key: value for key, value in values.items() if key == "tie_word_embeddings"}
    return config | {"text_config": nested | values} | outer


def _count(config: Config, keys: tuple[str, ...]) -> int | None:
    text = text_config(config)

    def first(values: Config) -> int | None:
        return next((v for key in keys if type(v := values.get(key)) is int and v > 0), None)

    return first(text) or first(default_config(str(text.get("model_type"))))


def context_length(config: Config) -> int | None:
    return _count(config, _CONTEXT_KEYS)


def attention_heads(config: Config) -> int | None:
    return _count(config, ("num_attention_heads", "n_head", "n_heads"))


def layer_count(config: Config) -> int | None:
    return _count(config, ("num_hidden_layers", "n_layer", "n_layers"))


def vocabulary_size(config: Config) -> int | None:
    return _count(config, ("vocab_size",))


def ties_embeddings(config: Config) -> bool:
    key = "tie_word_embeddings"
    said = config.get(key, text_config(config).get(key))
    return (
        default_config(str(config.get("model_type"))).get(key) if said is None else said
    ) is True
