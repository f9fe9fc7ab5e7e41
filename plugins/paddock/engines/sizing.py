"""How many GPUs a model needs."""

from dataclasses import dataclass
from typing import Any

from paddock.errors import InputError
from paddock.settings import Settings
from paddock.weights.checkpoint.architecture import Config, attention_heads, text_config

GIB = 2**30
# The rest of a GPU goes to the driver, activations and CUDA graphs.
_USABLE = 0.9
# Beside the weights, at least this share of their size is kept for the attention cache.
_CACHE_SHARE = 0.2


@dataclass(frozen=True)
class ModelSize:
    weight_bytes: int
    parameters: int
    heads: int | None = None
    kv_heads: int | None = None
    # The attention cache of one sequence of full length.
    cache_bytes: int = 0
    best_of: int = 1
    # How the source is quantized already, if it is.
    quant_method: str | None = None
    # The feed-forward layers' widths, if they are quantized in blocks.
    block_widths: tuple[int, ...] = ()


def layer_shape(config: Config) -> dict[str, Any]:
    """What sizing needs of a config, small enough for the ledger."""
    text, heads = text_config(config), attention_heads(config)

    def count(*keys: str) -> int:
        return next((v for key in keys if type(v := text.get(key)) is int and v > 0), 0)

    kv_heads = count("num_key_value_heads") or heads
    head_size = count("head_dim") or count("hidden_size", "n_embd") // (heads or 1)
    if latent := count("kv_lora_rank"):
        per_layer = latent + count("qk_rope_head_dim")
    else:
        per_layer = 2 * (kv_heads or 0) * head_size
    per_token = 2 * per_layer * count("num_hidden_layers", "n_layer")
    widths = list(filter(None, map(count, ("intermediate_size", "moe_intermediate_size"))))
    return {"kv_heads": kv_heads, "cache_bytes_per_token": per_token, "widths": widths}


def _splits(size: ModelSize, gpus: int) -> bool:
    """vLLM's rule: attention heads are shared out evenly, and key heads shared out or copied."""
    kv_heads = size.kv_heads or gpus
    return (size.heads or gpus) % gpus == 0 and (kv_heads % gpus == 0 or gpus % kv_heads == 0)


def replicas(settings: Settings) -> int:
    return settings.replicas if settings.platform == "kubernetes" else 1


def _limit(settings: Settings) -> tuple[int, str]:
    """The most GPUs that one replica may get, and the setting that says so."""
    copies = replicas(settings)
    if settings.max_gpus and settings.max_gpus // copies < settings.max_gpus_per_model:
        shared = f" over {copies} replicas" if copies > 1 else ""
        return settings.max_gpus // copies, f"PADDOCK_MAX_GPUS{shared}"
    return settings.max_gpus_per_model, "PADDOCK_MAX_GPUS_PER_MODEL"


def count_gpus(size: ModelSize, asked: int | None, settings: Settings) -> int:
    limit, setting = _limit(settings)
    memory = settings.gpu_memory * GIB
    weights = f"{size.weight_bytes / GIB:.1f} GiB of weights"
    kind = f"of {settings.gpu_memory:g} GiB (PADDOCK_GPU_MEMORY)"
    valid = [gpus for gpus in range(1, limit + 1) if _splits(size, gpus)]
    if asked is None:
        needed = size.weight_bytes + max(_CACHE_SHARE * size.weight_bytes, size.cache_bytes)
        # Other counts can suit the heads and still fail to divide a layer's other dimensions.
        usual = [gpus for gpus in valid if gpus.bit_count() == 1]
        if enough := [gpus for gpus in usual if needed <= gpus * memory * _USABLE]:
            return enough[0]
        heads = f" Its {size.heads} attention heads split over {_listed(valid)}." if valid else ""
        raise InputError(
            f"The model needs {needed / _USABLE / GIB:.1f} GiB for its {weights} and its cache, "
            f"and may have {limit} GPUs ({setting}) {kind}.{heads if size.heads else ''}",
            "Quantize it, lower max_input_tokens, or raise that limit. "
            "To try a tighter fit, set `gpus` in the request.",
        )
    if asked > limit:
        raise InputError(f"`gpus` is {asked}, and may be at most {limit} ({setting}).")
    if asked not in valid:
        raise InputError(
            f"The model's {size.heads} attention heads and {size.kv_heads or size.heads} key heads "
            f"do not split over {asked} GPUs.",
            f"Set `gpus` to {_listed(valid)}, or leave it out.",
        )
    if size.weight_bytes > asked * memory:
        raise InputError(
            f"{weights} do not fit on {asked} GPUs {kind}.", "Raise `gpus`, or leave it out."
        )
    return asked


def _listed(counts: list[int]) -> str:
    *rest, last = map(str, counts)
    return f"{', '.join(rest)} or {last}" if rest else last
