"""The InferenceService and the prepare pod, as data."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from paddock.engines.spec import PADDOCK_USER, PrepareSpec
from paddock.errors import PermanentError
from paddock.platforms.kubernetes.cluster import Json
from paddock.platforms.kubernetes.labels import MODEL, PREPARE, labels
from paddock.platforms.kubernetes.patches import lay_over
from paddock.platforms.service import Service
from paddock.settings import Settings
from paddock.weights.convert.engine_command import EngineCommand
from paddock.weights.plan import WeightsPlan

# KServe's own names for the server's container and for where it downloads to.
SERVER, MODEL_FOLDER, PORT = "kserve-container", "/mnt/models", 8080
# KubernetesPodOperator's name for a pod's main container.
UPLOADER = "base"
# They run before it, for a custom engine that makes its own weights.
FETCHER, CONVERTER = "fetch", "prepare"
RESULT_FILE = "/dev/termination-log"
# containers/kubernetes/ and the production guide make these.
MODELS_ACCOUNT = MODELS_SECRET = "paddock-models"
PREPARE_SECRET = "paddock-prepare"
# KServe names a host `<service>-predictor-<namespace>`, and a DNS label has 63 characters.
MAX_NAME_AND_NAMESPACE = 63 - len("-predictor-")

_PROBE_SECONDS = 2
# Knative's default ceiling on a revision's timeout.
_MAX_REQUEST_SECONDS = 600
_SCRATCH = "/scratch"
_FETCHED, _MADE = f"{_SCRATCH}/model", "/made"


def check_place(service_name: str, store_uri: str, settings: Settings) -> None:
    if not store_uri.startswith("s3://"):
        raise PermanentError(
            f"Pods cannot reach {store_uri}, which is a folder.",
            "Set PADDOCK_STORE, and any custom engine's `store`, to s3://bucket/prefix.",
        )
    if (room := MAX_NAME_AND_NAMESPACE - len(service_name)) < len(settings.namespace):
        raise PermanentError(
            f"The host name {service_name}-predictor-{settings.namespace} passes 63 characters.",
            f"Set PADDOCK_NAMESPACE to a name of at most {room} characters.",
        )


def _literal(texts: Iterable[str]) -> list[str]:
    """The kubelet would replace `$(NAME)` with a variable, which may be a secret."""
    return [text.replace("$", "$$") for text in texts]


def _variables(values: dict[str, str]) -> list[Json]:
    pairs = zip(values, _literal(values.values()), strict=True)
    return [{"name": name, "value": value} for name, value in pairs]


def _from_secret(name: str) -> list[Json]:
    """Optional, because a service account can carry a cloud identity instead."""
    return [{"secretRef": {"name": name, "optional": True}}]


def _confined(user: int | None = None) -> Json:
    return {
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
        **({"runAsUser": user, "runAsGroup": 0, "runAsNonRoot": True} if user else {}),
    }


def _server(service: Service, settings: Settings) -> Json:
    spec, gpus = service.spec, service.gpus
    # Without the slash, the prefix `m-v1` would also match `m-v10`.
    uri = service.artifact_uri.rstrip("/") + "/"
    model = uri if spec.streams_weights else MODEL_FOLDER
    download = {} if spec.streams_weights else {"STORAGE_URI": uri}
    share = max(gpus, 1)
    devices = {settings.gpu_resource: str(gpus)} if gpus else {}

    def probe(period: int, failures: int) -> Json:
        return {
            "httpGet": {"path": spec.health_path, "port": PORT},
            "periodSeconds": period,
            "timeoutSeconds": 5,
            "failureThreshold": failures,
        }

    return {
        "name": SERVER,
        "image": spec.image,
        "command": _literal(spec.command),
        "args": _literal(spec.fill(model=model, host="0.0.0.0", port=PORT)),
        "env": _variables(download | {"HF_HUB_OFFLINE": "1"} | spec.environment),
        # KServe gives the store's credentials only to its download step.
        **({"envFrom": _from_secret(MODELS_SECRET)} if spec.streams_weights else {}),
        "ports": [{"containerPort": PORT, "protocol": "TCP"}],
        # KServe fills what is left out with 1 CPU and 2Gi.
        "resources": {
            "requests": {"cpu": str(2 * share), "memory": f"{12 * share}Gi", **devices},
            "limits": {"cpu": str(8 * share), "memory": f"{32 * share}Gi", **devices},
        },
        "startupProbe": probe(_PROBE_SECONDS, math.ceil(settings.ready_timeout / _PROBE_SECONDS)),
        "readinessProbe": probe(_PROBE_SECONDS, 5),
        "livenessProbe": probe(10, 6),
        "securityContext": _confined(spec.user),
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": [{"name": "shm", "mountPath": "/dev/shm"}],
    }


def inference_service(service: Service, settings: Settings, patch: Json) -> Json:
    """It names no deployment mode, and holds only what both of KServe's modes accept."""
    check_place(service.name, service.artifact_uri, settings)
    if not service.spec.image:
        raise PermanentError(
            f"The engine of {service.submission_id} has no image for Kubernetes.",
            "Set PADDOCK_LLAMACPP_IMAGE for llamacpp, or `serve.image` in PADDOCK_ENGINES_FILE.",
        )
    shared_memory = {"medium": "Memory", "sizeLimit": f"{2 * max(service.gpus, 1)}Gi"}
    manifest = {
        "apiVersion": "serving.kserve.io/v1beta1",
        "kind": "InferenceService",
        "metadata": {
            "name": service.name,
            "namespace": settings.namespace,
            "labels": {
                **labels(service.installation, service.name, service.attempt, MODEL),
                "networking.kserve.io/visibility": "cluster-local",
                "networking.knative.dev/visibility": "cluster-local",
            },
            "annotations": {
                "paddock/submission": service.submission_id,
                "serving.knative.dev/progress-deadline": f"{settings.ready_timeout}s",
            },
        },
        "spec": {
            "predictor": {
                "minReplicas": service.replicas,
                "maxReplicas": service.replicas,
                "timeout": min(math.ceil(settings.request_timeout), _MAX_REQUEST_SECONDS),
                "serviceAccountName": MODELS_ACCOUNT,
                "automountServiceAccountToken": False,
                # A Service named `vllm` would otherwise set VLLM_PORT to a URL.
                "enableServiceLinks": False,
                "containers": [_server(service, settings)],
                "volumes": [{"name": "shm", "emptyDir": shared_memory}],
            }
        },
    }
    return lay_over(manifest, patch)


@dataclass(frozen=True)
class Upload:
    """One attempt's run of `paddock prepare`."""

    service_name: str
    installation: str
    attempt: int
    spec: PrepareSpec
    arguments: list[str]
    quantizes: bool
    plan: WeightsPlan | None = None


def uploader_name(service_name: str) -> str:
    return f"{service_name}-uploader"


def prepare_pod(upload: Upload, settings: Settings, patch: Json) -> Json:
    gpus = settings.prepare_gpus if upload.quantizes else 0
    limits = {"memory": settings.prepare_memory}
    limits |= {settings.gpu_resource: str(gpus)} if gpus else {}
    tolerations = settings.prepare_tolerations
    if tolerations is None:
        tolerations = [{"key": settings.gpu_resource, "operator": "Exists", "effect": "NoSchedule"}]
    # The pod must arrive at the same plan as the task did.
    shared = {
        "PADDOCK_FORCE_LLMCOMPRESSOR": settings.force_llmcompressor,
        "PADDOCK_MIRROR_ORG": settings.mirror_org,
        "PADDOCK_MODELS_DIR": settings.models_dir,
        "PADDOCK_SCRATCH_DIR": _SCRATCH,
    }
    container: Json = {
        "name": UPLOADER,
        "image": upload.spec.image,
        "command": _literal(upload.spec.command),
        "args": _literal([*upload.arguments, f"--result-file={RESULT_FILE}"]),
        "env": _variables({name: str(value) for name, value in shared.items() if value}),
        "envFrom": _from_secret(PREPARE_SECRET),
        "resources": {"requests": {"cpu": settings.prepare_cpu, **limits}, "limits": limits},
        "securityContext": _confined(),
        "volumeMounts": [{"name": "scratch", "mountPath": _SCRATCH}],
    }
    manifest: Json = {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": uploader_name(upload.service_name),
            "namespace": settings.namespace,
            "labels": {
                **labels(upload.installation, upload.service_name, upload.attempt, PREPARE),
                # Knative often comes with Istio, and the pod has no use for its sidecar.
                "sidecar.istio.io/inject": "false",
            },
            "annotations": {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"},
        },
        "spec": {
            "restartPolicy": "Never",
            "activeDeadlineSeconds": settings.prepare_timeout,
            "serviceAccountName": settings.prepare_service_account,
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "nodeSelector": settings.prepare_node_selector,
            "tolerations": tolerations,
            "containers": [container],
            "volumes": [{"name": "scratch", "emptyDir": {}}],
        },
    }
    if upload.spec.step and upload.plan:
        container["args"].append(f"--made={_MADE}")
        container["volumeMounts"].append({"name": "made", "mountPath": _MADE})
        manifest["spec"]["volumes"].append({"name": "made", "emptyDir": {}})
        # What a patch gives the main container, such as a volume or a limit, these need too.
        patched = lay_over(manifest, patch)["spec"]["containers"][0]
        manifest["spec"]["initContainers"] = _own_steps(upload.spec.step, upload.plan, patched)
    return lay_over(manifest, patch)


def _own_steps(step: EngineCommand, plan: WeightsPlan, main: Json) -> list[Json]:
    """Paddock fetches the model, and the engine's image fills the volume that `main` stores."""
    if not step.image:
        raise PermanentError(
            "The engine has no image for its prepare command on Kubernetes.",
            "Give it `prepare.image` in the file that PADDOCK_ENGINES_FILE names.",
        )
    fetch = [plan.source, _FETCHED, f"--revision={plan.commit or 'main'}"]
    fetch += ["--weight-format=safetensors", "--quantization-mode=none"]
    fetcher = {"name": FETCHER, "args": _literal([*fetch, f"--result-file={RESULT_FILE}"])}
    program, *arguments = _literal(step.filled(plan, _FETCHED, _MADE))
    environment = {"HOME": _SCRATCH} | step.environment
    inherited = [each for each in main.get("env", ()) if each["name"] not in environment]
    converter = {
        "name": CONVERTER,
        "image": step.image,
        "command": [program],
        "args": arguments,
        "env": inherited + _variables(environment),
        # As the user of Paddock's image, which has to read whatever the command writes.
        "securityContext": _confined(PADDOCK_USER) | main.get("securityContext", {}),
    }
    return [main | each for each in ([fetcher, converter] if step.needs_model else [converter])]
