"""The engine for GPUs."""

from dataclasses import dataclass

from paddock.engines import vllm_adapters
from paddock.engines.sizing import GIB, ModelSize, count_gpus, count_sequences
from paddock.engines.spec import PrepareSpec, ServingSpec, Workload
from paddock.engines.vllm_limits import (
    check_architecture_loads,
    check_blocks_split,
    check_method_loads,
)
from paddock.settings import Settings
from paddock.weights import formats

# The release that the tests run.
VERSION = "0.32.0"
# vLLM takes 4 by default. A request may have 32, and a formatter and a caller add theirs.
MAX_STOP_STRINGS = 128
# The `vllm` user of the official image.
_USER = 2000
# vLLM's default on all but the largest GPUs.
_MOST_SEQUENCES = 256


@dataclass(frozen=True)
class VllmEngine:
    settings: Settings
    weight_format = "safetensors"
    quantization_modes = formats.quantization_modes(weight_format)

    def count_gpus(self, size: ModelSize, asked: int | None) -> int:
        check_architecture_loads(size.architecture, self.settings.vllm_image)
        check_method_loads(size.quant_method)
        gpus = count_gpus(size, asked, self.settings)
        check_blocks_split(size, gpus)
        return gpus

    def why_no_adapters(self, size: ModelSize) -> str | None:
        return vllm_adapters.why_no_adapters(size, self.settings.vllm_image)

    def prepare_spec(self) -> PrepareSpec:
        return PrepareSpec(self.settings.prepare_image)

    def serving_spec(self, workload: Workload) -> ServingSpec:
        streams = self.settings.vllm_streaming and workload.artifact_uri.startswith("s3://")
        size = workload.size or ModelSize(0, 0)
        sequences = count_sequences(size, workload.gpus, self.settings, _MOST_SEQUENCES)
        arguments = [
            "{model}",
            f"--served-model-name={workload.served_name}",
            "--host={host}",
            "--port={port}",
            f"--max-model-len={workload.context_tokens}",
            f"--tensor-parallel-size={workload.gpus}",
            # Or the repo's generation_config.json would set sampling defaults and cap replies.
            "--generation-config=vllm",
            # A hybrid model does not start unless its cache has a state for each.
            f"--max-num-seqs={sequences}",
            # Prompts are text, so an image encoder would only take memory.
            "--language-model-only",
            # By default a SIGTERM cuts running replies short. Kubernetes waits 30 s.
            "--shutdown-timeout=25",
            # Probes would crowd a failure out of the last lines of the log.
            "--disable-uvicorn-access-log",
        ]
        environment = {
            "VLLM_MAX_STOP_STRINGS": str(MAX_STOP_STRINGS),
            # Longer than clients keep idle connections, so that none is closed as it is reused.
            "VLLM_HTTP_TIMEOUT_KEEP_ALIVE": "120",
            "VLLM_NO_USAGE_STATS": "1",
        }
        if size.quant_method == "fbgemm_fp8":
            arguments.append("--allow-deprecated-quantization")
        if streams:
            arguments.append("--load-format=runai_streamer")
            # The loader's buffer must stay well inside the pod's memory, and hold any one tensor.
            environment["RUNAI_STREAMER_MEMORY_LIMIT"] = str(8 * GIB)
        rank = 0
        if workload.adapter_rank is not None:
            rank, most = vllm_adapters.max_rank(workload.adapter_rank), workload.max_adapters
            slots = vllm_adapters.count_slots(size, workload.gpus, rank, most, self.settings)
            arguments += ["--lora-target-modules", *vllm_adapters.MODULES]
            arguments += ["--enable-lora", f"--max-lora-rank={rank}", f"--max-loras={slots}"]
            arguments.append(f"--max-cpu-loras={max(most, slots)}")
            environment["VLLM_ALLOW_RUNTIME_LORA_UPDATING"] = "1"
        return ServingSpec(
            image=self.settings.vllm_image,
            command=["vllm", "serve"],
            local_command=["vllm", "serve"],
            arguments=arguments,
            environment=environment,
            max_sequences=sequences,
            max_adapter_rank=rank,
            streams_weights=streams,
            fills_its_gpus=True,
            compiles=True,
            install_hint=f"Install vllm=={VERSION} in an environment of its own and put its `vllm` "
            "on PATH, or use the `transformers` engine.",
            user=_USER,
        )
