"""The engine for GGUF weights: llama.cpp's `llama-server`."""

from dataclasses import dataclass

from paddock.engines.sizing import ModelSize, count_gpus
from paddock.engines.spec import PADDOCK_USER, PrepareSpec, ServingSpec, Workload
from paddock.settings import Settings
from paddock.weights import formats
from paddock.weights.convert import llamacpp

# The server takes the memory for every slot at its start: for this many tokens, 4 GiB at 8B.
_CACHE_TOKENS = 32768


def _slots(best_of: int, context_tokens: int) -> int:
    """A slot for each reply of two requests, or fewer if they are long. Other replies wait."""
    return min(max(2 * best_of, 4), max(_CACHE_TOKENS // context_tokens, 2))


@dataclass(frozen=True)
class LlamaCppEngine:
    settings: Settings
    weight_format = "gguf"
    quantization_modes = formats.quantization_modes(weight_format)

    def count_gpus(self, size: ModelSize, asked: int | None) -> int:
        # The server sets aside every slot's cache at its start, and spreads whole layers.
        slots = _slots(size.best_of, size.context_tokens)
        cache = (size.cache_bytes - size.expired_bytes + size.state_bytes) * slots
        loaded = ModelSize(size.weight_bytes, size.parameters, cache_bytes=cache)
        return count_gpus(loaded, asked, self.settings)

    def why_no_adapters(self, size: ModelSize) -> str | None:
        return "llama.cpp cannot load an adapter while it runs."

    def prepare_spec(self) -> PrepareSpec:
        return PrepareSpec(self.settings.llamacpp_prepare_image)

    def serving_spec(self, workload: Workload) -> ServingSpec:
        slots = _slots(workload.best_of, workload.context_tokens)
        options = {
            "--model": f"{{model}}/{llamacpp.MODEL_FILE}",
            "--alias": workload.served_name,
            "--host": "{host}",
            "--port": "{port}",
            "--parallel": slots,
            # The slots share this out among them.
            "--ctx-size": slots * workload.context_tokens,
            # Or each server would fill 8 GiB of memory with old prompts.
            "--cache-ram": 0,
            # Prompts come formatted, so the repo's template must neither run nor stop the start.
            "--chat-template": "chatml",
        }
        # It does not understand `--option=value`.
        arguments = [str(word) for pair in options.items() for word in pair]
        return ServingSpec(
            image=self.settings.llamacpp_image,
            command=["/app/llama-server"],
            local_command=["llama-server"],
            # A deactivation reads the metrics to know when the last request has been answered.
            arguments=[*arguments, "--metrics", "--no-slots", "--no-webui"],
            # An idle thread would spin for milliseconds on a core that another server needs.
            environment={"GOMP_SPINCOUNT": "1000", "KMP_BLOCKTIME": "0"},
            dialect="llamacpp",
            max_replies=slots,
            max_sequences=slots,
            install_hint=llamacpp.INSTALL_HINT,
            user=PADDOCK_USER,
        )
