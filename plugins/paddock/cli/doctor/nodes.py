"""Checks of whether Paddock's pods can run on the cluster's nodes."""

from paddock.cli.doctor.findings import CautionError
from paddock.engines.registry import get_engine
from paddock.errors import PaddockError
from paddock.installation import Installation
from paddock.platforms.kubernetes.cluster import CLAIMS, Json, MissingRightError
from paddock.platforms.kubernetes.containers import gpu_toleration
from paddock.platforms.kubernetes.patches import merge, pod_part, read_patch
from paddock.platforms.kubernetes.prepare_pod import Upload, prepare_pod
from paddock.settings import Settings

# NVIDIA's GPU feature discovery writes it, in MiB.
_MEMORY_LABEL = "nvidia.com/gpu.memory"


def sample_prepare_pod(settings: Settings) -> Json:
    spec = get_engine(settings.default_engine, settings).prepare_spec()
    upload = Upload("paddock-doctor", "doctor", 1, spec, [], quantizes=True)
    return prepare_pod(upload, settings, read_patch(settings.prepare_patch))


def _model_placement(settings: Settings) -> Json:
    own = {"tolerations": [gpu_toleration(settings)]}
    return dict(merge(own, pod_part(read_patch(settings.service_patch))))


def _tolerates(toleration: Json, taint: Json) -> bool:
    if toleration.get("operator") == "Exists":
        matches = toleration.get("key") in (None, "", taint["key"])
    else:
        matches = all(toleration.get(part, "") == taint.get(part, "") for part in ("key", "value"))
    return matches and toleration.get("effect") in (None, "", taint["effect"])


def _obstacle(node: Json, pod_spec: Json) -> str | None:
    for taint in node["spec"].get("taints", ()):
        is_tolerated = any(_tolerates(each, taint) for each in pod_spec.get("tolerations", ()))
        if taint["effect"] != "PreferNoSchedule" and not is_tolerated:
            return f"has the taint {taint['key']}"
    for label, value in pod_spec.get("nodeSelector", {}).items():
        if node["metadata"].get("labels", {}).get(label) != value:
            return f"lacks the label {label}={value}"
    return None


def _count(node: Json, settings: Settings) -> int:
    number = str(node["status"].get("allocatable", {}).get(settings.gpu_resource, ""))
    return int(number) if number.isdecimal() else 0


def _gpu_nodes(installation: Installation) -> list[Json]:
    try:
        nodes = installation.cluster.items("/api/v1/nodes")
    except PaddockError as error:
        raise CautionError(f"GPUs cannot be counted. {error.message}", error.hint) from None
    nodes = [node for node in nodes if not node["spec"].get("unschedulable")]
    return [node for node in nodes if _count(node, installation.settings)]


def _usable(nodes: list[Json], pod_spec: Json, pod: str, setting: str) -> list[Json]:
    if usable := [node for node in nodes if not _obstacle(node, pod_spec)]:
        return usable
    cause = f"{nodes[0]['metadata']['name']} {_obstacle(nodes[0], pod_spec)}"
    raise CautionError(
        f"No GPU node would take {pod}: {cause}.",
        f"Change its tolerations or its node selector with {setting}.",
    )


def check_gpus(installation: Installation) -> str:
    settings = installation.settings
    if not (nodes := _gpu_nodes(installation)):
        raise CautionError(
            f"No node offers {settings.gpu_resource}.",
            "Add a GPU node and its device plugin, unless an autoscaler adds them on demand.",
        )
    if settings.prepare_gpus:
        pod_spec = sample_prepare_pod(settings)["spec"]
        _usable(nodes, pod_spec, "a prepare pod", "the PADDOCK_PREPARE_* settings")
    nodes = _usable(nodes, _model_placement(settings), "a model's pod", "PADDOCK_SERVICE_PATCH")
    labels = [node["metadata"].get("labels", {}).get(_MEMORY_LABEL, "") for node in nodes]
    smallest = min((int(text) / 1024 for text in labels if text.isdecimal()), default=None)
    # Cards report a little less than their nominal size.
    if smallest and smallest < 0.9 * settings.gpu_memory:
        raise CautionError(
            f"Some GPUs have {smallest:.0f} GiB, and models are sized for {settings.gpu_memory:g}.",
            "Lower PADDOCK_GPU_MEMORY, or select larger nodes with PADDOCK_SERVICE_PATCH.",
        )
    counts = [_count(node, settings) for node in nodes]
    return f"Nodes offer {sum(counts)} in all, and at most {max(counts)} to one model."


def check_cache(installation: Installation) -> str:
    name = str(installation.settings.model_cache_claim)
    try:
        claim = installation.cluster.get(CLAIMS, name)
    except MissingRightError as error:
        raise CautionError(error.message, error.hint) from None
    if claim is None:
        raise PaddockError(
            f"There is no volume claim {name}.", "Make it, or unset PADDOCK_MODEL_CACHE_CLAIM."
        )
    if "ReadWriteMany" not in claim["spec"]["accessModes"]:
        placement = _model_placement(installation.settings)
        nodes = [node for node in _gpu_nodes(installation) if not _obstacle(node, placement)]
        if len(nodes) > 1:
            raise CautionError(
                f"One node at a time can mount {name}, and models may run on {len(nodes)}.",
                "Use a ReadWriteMany claim, or no model cache.",
            )
    return f"The claim {name} is {claim['status'].get('phase', 'Pending').lower()}."
