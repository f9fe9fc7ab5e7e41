"""The parts that all of Paddock's pods are made of."""

from collections.abc import Iterable

from paddock.errors import PermanentError
from paddock.platforms.kubernetes.cluster import Json
from paddock.settings import Settings

# Where a `paddock` command leaves its error, which the kubelet copies into the pod's status.
RESULT_OPTION = "--result-file=/dev/termination-log"
# Paddock's pods never talk to Kubernetes. And a Service named `vllm` would set VLLM_PORT to a URL.
ISOLATED = {"automountServiceAccountToken": False, "enableServiceLinks": False}
# An autoscaler that packs nodes would throw away minutes of work. An idle model leaves by sleeping.
UNDISTURBED = {
    "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
    "karpenter.sh/do-not-disrupt": "true",
}
# The chart makes it.
PREPARE_SECRET = "paddock-prepare"
# EKS gives a service account's role to every container that this annotation does not name.
WITHOUT_ROLE = "eks.amazonaws.com/skip-containers"


def require_s3(uri: str) -> None:
    if not uri.startswith("s3://"):
        raise PermanentError(
            f"Pods cannot reach {uri}, which is a folder.",
            "Set PADDOCK_STORE, and any custom engine's `store`, to s3://bucket/prefix.",
        )


def literal(texts: Iterable[str]) -> list[str]:
    """The kubelet would replace `$(NAME)` with a variable, which may be a secret."""
    return [text.replace("$", "$$") for text in texts]


def variables(values: dict[str, str]) -> list[Json]:
    pairs = zip(values, literal(values.values()), strict=True)
    return [{"name": name, "value": value} for name, value in pairs]


def from_secret(name: str) -> list[Json]:
    """Optional, because a service account can carry a cloud identity instead."""
    return [{"secretRef": {"name": name, "optional": True}}]


def granted_variables(names: Iterable[str]) -> list[Json]:
    """These keys of the prepare pods' secret, without the others. It may lack some of them."""
    secret = {"name": PREPARE_SECRET, "optional": True}
    return [
        {"name": name, "valueFrom": {"secretKeyRef": secret | {"key": name}}}
        for name in sorted(names)
    ]


def confined(user: int | None = None) -> Json:
    return {
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
        **({"runAsUser": user, "runAsGroup": 0, "runAsNonRoot": True} if user else {}),
    }


def gpu_toleration(settings: Settings) -> Json:
    """GPU nodes are commonly tainted with the name of their resource."""
    return {"key": settings.gpu_resource, "operator": "Exists", "effect": "NoSchedule"}
