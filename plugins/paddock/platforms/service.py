"""What a platform is, and what it says about a service."""

from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from pydantic import BaseModel

from paddock.engines.spec import ServingSpec
from paddock.errors import PermanentError


class Service(BaseModel, frozen=True):
    name: str
    submission_id: str
    installation: str
    # Tells a redeploy's service from the one before it, which has the same name.
    attempt: int
    # Empty for a reward model, whose server downloads it.
    artifact_uri: str
    # Of each replica.
    gpus: int
    spec: ServingSpec
    # In the ledger's definition, how many it has when it is awake and the load is light.
    replicas: int = 1
    artifact_bytes: int = 0
    # On Kubernetes. The default is what services were before there was a choice.
    serving: Literal["kserve", "deployment"] = "kserve"
    # Equal for services of the same images, flags and patch. Empty where that is not known.
    fingerprint: str = ""

    def require_adapters(self) -> None:
        if not self.spec.max_adapter_rank:
            raise PermanentError(f"{self.name} was started without room for adapters.")


@dataclass(frozen=True)
class Observation:
    state: Literal["absent", "starting", "ready", "failed"]
    endpoint: str | None = None
    # What it is waiting for, or why it failed. A ready one may be short of a replica.
    detail: str = ""
    hint: str | None = None
    last_lines: list[str] = field(default_factory=list)
    # It is starting again after a crash.
    is_restarting: bool = False
    # It waits for room on the cluster, and holds no GPU meanwhile.
    lacks_a_node: bool = False
    # Of the replicas that answer, the oldest first, if there are several.
    addresses: list[str] = field(default_factory=list)

    @property
    def has_gone_down(self) -> bool:
        return self.is_restarting or self.state in ("absent", "failed")


@dataclass(frozen=True)
class Listed:
    name: str
    installation: str
    attempt: int


class Platform(Protocol):
    def render(self, service: Service) -> dict[str, Any]:
        """What `apply` would make, as data."""

    def apply(self, service: Service) -> None:
        """Give the service its number of replicas, and leave those that run already as they are.

        It returns once any surplus ones, the newest, have ended.
        """

    def observe(self, service: Service) -> Observation: ...

    def delete(self, name: str, installation: str, attempt: int) -> None:
        """Return once it is gone, with its adapters.

        Another installation's service, or a later attempt's, stays.
        """

    def stop(self, service: Service) -> None:
        """End its server and keep its adapters, so that the next `apply` is a restart."""

    def add_adapter(self, service: Service, name: str, uri: str) -> None:
        """Have it answer as the model `name` with this stored adapter, also after restarts.

        It need not be ready yet. Before its first `apply`, this does nothing.
        """

    def remove_adapter(self, service: Service, name: str) -> None: ...

    def observe_adapter(self, service: Service, name: str) -> Observation:
        """`absent` until it is added. While the service is not ready, it is as the service is."""

    def list(self) -> list[Listed]:
        """Every service that some Paddock has made here."""

    def cancel_prepare(self, name: str, installation: str, attempt: int) -> None:
        """Return once no prepare job of that submission, up to that attempt, can write."""

    def evict(self, artifact_uri: str) -> None:
        """Remove any copy of the artifact that the platform keeps."""
