"""The engine that needs nothing but Python: Paddock's own small server."""

from dataclasses import dataclass, replace

from paddock.engines.sizing import ModelSize, count_gpus
from paddock.engines.spec import PrepareSpec, ServingSpec, Workload
from paddock.settings import Settings
from paddock.weights import formats
from paddock.weights.checkpoint.unmerged import MAX_ADAPTER_RANK

# Replies that the server generates at once.
MAX_REPLIES = 256


@dataclass(frozen=True)
class TransformersEngine:
    settings: Settings
    weight_format = "safetensors"
    quantization_modes = formats.quantization_modes(weight_format)

    def count_gpus(self, size: ModelSize, asked: int | None) -> int:
        # The server widens quantized weights to 16 bits, and spreads whole layers over its GPUs.
        loaded = replace(size, weight_bytes=2 * size.parameters, heads=None, kv_heads=None)
        # It keeps what has left a sliding window.
        loaded = replace(loaded, expired_bytes=0)
        return count_gpus(loaded, asked, self.settings)

    def why_no_adapters(self, size: ModelSize) -> str | None:
        return None

    def prepare_spec(self) -> PrepareSpec:
        return PrepareSpec(self.settings.prepare_image)

    def serving_spec(self, workload: Workload) -> ServingSpec:
        takes_adapters = workload.adapter_rank is not None
        return ServingSpec(
            image=self.settings.prepare_image,
            command=["paddock", "serve"],
            local_command=["{python}", "-m", "paddock.model_server"],
            arguments=[
                "{model}",
                f"--name={workload.served_name}",
                "--host={host}",
                "--port={port}",
                f"--max-model-len={workload.context_tokens}",
                *(["--enable-lora"] if takes_adapters else []),
            ],
            max_sequences=MAX_REPLIES,
            max_adapter_rank=MAX_ADAPTER_RANK if takes_adapters else 0,
        )
