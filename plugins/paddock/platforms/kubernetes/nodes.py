"""What the cluster's nodes offer, and whether a pod could ever run on one of them."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from paddock.errors import InputError
from paddock.platforms.kubernetes.cluster import Json
from paddock.platforms.kubernetes.containers import gpu_toleration
from paddock.platforms.kubernetes.patches import merge, pod_part, read_patch
from paddock.settings import Settings


class Gpu(NamedTuple):
    gibibytes: float
    has_bfloat16: bool = True


# By its product or its machine type, with the memory that the driver reports. The first match wins.
_GPUS = {
    r"[-_]t4|^t4|^g4dn\.": Gpu(15, has_bfloat16=False),
    r"v100": Gpu(16, has_bfloat16=False),
    r"l40|^g6e\.": Gpu(44.9),
    r"-l4|^l4|a10g|[-_]a10\b|a10_v5|^g[56]\.": Gpu(22.5),
    r"h200|^p5en?\.": Gpu(140),
    r"h100|^p5\.": Gpu(79.6),
    r"80gb|a100_v4|^p4de\.": Gpu(80),
    r"a100|asr_v4|^p4d\.": Gpu(40),
}
_NAMING_LABELS = (
    "nvidia.com/gpu.product",
    "cloud.google.com/gke-accelerator",
    "node.kubernetes.io/instance-type",
)
# Each holds MiB.
_MEMORY_LABELS = ("nvidia.com/gpu.memory", "karpenter.k8s.aws/instance-gpu-memory")
_RESOURCES = {
    "cpu": ("CPUs", 1, "Use larger nodes"),
    "memory": ("GiB of memory", 2**30, "Use larger nodes"),
    "ephemeral-storage": ("GiB of disk", 2**30, "Give the nodes larger disks, or use a volume"),
}


def _quantity(resources: Json, name: str) -> float:
    from kubernetes.utils import parse_quantity

    return float(parse_quantity(resources.get(name, 0)))


def requested(pod_spec: Json, name: str) -> float:
    """As the scheduler counts: sidecars run beside the containers, and other steps before them."""

    def of(container: Json) -> float:
        given = container.get("resources", {})
        return _quantity(given.get("limits", {}) | given.get("requests", {}), name)

    first = pod_spec.get("initContainers", [])
    lasting = [*pod_spec["containers"], *(each for each in first if "restartPolicy" in each)]
    return max([sum(map(of, lasting)), *map(of, first)])


def _tolerates(toleration: Json, taint: Json) -> bool:
    if toleration.get("operator") == "Exists":
        matches = toleration.get("key") in (None, "", taint["key"])
    else:
        matches = all(toleration.get(part, "") == taint.get(part, "") for part in ("key", "value"))
    return matches and toleration.get("effect") in (None, "", taint["effect"])


def obstacle(node: Json, pod_spec: Json) -> str | None:
    """What keeps such a pod off the node, whatever its size."""
    for taint in node["spec"].get("taints", ()):
        is_tolerated = any(_tolerates(each, taint) for each in pod_spec.get("tolerations", ()))
        if taint["effect"] != "PreferNoSchedule" and not is_tolerated:
            return f"has the taint {taint['key']}"
    for label, value in pod_spec.get("nodeSelector", {}).items():
        if node["metadata"].get("labels", {}).get(label) != value:
            return f"lacks the label {label}={value}"
    return None


def _gpu_of(node: Json) -> Gpu | None:
    labels = node["metadata"].get("labels", {})
    names = [labels.get(label, "").lower() for label in _NAMING_LABELS]
    known = next((g for n in names for pattern, g in _GPUS.items() if re.search(pattern, n)), None)
    told = next((labels[k] for k in _MEMORY_LABELS if labels.get(k, "").isdecimal()), None)
    return Gpu(int(told) / 1024, not known or known.has_bfloat16) if told else known


@dataclass(frozen=True)
class Nodes:
    """With none that could take a pod, nothing is refused, since a pool may scale from zero."""

    items: list[Json]
    settings: Settings

    def gpu_count(self, node: Json) -> int:
        return int(_quantity(node["status"].get("allocatable", {}), self.settings.gpu_resource))

    @property
    def model_placement(self) -> Json:
        own = {"tolerations": [gpu_toleration(self.settings)]}
        return dict(merge(own, pod_part(read_patch(self.settings.service_patch))))

    def open_to(self, pod_spec: Json, *, needs_gpu: bool) -> list[Json]:
        nodes = [each for each in self.items if self.gpu_count(each) or not needs_gpu]
        return [each for each in nodes if not obstacle(each, pod_spec)]

    def model_gpus(self) -> list[Gpu]:
        """Of the nodes that models may land on, as far as their labels tell."""
        nodes = self.open_to(self.model_placement, needs_gpu=True) if self.items else []
        return list(filter(None, map(_gpu_of, nodes)))

    def sizing_settings(self) -> Settings:
        """The settings, with the memory of the smallest GPU that a model may land on."""
        sizes, settings = [each.gibibytes for each in self.model_gpus()], self.settings
        sizes += [settings.gpu_memory] * ("gpu_memory" in settings.model_fields_set or not sizes)
        return settings.model_copy(update={"gpu_memory": min(sizes)})

    def require_room(self, pod_spec: Json, pod: str, patch: str) -> None:
        """Refuse a pod that is too large even for an empty node. `patch` is the setting for it."""
        gpu = self.settings.gpu_resource
        nodes = self.open_to(pod_spec, needs_gpu=requested(pod_spec, gpu) > 0)
        # Karpenter makes a node of whatever size a pod needs.
        if not nodes or any(
            "karpenter.sh/nodepool" in n["metadata"].get("labels", ()) for n in nodes
        ):
            return
        resources = {gpu: ("GPUs", 1, "Quantize the model, or use nodes with more GPUs")}
        for name, (unit, size, fix) in (resources | _RESOURCES).items():
            wanted, offers = (
                requested(pod_spec, name),
                [n["status"].get("allocatable", {}) for n in nodes],
            )
            offered = [_quantity(each, name) if name in each else wanted for each in offers]
            if not (nodes := [n for n, most in zip(nodes, offered, strict=True) if most >= wanted]):
                raise InputError(
                    f"{pod} needs {wanted / size:.3g} {unit}, and no node that would take it "
                    f"offers more than {max(offered) / size:.3g}.",
                    f"{fix}. {patch} can change the pod, or select a pool that is at zero now. "
                    "With PADDOCK_NODE_CHECK=false, it waits for a node.",
                )
