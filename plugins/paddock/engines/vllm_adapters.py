"""Which models vLLM takes LoRA adapters for, and how much room it sets aside for them."""

from paddock.engines.sizing import GIB, ModelSize, spare_bytes
from paddock.engines.vllm_limits import is_later
from paddock.settings import Settings

# With adapters switched on, vLLM does not start on a model that lacks support for them. These are
# the dense text models that have it.
ARCHITECTURES = frozenset(
    f"{family}ForCausalLM"
    for family in (
        *("Apertus", "Cohere", "Ernie4_5", "Exaone4", "Gemma", "Gemma2", "Gemma3", "Glm4"),
        *("Granite", "Llama", "Mistral", "Nemotron", "Phi3", "Qwen2", "Qwen3"),
    )
)
# By default vLLM makes room for adapters in the embeddings and the head too. Those adapters are
# merged, and with that room its CPU build dies when it scores the prompts of two requests at once.
MODULES = tuple(
    f"{name}_proj" for name in ("q", "k", "v", "qkv", "o", "gate", "up", "gate_up", "down")
)
# Values of `--max-lora-rank`. The first covers most adapters, so that later ones can join.
_RANKS = (64, 128, 256, 320, 512)
_MOST_IN_A_BATCH = 8


def why_no_adapters(size: ModelSize, image: str) -> str | None:
    # Later releases run Phi-3 on transformers' code, whose fused `qkv_proj` takes no adapter.
    is_fused = size.architecture == "Phi3ForCausalLM" and is_later(image, (0, 32))
    if is_fused or size.architecture not in ARCHITECTURES:
        return f"Paddock does not have vLLM load adapters on {size.architecture}."
    if size.quant_method:
        return "Paddock does not have vLLM load adapters on a model that came quantized."
    return None


def max_rank(needed: int) -> int:
    return next((rank for rank in _RANKS if rank >= needed), _RANKS[-1])


def count_slots(size: ModelSize, gpus: int, rank: int, wanted: int, settings: Settings) -> int:
    """Adapters in one batch. Each slot has its GPU memory for good; other adapters take turns."""
    # A fit to Llama's sizes, with every projection adapted. Each GPU copies one of the two factors.
    slot = 2 * 0.75 * rank * size.parameters ** (2 / 3) * (1 + gpus) / 2
    room = min(spare_bytes(size, gpus, settings) / 4, 4 * GIB * gpus)
    return max(min(int(room / max(slot, 1)), wanted, _MOST_IN_A_BATCH), 1)
