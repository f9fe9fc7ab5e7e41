"""How many GPUs a model needs."""

from dataclasses import dataclass
from typing import Any, Self

from paddock.errors import InputError
from paddock.settings import Settings
from paddock.submission.request import Request
from paddock.weights.schemes import BLOCK

GIB = 2**30
# The share of a GPU that vLLM takes, and the most that it keeps of that for activations and graphs.
_SHARE, _MARGIN = 0.9, 2 * GIB
# Beside the weights, at least this share of their size is kept for the attention cache.
_CACHE_SHARE = 0.2
# Beside a window, vLLM keeps room for two batches of prompt tokens, of this size at most.
_BATCH_TOKENS = 16384
# A hybrid model gets room for at least this many sequences.
_FEWEST_SEQUENCES = 16
# A sequence holds its state twice while vLLM's prefix cache takes a copy.
_STATE_COPIES = 2


@dataclass(frozen=True)
class ModelSize:
    weight_bytes: int
    parameters: int
    heads: int | None = None
    kv_heads: int | None = None
    # The attention cache of one sequence of full length.
    cache_bytes: int = 0
    # The part of it that has left its layers' sliding windows, and that a server may drop.
    expired_bytes: int = 0
    # What a hybrid model's recurrent layers keep for a sequence of any length.
    state_bytes: int = 0
    best_of: int = 1
    context_tokens: int = 1
    architecture: str | None = None
    # How the source is quantized already, if it is.
    quant_method: str | None = None
    # The side of an FP8 block or a 4-bit group, and the widths of such layers that GPUs share out.
    block: int = BLOCK
    block_widths: tuple[int, ...] = ()
    fused_widths: tuple[int, ...] = ()

    @classmethod
    def of(cls, request: Request, facts: dict[str, Any], weight_bytes: int) -> Self:
        """`facts` are a submission's `checkpoint`, as any release has recorded them."""
        tokens = request.generation_params.for_context(facts.get("context_length")).context_tokens
        expired = max(tokens - facts.get("window", 0) - 2 * _BATCH_TOKENS, 0)
        # Release 0.1.0 has recorded widths for every model, and no `block`.
        has_blocks = "block" in facts or request.quantization_mode == "fp8_block"
        return cls(
            weight_bytes,
            parameters=facts.get("num_parameters", 0),
            heads=facts.get("attention_heads"),
            kv_heads=facts.get("kv_heads"),
            cache_bytes=facts.get("cache_bytes_per_token", 0) * tokens,
            expired_bytes=facts.get("window_bytes_per_token", 0) * expired,
            state_bytes=facts.get("state_bytes", 0),
            best_of=request.generation_params.best_of,
            context_tokens=tokens,
            architecture=facts.get("architecture"),
            quant_method=facts.get("quant_method"),
            block=facts.get("block", BLOCK),
            block_widths=tuple(facts.get("widths", ())) if has_blocks else (),
            fused_widths=tuple(facts.get("fused_widths", ())),
        )

    def copies(self, gpus: int) -> int:
        """With fewer key heads than GPUs, each head and its cache are on several of them."""
        return max(gpus // (self.kv_heads or gpus), 1)

    def needs(self, gpus: int) -> float:
        """Bytes on all of these GPUs together."""
        cache = (self.cache_bytes - self.expired_bytes) * self.copies(gpus)
        states = _FEWEST_SEQUENCES * _STATE_COPIES * self.state_bytes
        return self.weight_bytes + max(_CACHE_SHARE * self.weight_bytes, cache + states)


def _usable(settings: Settings) -> float:
    """Bytes of one GPU for weights and cache."""
    memory = settings.gpu_memory * GIB
    return _SHARE * memory - min(_MARGIN, memory / 10)


def spare_bytes(size: ModelSize, gpus: int, settings: Settings) -> float:
    return gpus * _usable(settings) - size.needs(gpus)


def count_sequences(size: ModelSize, gpus: int, settings: Settings, most: int) -> int:
    """How many sequences have room for their states."""
    if not size.state_bytes:
        return most
    free = gpus * _usable(settings) - size.weight_bytes
    return min(max(int(free / (_STATE_COPIES * size.state_bytes)), _FEWEST_SEQUENCES), most)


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
        # Other counts can suit the heads and still fail to divide a layer's other dimensions.
        usual = [gpus for gpus in valid if gpus.bit_count() == 1]
        if enough := [gpus for gpus in usual if spare_bytes(size, gpus, settings) >= 0]:
            return enough[0]
        needed = size.needs(max(usual, default=1)) * memory / _usable(settings)
        heads = f" Its {size.heads} attention heads split over {_listed(valid)}." if valid else ""
        raise InputError(
            f"The model needs {needed / GIB:.1f} GiB for its {weights} and its cache, "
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
