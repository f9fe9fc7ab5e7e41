from typing import Literal

from pydantic import Field

from paddock.settings.core import CommaList, CoreSettings


class ServingSettings(CoreSettings):
    """Serving and the stress check"""

    engine: str | None = Field(
        None,
        description="The engine of a request that names none. "
        "Unset, it is `transformers` on `local` and `vllm` on `kubernetes`.",
    )
    ready_timeout: int = Field(1800, gt=0, description="Seconds that a service has to get ready.")
    request_timeout: float = Field(
        600, gt=0, description="Seconds that an engine has to answer one request."
    )
    max_gpus: int | None = Field(
        None,
        gt=0,
        description="GPUs that all awake services may hold together. Past it, a wake or a new "
        "submission puts the service that has been idle longest to sleep, or waits its turn.",
    )
    max_awake_services: int | None = Field(
        None,
        gt=0,
        description="The same ceiling for replicas with no GPU, and on `local` for all unless "
        "`PADDOCK_MAX_GPUS` is set. Unset, on `local` it is one for each 4 GiB of memory, or 3.",
    )
    idle_minutes: float = Field(
        15, ge=0, description="Minutes from a service's last request until it sleeps. 0 is never."
    )
    wake_timeout_seconds: float = Field(
        600, gt=0, description="How long a request waits for a wake, before a 503."
    )
    requests_per_replica: int = Field(
        16, gt=0, description="Requests in flight for which a service gets one more replica."
    )
    max_submissions_per_service: int = Field(
        8, gt=0, description="How many submissions may share one service. 1 turns sharing off."
    )
    adapter_mode: Literal["merge", "serve"] = Field(
        "serve",
        description="For a LoRA repo whose request does not say. `merge` makes whole weights. "
        "`serve` loads the adapter on a service of its base model.",
    )
    rollback_hours: float = Field(
        24,
        ge=0,
        le=1e5,
        description="Hours that an alias's previous holder stays deployed, for a rollback.",
    )
    max_gpus_per_model: int = Field(8, gt=0, description="The most GPUs that one model may get.")
    gpu_memory: float = Field(
        80,
        gt=0,
        description="GiB of memory on one GPU, which decides how many a model gets. "
        "Where nodes' labels tell of a smaller GPU, that counts.",
    )
    vllm_image: str = Field("vllm/vllm-openai:v0.32.0", description="The `vllm` engine's image.")
    vllm_streaming: bool = Field(
        False,
        description="Have vLLM read the weights straight from S3 with its Run:ai loader, "
        "in place of a download before it starts.",
    )
    reward_models: CommaList = Field(
        [],
        description="Sequence classifiers that a request may name as `reward_model`, "
        "separated by commas. The first is the default.",
    )
    reward_gpus: int = Field(0, ge=0, le=1, description="GPUs of a reward model's service.")
    stress_requests: int = Field(30, gt=0, description="Measured requests in a stress check.")
    stress_concurrency: int = Field(1, gt=0, description="How many of them run at once.")
    stress_max_p95: float | None = Field(
        None, gt=0, description="Seconds that their 95th percentile may reach."
    )

    @property
    def default_engine(self) -> str:
        return self.engine or ("vllm" if self.platform == "kubernetes" else "transformers")

    @property
    def reward_choices(self) -> list[str]:
        return ["default", "logprob", *self.reward_models]
