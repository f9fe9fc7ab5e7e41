"""`PADDOCK_SERVING=kserve`: a service is an InferenceService."""

import math
import re

from paddock.errors import PermanentError
from paddock.platforms.kubernetes import model_pod
from paddock.platforms.kubernetes.cluster import INFERENCE_SERVICES, Cluster, Json
from paddock.platforms.kubernetes.diagnosis import TRANSIENT, Diagnosis, Warnings, condition, said
from paddock.platforms.kubernetes.patches import lay_over
from paddock.platforms.service import Service
from paddock.settings import Settings

# KServe names a host `<service>-predictor-<namespace>`, and a DNS label has 63 characters.
MAX_NAME_AND_NAMESPACE = 63 - len("-predictor-")

_MODE = "serving.kserve.io/deploymentMode"
# Knative's default ceiling on a revision's timeout.
_MAX_REQUEST_SECONDS = 600
_REFUSED = re.compile(
    r"RevisionFailed|FailedCreate|ReconcileFailed.*(denied the request| is invalid)", re.DOTALL
)


def _check(service: Service, settings: Settings) -> None:
    if (room := MAX_NAME_AND_NAMESPACE - len(service.name)) < len(settings.namespace):
        raise PermanentError(
            f"The host name {service.name}-predictor-{settings.namespace} passes 63 characters.",
            f"Set PADDOCK_NAMESPACE to a name of at most {room} characters.",
        )
    if "PYTHONPATH" in service.spec.environment:
        raise PermanentError(
            "The engine sets PYTHONPATH, which KServe refuses in a container.",
            "Set it in the engine's image instead, or use PADDOCK_SERVING=deployment.",
        )


class KServeMode:
    kind = INFERENCE_SERVICES

    def manifest(self, service: Service, settings: Settings, patch: Json) -> Json:
        _check(service, settings)
        meta = model_pod.metadata(service, settings)
        meta["labels"] |= {
            "networking.kserve.io/visibility": "cluster-local",
            "networking.knative.dev/visibility": "cluster-local",
        }
        meta["annotations"] |= {
            # Whatever the cluster's default is: Knative has nothing to scale here, may be absent,
            # and refuses init containers, tolerations and claims until it is told otherwise.
            _MODE: "Standard",
            "serving.knative.dev/progress-deadline": f"{settings.ready_timeout}s",
        }
        predictor = {
            "minReplicas": service.replicas,
            "maxReplicas": service.replicas,
            "timeout": min(math.ceil(settings.request_timeout), _MAX_REQUEST_SECONDS),
            **model_pod.pod_spec(service, settings),
        }
        manifest: Json = {
            "apiVersion": "serving.kserve.io/v1beta1",
            "kind": "InferenceService",
            "metadata": meta,
            "spec": {"predictor": predictor},
        }
        manifest = lay_over(manifest, patch)
        # KServe's webhook refuses a strategy in any other mode.
        if manifest["metadata"].get("annotations", {}).get(_MODE) in ("Standard", "RawDeployment"):
            strategy = model_pod.update_strategy(service)
            manifest["spec"]["predictor"].setdefault("deploymentStrategy", strategy)
        return manifest

    def scaling(self, replicas: int) -> Json | None:
        """In Standard mode, KServe takes a `minReplicas` of 0 for 1."""
        bounds = {"minReplicas": replicas, "maxReplicas": replicas}
        return {"spec": {"predictor": bounds}} if replicas else None

    def expose(self, cluster: Cluster, found: Json) -> None:
        """KServe makes the Service."""

    def withdraw(self, cluster: Cluster, name: str, installation: str, attempt: int) -> None:
        """And removes it."""

    def address(self, cluster: Cluster, found: Json) -> str | None:
        """`status.url` is the ingress's, which a cluster-local service does not have."""
        url = found.get("status", {}).get("address", {}).get("url")
        return str(url).rstrip("/") if url else None

    def is_ready(self, found: Json) -> bool:
        has_address = bool(found.get("status", {}).get("address", {}).get("url"))
        return condition(found, "Ready").get("status") == "True" and has_address

    def diagnose(self, found: Json, warnings: Warnings) -> Diagnosis:
        """`Ready: False` alone means little, and `BlockedByFailedLoad` may be of an earlier pod."""
        status = found.get("status", {})
        model = status.get("modelStatus", {})
        if model.get("transitionStatus") == "InvalidSpec":
            cause = said(model.get("lastFailureInfo") or {})
            return Diagnosis("failed", f"KServe refuses it ({cause})")
        for event in warnings(found):
            if event.get("reason") == "ServerlessModeRejected":
                hint = f"Install Knative, or leave {_MODE} out of PADDOCK_SERVICE_PATCH."
                return Diagnosis("failed", f"KServe refuses it ({said(event)})", hint)
        if not status:
            hint = "Check that its controller runs."
            return Diagnosis("starting", "KServe has not taken it up", hint)
        predictor = condition(found, "PredictorReady")
        # With Knative, the predictor only says that it has no revision, and this says why.
        if (revision := condition(found, "PredictorConfigurationReady")).get("status") == "False":
            predictor = revision
        cause = said(predictor) or said(condition(found, "Ready"))
        is_refused = _REFUSED.match(cause) and predictor.get("status") == "False"
        if is_refused and not TRANSIENT.search(cause):
            return Diagnosis("failed", f"KServe cannot run its pod ({cause})")
        return Diagnosis("starting", f"it has no pod ({cause})" if cause else "it has no pod")
