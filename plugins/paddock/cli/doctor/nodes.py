"""Checks of whether Paddock's pods can run on the cluster's nodes."""

from paddock.cli.doctor.findings import CautionError
from paddock.cli.doctor.services import sample_service
from paddock.engines.registry import get_engine
from paddock.errors import PaddockError
from paddock.installation import Installation
from paddock.lifecycle.submit.templating import require_room
from paddock.platforms.kubernetes.cluster import CLAIMS, Json, MissingRightError
from paddock.platforms.kubernetes.nodes import Nodes, obstacle
from paddock.platforms.kubernetes.patches import read_patch
from paddock.platforms.kubernetes.prepare_pod import Upload, prepare_pod
from paddock.settings import Settings


def sample_prepare_pod(settings: Settings) -> Json:
    spec = get_engine(settings.default_engine, settings).prepare_spec()
    upload = Upload("paddock-doctor", "doctor", 1, spec, [], wants_gpu=True)
    return prepare_pod(upload, settings, read_patch(settings.prepare_patch))


def _nodes(installation: Installation) -> Nodes:
    try:
        return Nodes(installation.cluster.nodes(), installation.settings)
    except PaddockError as error:
        raise CautionError(f"GPUs cannot be counted. {error.message}", error.hint) from None


def _usable(nodes: Nodes, pod_spec: Json, pod: str, setting: str) -> list[Json]:
    if usable := nodes.open_to(pod_spec, needs_gpu=True):
        return usable
    first = next(filter(nodes.gpu_count, nodes.items))
    raise CautionError(
        f"No GPU node would take {pod}: {first['metadata']['name']} {obstacle(first, pod_spec)}.",
        f"Change its tolerations or its node selector with {setting}.",
    )


def check_gpus(installation: Installation) -> str:
    settings, nodes = installation.settings, _nodes(installation)
    if not any(map(nodes.gpu_count, nodes.items)):
        raise CautionError(
            f"No node offers {settings.gpu_resource}.",
            "Add a GPU node and its device plugin, unless an autoscaler adds them on demand.",
        )
    if settings.prepare_gpus:
        pod_spec = sample_prepare_pod(settings)["spec"]
        _usable(nodes, pod_spec, "a prepare pod", "the PADDOCK_PREPARE_* settings")
        nodes.require_room(pod_spec, "A prepare pod", "PADDOCK_PREPARE_PATCH")
    usable = _usable(nodes, nodes.model_placement, "a model's pod", "PADDOCK_SERVICE_PATCH")
    require_room(nodes, sample_service(settings, "s3://any/artifact"))
    counts, memory = list(map(nodes.gpu_count, usable)), nodes.sizing_settings().gpu_memory
    return (
        f"Nodes offer {sum(counts)} in all, and at most {max(counts)} to one model. "
        f"Models are sized for {memory:.3g} GiB on each."
    )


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
        nodes = _nodes(installation)
        if (count := len(nodes.open_to(nodes.model_placement, needs_gpu=True))) > 1:
            raise CautionError(
                f"One node at a time can mount {name}, and models may run on {count}.",
                "Use a ReadWriteMany claim, or no model cache.",
            )
    return f"The claim {name} is {claim['status'].get('phase', 'Pending').lower()}."
