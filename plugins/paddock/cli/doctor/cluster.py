"""Checks of the Kubernetes platform."""

from collections.abc import Iterator

from paddock.cli.doctor.findings import CautionError, Finding, check
from paddock.cli.doctor.services import sample_service
from paddock.engines.registry import get_engine
from paddock.errors import PaddockError
from paddock.lifecycle.installation import Installation
from paddock.platforms.kubernetes import manifests
from paddock.platforms.kubernetes.cluster import PODS, RBAC_HINT, SERVICES, Cluster, Json
from paddock.platforms.kubernetes.patches import read_patch
from paddock.settings import Settings
from paddock.submission.names import MAX_SERVICE_NAME_LENGTH

# By group, resource and subresource. A test holds containers/kubernetes/rbac.yaml to exactly this.
RIGHTS = {
    ("serving.kserve.io", "inferenceservices", ""): ("create", "delete", "get", "list", "patch"),
    ("", "pods", ""): ("create", "delete", "get", "list"),
    ("", "pods", "log"): ("get",),
}
# NVIDIA's GPU feature discovery writes it, in MiB.
_MEMORY_LABEL = "nvidia.com/gpu.memory"


def examine(installation: Installation) -> Iterator[Finding]:
    settings, cluster = installation.settings, installation.cluster
    yield check("namespace", lambda: _namespace(settings))
    yield (reached := check("cluster", lambda: _version(cluster)))
    if reached.status != "ok":
        return
    needed = [check("crd", lambda: _crd(cluster)), check("permissions", lambda: _rights(cluster))]
    yield from needed
    yield check("gpus", lambda: _gpus(cluster, settings))
    if all(finding.status == "ok" for finding in needed):
        yield check("manifests", lambda: _manifests(installation), "Check the Kubernetes settings.")


def _namespace(settings: Settings) -> str:
    name, room = settings.namespace, manifests.MAX_NAME_AND_NAMESPACE - MAX_SERVICE_NAME_LENGTH
    if len(name) > room:
        raise PaddockError(
            f"{name} has {len(name)} characters, so some models' host names would pass 63.",
            f"Set PADDOCK_NAMESPACE to a name of at most {room} characters.",
        )
    return f"{name} is short enough for every model's host name."


def _version(cluster: Cluster) -> str:
    return f"Kubernetes {cluster.call('GET', '/version')['gitVersion']} answers."


def _crd(cluster: Cluster) -> str:
    resources = cluster.call("GET", SERVICES.root)["resources"]
    if all(resource["name"] != SERVICES.plural for resource in resources):
        raise PaddockError("The cluster has no InferenceService CRD.", "Install KServe.")
    return "KServe's InferenceService is installed."


def _rights(cluster: Cluster) -> str:
    def is_allowed(verb: str, group: str, resource: str, subresource: str) -> bool:
        asked = {"verb": verb, "group": group, "resource": resource, "subresource": subresource}
        review = {"spec": {"resourceAttributes": asked | {"namespace": cluster.namespace}}}
        path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
        return bool(cluster.call("POST", path, review)["status"]["allowed"])

    lacking = [
        f"{verb} {'/'.join(filter(None, target[1:]))}"
        for target, verbs in RIGHTS.items()
        for verb in verbs
        if not is_allowed(verb, *target)
    ]
    if lacking:
        raise PaddockError(f"In {cluster.namespace}, it may not {', '.join(lacking)}.", RBAC_HINT)
    return f"It may manage pods and InferenceServices in {cluster.namespace}."


def _gpus(cluster: Cluster, settings: Settings) -> str:
    try:
        nodes = cluster.items("/api/v1/nodes")
    except PaddockError as error:
        raise CautionError(f"GPUs cannot be counted. {error.message}", error.hint) from None

    def count(node: Json) -> int:
        number = str(node["status"].get("allocatable", {}).get(settings.gpu_resource, ""))
        return int(number) if number.isdecimal() else 0

    nodes = [node for node in nodes if count(node) and not node["spec"].get("unschedulable")]
    if not nodes:
        raise CautionError(
            f"No node offers {settings.gpu_resource}.",
            "Add a GPU node and its device plugin, unless an autoscaler adds them on demand.",
        )
    labels = [node["metadata"].get("labels", {}).get(_MEMORY_LABEL, "") for node in nodes]
    smallest = min((int(text) / 1024 for text in labels if text.isdecimal()), default=None)
    # Cards report a little less than their nominal size.
    if smallest and smallest < 0.9 * settings.gpu_memory:
        raise CautionError(
            f"Some GPUs have {smallest:.0f} GiB, and models are sized for {settings.gpu_memory:g}.",
            "Lower PADDOCK_GPU_MEMORY, or select larger nodes with PADDOCK_SERVICE_PATCH.",
        )
    counts = list(map(count, nodes))
    return f"Nodes offer {sum(counts)} in all, and at most {max(counts)} to one model."


def _manifests(installation: Installation) -> str:
    settings, cluster = installation.settings, installation.cluster
    service = sample_service(settings, installation.store_of(None).uri)
    cluster.try_create(SERVICES, installation.platform.render(service))
    spec = get_engine(settings.default_engine, settings).prepare_spec()
    upload = manifests.Upload(service.name, service.installation, 1, spec, [], quantizes=True)
    pod = manifests.prepare_pod(upload, settings, read_patch(settings.prepare_patch))
    cluster.try_create(PODS, pod)
    return "A dry run accepts the prepare pod and the InferenceService."
