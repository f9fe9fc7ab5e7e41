"""An engine that an operator has declared."""

from dataclasses import dataclass
from typing import get_args

from paddock.engines.declaration import Declaration
from paddock.engines.sizing import ModelSize, count_gpus
from paddock.engines.spec import PrepareSpec, ServingSpec, Workload
from paddock.settings import Settings
from paddock.submission.request import QuantizationMode
from paddock.weights.convert.engine_command import EngineCommand
from paddock.weights.convert.placeholders import fill, placeholders
from paddock.weights.formats import quantization_modes


@dataclass(frozen=True)
class CustomEngine:
    name: str
    declaration: Declaration
    settings: Settings

    @property
    def _step(self) -> EngineCommand | None:
        if (prepare := self.declaration.prepare) is None:
            return None
        return EngineCommand(prepare.image, prepare.command, prepare.environment, prepare.secrets)

    @property
    def weight_format(self) -> str:
        return self._step.weight_format if self._step else "safetensors"

    @property
    def quantization_modes(self) -> tuple[str, ...]:
        if self._step is None:
            return quantization_modes(self.weight_format)
        is_told = "quantization_mode" in placeholders(self._step.command)
        return get_args(QuantizationMode) if is_told else ("auto",)

    def count_gpus(self, size: ModelSize, asked: int | None) -> int:
        return count_gpus(size, asked, self.settings)

    def why_no_adapters(self, size: ModelSize) -> str | None:
        return f"{self.name} is a custom engine, and those load no adapters."

    def prepare_spec(self) -> PrepareSpec:
        image = self.settings.prepare_image
        return PrepareSpec(image, step=self._step, store=self.declaration.store)

    def serving_spec(self, workload: Workload) -> ServingSpec:
        serve = self.declaration.serve
        program, *arguments = fill(
            serve.command,
            name=workload.served_name,
            gpus=workload.gpus,
            context_tokens=workload.context_tokens,
            best_of=workload.best_of,
        )
        return ServingSpec(
            image=serve.image,
            command=[program],
            local_command=[program],
            arguments=arguments,
            environment=serve.environment,
            secrets=list(serve.secrets),
            health_path=serve.health_path,
            omit_fields=list(serve.omit_fields),
            install_hint=f"Put it on PATH, or give its full path in {self.name}'s `serve.command` "
            f"in {self.settings.engines_file}.",
        )
