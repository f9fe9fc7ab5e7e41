"""What an engine is, and the serving spec that it gives to a platform."""

from dataclasses import dataclass
from typing import Literal, Protocol

from pydantic import BaseModel

from paddock.engines.sizing import ModelSize
from paddock.weights.convert.engine_command import EngineCommand

Dialect = Literal["vllm", "llamacpp"]
# The user of the images in containers/.
PADDOCK_USER = 10001


@dataclass(frozen=True)
class Workload:
    """What a service has to serve, whichever engine serves it."""

    served_name: str
    context_tokens: int
    best_of: int
    gpus: int
    artifact_uri: str = ""
    size: ModelSize | None = None
    # The rank that it must take. With 0 it takes adapters of the usual ranks, and with None none.
    adapter_rank: int | None = None
    max_adapters: int = 8


class ServingSpec(BaseModel, frozen=True):
    """How a server starts. In `arguments`, the platform fills `{model}`, `{host}` and `{port}`."""

    image: str | None
    # The program as the image has it, and as this machine has it. `{python}` is our interpreter.
    command: list[str]
    local_command: list[str]
    arguments: list[str]
    environment: dict[str, str] = {}
    # The names of Paddock's own variables that it gets too.
    secrets: list[str] = []
    health_path: str = "/health"
    dialect: Dialect = "vllm"
    # Fields of a completion request that the server refuses.
    omit_fields: list[str] = []
    # The most replies that one request may ask for.
    max_replies: int | None = None
    # How many sequences it runs at once, if that is known.
    max_sequences: int | None = None
    # The highest rank of the adapters that it loads while it runs. With 0, it loads none.
    max_adapter_rank: int = 0
    # The server reads the artifact's URI itself, so the platform downloads nothing.
    streams_weights: bool = False
    # It takes nearly all the memory of the GPUs that it sees, so it cannot share them.
    fills_its_gpus: bool = False
    # It compiles kernels as it starts, and keeps them in its home folder.
    compiles: bool = False
    install_hint: str | None = None
    # For an image that would run as root: the user to run as, in group 0.
    user: int | None = None

    def fill(self, *, model: str, host: str, port: int) -> list[str]:
        def fill_one(argument: str) -> str:
            filled = argument.replace("{host}", host).replace("{port}", str(port))
            return filled.replace("{model}", model)

        return [fill_one(argument) for argument in self.arguments]


@dataclass(frozen=True)
class PrepareSpec:
    """What a prepare pod runs. It is given the options and arguments of `paddock prepare`."""

    image: str
    command: tuple[str, ...] = ("paddock", "prepare")
    # A custom engine's own way to make its weights, and its own place for them.
    step: EngineCommand | None = None
    store: str | None = None


class Engine(Protocol):
    @property
    def weight_format(self) -> str: ...

    @property
    def quantization_modes(self) -> tuple[str, ...]: ...

    def count_gpus(self, size: ModelSize, asked: int | None) -> int:
        """How many GPUs one copy of the model gets. Raises if it can never be served."""

    def why_no_adapters(self, size: ModelSize) -> str | None:
        """A sentence, unless its server can load LoRA adapters on this model."""

    def prepare_spec(self) -> PrepareSpec: ...

    def serving_spec(self, workload: Workload) -> ServingSpec: ...
