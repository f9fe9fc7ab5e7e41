"""Whether an engine can apply a LoRA adapter beside its base, and get what peft gets."""

import re
from typing import Any

from paddock.weights.checkpoint.adapter import factors
from paddock.weights.checkpoint.read import Adapter, Checkpoint
from paddock.weights.checkpoint.vocabulary import landmark_tokens
from paddock.weights.checkpoint.weights import EMBEDDINGS, HEADS, is_one_of
from paddock.weights.source import contents
from paddock.weights.source.companions import find_companions

# The most that vLLM takes.
MAX_ADAPTER_RANK = 512
# Options with which a layer computes more than its base's output plus a scaled `B @ A`.
_VARIANTS = {
    "use_dora": "is a DoRA",
    "modules_to_save": "replaces whole modules (`modules_to_save`)",
    "trainable_token_indices": "trains tokens' embeddings",
    "lora_bias": "trains biases",
    "layer_replication": "repeats layers",
    **{
        option: f"uses `{option}`"
        for option in ("target_parameters", "use_qalora", "use_bdlora", "arrow_config")
    },
    **{option: f"uses `{option}`" for option in ("kasa_config", "monteclora_config")},
}
# With any other start, such as PiSSA, peft changes the base's weights as it loads the adapter.
_PLAIN_STARTS = ("true", "false", "none", "gaussian", "eva", "orthogonal")
_PROJECTION = re.compile(
    r"\w+\.\w+\.\d+\.(self_attn|attn|mlp)\.((q|k|v|o|qkv|gate|up|down|gate_up)_proj|c_(attn|proj|fc))"
)
# peft reads a pattern as a regular expression, and a stranger's could take for ever to match.
_PLAIN_PATTERN = re.compile(r"\^?(\w|\\?\.)+\$?")


def rank_and_alpha(config: dict[str, Any], module: str) -> tuple[int, float]:
    """As in peft, the first pattern that matches the end of the module's name wins."""

    def value(patterns: dict[str, Any] | None, default: Any) -> Any:
        pairs = (patterns or {}).items()
        return next((v for k, v in pairs if re.fullmatch(rf"(.*\.)?({k})", module)), default)

    return (
        value(config.get("rank_pattern"), config.get("r", 8)),
        value(config.get("alpha_pattern"), config.get("lora_alpha", 8)),
    )


def largest_rank(adapter: Adapter) -> int:
    return max((pair["A"].shape[0] for pair in factors(adapter).values()), default=0)


def obstacle(adapter: Adapter, checkpoint: Checkpoint) -> str | None:
    """What it does that only a merge can, as the rest of a sentence about the adapter."""
    return (
        _in_config(adapter.config)
        or _in_tensors(adapter, checkpoint)
        or _in_tokenizer(adapter, checkpoint)
    )


def _in_config(config: dict[str, Any]) -> str | None:
    for option, what in _VARIANTS.items():
        if config.get(option):
            return what
    if config.get("bias", "none") != "none":
        return "trains biases"
    if str(start := config.get("init_lora_weights")).lower() not in _PLAIN_STARTS:
        return f"starts from `{start}`, which changes its base's weights"
    for option in ("rank_pattern", "alpha_pattern"):
        patterns = config.get(option) or {}
        if not isinstance(patterns, dict) or not all(
            _PLAIN_PATTERN.fullmatch(name) and type(number) in (int, float)
            for name, number in patterns.items()
        ):
            return f"has more than modules' names and numbers in `{option}`"
    return None


def _in_tensors(adapter: Adapter, checkpoint: Checkpoint) -> str | None:
    tensors, modules = adapter.weights.tensors, factors(adapter)
    if not adapter.weights.shards:
        return "is saved as a pickle, not as safetensors"
    if any(is_one_of(EMBEDDINGS + HEADS, name) for name in tensors):
        return "changes the embeddings or the head"
    paired = {tensor.name for pair in modules.values() for tensor in pair.values()}
    if others := sorted(set(tensors) - paired):
        return f"holds more than LoRA factors, such as {others[0]}"
    if "text_config" in checkpoint.config:
        return "adapts a multimodal model"
    for module, pair in modules.items():
        base = checkpoint.weights.tensors
        if not _PROJECTION.fullmatch(module) or f"{module}.weight" not in base:
            return f"adapts {module}, which is no plain attention or MLP projection"
        rank = rank_and_alpha(adapter.config, module)[0]
        down, up = pair["A"], pair["B"]
        if (down.shape[:-1], up.shape[1:]) != ((rank,), (rank,)):
            return f"has another rank for {module} than its config gives"
        if not {down.dtype, up.dtype} <= {"F32", "F16", "BF16"}:
            return f"has factors of {module} that are not 16-bit or 32-bit floats"
    if (rank := largest_rank(adapter)) > MAX_ADAPTER_RANK:
        return f"has a rank of {rank}, and engines take at most {MAX_ADAPTER_RANK}"
    return None


def _in_tokenizer(adapter: Adapter, checkpoint: Checkpoint) -> str | None:
    """The engine turns ids back into text with its base's tokenizer."""
    base = checkpoint.weights.repo
    if not contents.matching(adapter.weights.repo, contents.TOKENIZER):
        return None
    if not contents.matching(base, contents.VOCABULARY):
        return "has a tokenizer, and its base has none"
    companions = find_companions(base, None, extras=False)
    found = companions.get("tokenizer_config.json")
    theirs = set(landmark_tokens(companions, base.read_json(found[1]) if found else {}))
    ours = set(landmark_tokens(checkpoint.companions, checkpoint.tokenizer_config))
    if differing := sorted(ours - theirs or theirs - ours):
        return f"has other tokens than its base, such as {differing[-1].text[:40]!r}"
    return None
