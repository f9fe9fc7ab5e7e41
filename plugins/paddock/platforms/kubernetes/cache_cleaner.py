"""Remove an artifact from the model cache. Only a pod can reach that volume."""

import hashlib
import time

from paddock.errors import PaddockError
from paddock.platforms.kubernetes import diagnosis, labels, model_pod
from paddock.platforms.kubernetes.cluster import PODS, Cluster, Json
from paddock.platforms.kubernetes.containers import ISOLATED, gpu_toleration
from paddock.settings import Settings

_SECONDS = 300


def cleaner_pod(uri: str, claim: str, settings: Settings, model_spec: Json) -> Json:
    """`model_spec` is what the operator's patch says of a model's pod."""
    folder = model_pod.CACHE_FOLDER
    container = model_pod.fetcher(["cache", "evict", uri, folder], folder, settings)
    del container["envFrom"]
    container["resources"]["requests"] = {"cpu": "10m", "memory": "64Mi"}
    # A claim that one node at a time can mount is wherever the models are.
    models = {"labelSelector": {"matchLabels": {labels.ROLE: labels.MODEL}}}
    beside = {"weight": 100, "podAffinityTerm": models | {"topologyKey": "kubernetes.io/hostname"}}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": f"paddock-cleaner-{hashlib.sha256(uri.encode()).hexdigest()[:16]}",
            "labels": {labels.ROLE: labels.CACHE_CLEANER, "sidecar.istio.io/inject": "false"},
        },
        "spec": {
            "restartPolicy": "Never",
            "activeDeadlineSeconds": _SECONDS,
            "serviceAccountName": model_pod.MODELS_ACCOUNT,
            **ISOLATED,
            **model_pod.cache_volume(claim),
            # Whatever lets a model's pod pull its image and write to the volume.
            **{k: v for k in ("imagePullSecrets", "securityContext") if (v := model_spec.get(k))},
            "tolerations": [gpu_toleration(settings), *(model_spec.get("tolerations") or ())],
            "affinity": {
                "podAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [beside]}
            },
            "containers": [container],
        },
    }


def _failure(pod: Json, waited: float) -> str | None:
    if pod["status"].get("phase") == "Failed":
        ended = (
            next(iter(diagnosis.container_statuses(pod)), {}).get("state", {}).get("terminated", {})
        )
        error = diagnosis.reported(ended)
        return error.detail if error else diagnosis.said(pod["status"]) or diagnosis.said(ended)
    stuck = diagnosis.unstarted(pod)
    if waited > _SECONDS or (stuck and stuck.state == "failed"):
        return stuck.detail if stuck else f"its pod has not ended after {_SECONDS} s"
    return None


def run_cleaner(cluster: Cluster, manifest: Json) -> None:
    """The artifact's lease keeps two runs from doing this at once."""
    name, started = manifest["metadata"]["name"], time.monotonic()

    def find() -> list[Json]:
        return list(filter(None, [cluster.get(PODS, name)]))

    # A run that was killed may have left one.
    cluster.remove(PODS, find)
    pod = cluster.create(PODS, manifest)
    try:
        while pod["status"].get("phase") != "Succeeded":
            if cause := _failure(pod, time.monotonic() - started):
                raise PaddockError(
                    f"The model cache cannot be cleaned: {cause.rstrip('.')}.",
                    "The next sweep tries again.",
                )
            time.sleep(0.5)
            pod = cluster.get(PODS, name) or {"status": {"phase": "Failed", "reason": "Deleted"}}
    finally:
        cluster.remove(PODS, find)
