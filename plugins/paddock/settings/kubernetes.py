import json
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ByteSize, Field
from pydantic_settings import NoDecode

from paddock.settings.core import AbsolutePath, CoreSettings

_NAME = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"
_QUANTITY = r"^\d+(\.\d+)?(m|[kMGT]|[KMGT]i)?$"


def _from_json(value: object) -> object:
    return json.loads(value) if isinstance(value, str) else value


def _from_pairs(value: object) -> object:
    if not isinstance(value, str) or value.lstrip().startswith("{"):
        return _from_json(value)
    pairs = [item.partition("=") for item in value.split(",") if item.strip()]
    if not all(sign for _, sign, _ in pairs):
        raise ValueError("write it as label=value,label=value")
    return {label.strip(): text.strip() for label, _, text in pairs}


class KubernetesSettings(CoreSettings):
    """Kubernetes"""

    namespace: str = Field(
        "paddock", pattern=_NAME, description="Where pods and services are made."
    )
    serving: Literal["kserve", "deployment"] = Field(
        "deployment",
        description="What runs a model's pods: a plain `deployment`, or a `kserve` "
        "InferenceService. Running models keep the kind that they have.",
    )
    gpu_resource: str = Field("nvidia.com/gpu", description="What nodes call a GPU.")
    node_check: bool = Field(
        True, description="Size pods for the nodes that exist, and refuse what fits on none."
    )
    replicas: int = Field(1, gt=0, description="Replicas of a service that is awake.")
    service_patch: AbsolutePath | None = Field(
        None, description="A YAML or JSON file that is laid over every service."
    )
    model_cache_claim: str | None = Field(
        None,
        description="A volume claim in which services keep the weights that they fetch. "
        "Unset, each pod fetches its own copy.",
    )
    model_cache_size: ByteSize | None = Field(
        None,
        description="How much of that volume to fill, such as `500GiB`. Unset, it is all of it.",
    )
    fetch_image: str = Field(
        "paddock-gateway:0.3.0",
        description="Any of Paddock's images, which fetches the weights into a model's pod. "
        "The gateway's is the smallest.",
    )
    prepare_image: str = Field(
        "paddock-prepare:0.3.0",
        description="The image built from `containers/prepare.Dockerfile`. "
        "It runs prepare pods and the `transformers` engine.",
    )
    prepare_gpus: int = Field(
        1,
        ge=0,
        description="GPUs of a prepare pod that calibrates, or runs a custom engine's command.",
    )
    prepare_cpu: str = Field("2", pattern=_QUANTITY, description="A prepare pod's CPU request.")
    prepare_memory: str = Field(
        "4Gi",
        pattern=_QUANTITY,
        description="A prepare pod's least memory. One that loads a model gets what that takes.",
    )
    prepare_node_selector: Annotated[dict[str, str], NoDecode, BeforeValidator(_from_pairs)] = (
        Field({}, description="The labels of a prepare pod's node, as `label=value,label=value`.")
    )
    prepare_tolerations: Annotated[
        list[dict[str, Any]] | None, NoDecode, BeforeValidator(_from_json)
    ] = Field(
        None,
        description="A prepare pod's tolerations, as a JSON list. "
        "Unset, it tolerates the taint that is named after the GPU resource.",
    )
    prepare_service_account: str = Field(
        "paddock-prepare", description="A prepare pod's service account."
    )
    prepare_timeout: int = Field(
        14400, gt=0, description="Seconds that a prepare pod may run, once it has a node."
    )
    prepare_schedule_timeout: int = Field(
        1800, gt=0, description="Seconds that a prepare pod may wait for a node."
    )
    prepare_patch: AbsolutePath | None = Field(
        None, description="A YAML or JSON file that is laid over every prepare pod."
    )
