"""The pod that serves a model, in either mode."""

import math
from pathlib import PurePosixPath

from paddock.engines.spec import PADDOCK_USER
from paddock.errors import PermanentError
from paddock.platforms.kubernetes.cluster import Json
from paddock.platforms.kubernetes.containers import (
    ISOLATED,
    RESULT_OPTION,
    UNDISTURBED,
    WITHOUT_ROLE,
    confined,
    from_secret,
    gpu_toleration,
    granted_variables,
    literal,
    require_s3,
    variables,
)
from paddock.platforms.kubernetes.labels import MODEL, labels
from paddock.platforms.service import Service
from paddock.settings import Settings
from paddock.store.cache import entry_path

# KServe requires the first name. The other mode has it too, so that one patch suits both.
SERVER, FETCHER = "kserve-container", "fetch"
ADAPTER_LOADER = "adapters"
PORT = 8080
# The chart makes these.
MODELS_ACCOUNT = MODELS_SECRET = "paddock-models"
CACHE_FOLDER = "/mnt/cache"

_MODEL_FOLDER = "/mnt/models"
_ADAPTER_FOLDER, _LIST_FOLDER = "/mnt/adapters", "/mnt/adapter-list"
_HOME_FOLDER = "/mnt/home"
_PROBE_SECONDS = 1
# A pod that is evicted goes on answering until every caller has dropped its address.
_LEAVING_SECONDS, _GRACE_SECONDS = 8, 40
# For the server's log and its compiled kernels.
_SPARE_DISK = 2 * 2**30


def metadata(service: Service, settings: Settings) -> Json:
    keyless = {} if service.spec.streams_weights else {WITHOUT_ROLE: SERVER}
    return {
        "name": service.name,
        "namespace": settings.namespace,
        "labels": labels(service.installation, service.name, service.attempt, MODEL),
        "annotations": {"paddock/submission": service.submission_id, **UNDISTURBED, **keyless},
    }


def adapter_list_name(service_name: str) -> str:
    return f"{service_name}-adapters"


def update_strategy(service: Service) -> Json:
    """An old pod goes before a new one comes, since there may be no spare GPU."""
    if service.replicas == 1:
        # A rolling update that may lose its only pod would count as available with none.
        return {"type": "Recreate"}
    return {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}


def disruption_budget(owner: Json) -> Json:
    """Lets a drain take one replica at a time. It goes with the Deployment or InferenceService."""
    meta = owner["metadata"]
    own = {key: value for key, value in meta["labels"].items() if key.startswith("paddock/")}
    reference = {key: (owner | meta)[key] for key in ("apiVersion", "kind", "name", "uid")}
    return {
        "metadata": {"name": f"{meta['name']}-{meta['uid'][:8]}", "ownerReferences": [reference]},
        "spec": {
            "selector": {"matchLabels": own},
            "maxUnavailable": 1,
            "unhealthyPodEvictionPolicy": "AlwaysAllow",
        },
    }


def _startup_probe(check: Json, settings: Settings) -> Json:
    failures = math.ceil(settings.ready_timeout / _PROBE_SECONDS)
    return check | {"periodSeconds": _PROBE_SECONDS, "failureThreshold": failures}


def _server(service: Service, settings: Settings) -> Json:
    spec, share = service.spec, max(service.gpus, 1)
    # Without the slash, the prefix `m-v1` would also match `m-v10`.
    model = service.artifact_uri.rstrip("/") + "/" if spec.streams_weights else _MODEL_FOLDER
    devices = {settings.gpu_resource: str(service.gpus)} if service.gpus else {}
    is_on_node = not (spec.streams_weights or settings.model_cache_claim)
    disk = math.ceil((_SPARE_DISK + is_on_node * service.artifact_bytes) / 2**30)
    # In GiB: a process in front, one for each GPU, and any weights that pass through the host.
    weights = (
        8 * share if spec.streams_weights else 0 if service.gpus else service.artifact_bytes / 2**30
    )
    memory = math.ceil(3 + 4 * share + weights)
    requests = {"cpu": str(2 * share), "memory": f"{memory}Gi"}
    health = {"httpGet": {"path": spec.health_path, "port": PORT}, "timeoutSeconds": 5}
    environment = {"HF_HUB_OFFLINE": "1"} | spec.environment
    return {
        "name": SERVER,
        "image": spec.image,
        "command": literal(spec.command),
        "args": literal(spec.fill(model=model, host="0.0.0.0", port=PORT)),
        "env": variables(environment) + granted_variables({*spec.secrets} - environment.keys()),
        # A server that reads a stranger's files gets the store's keys only if it has to.
        **({"envFrom": from_secret(MODELS_SECRET)} if spec.streams_weights else {}),
        "ports": [{"containerPort": PORT, "protocol": "TCP"}],
        # KServe fills what is left out with 1 CPU and 2Gi.
        "resources": {
            "requests": {**requests, "ephemeral-storage": f"{disk}Gi", **devices},
            "limits": {
                "cpu": str(8 * share),
                "memory": f"{max(32 * share, 2 * memory)}Gi",
                **devices,
            },
        },
        "startupProbe": _startup_probe(health, settings),
        "readinessProbe": health | {"periodSeconds": _PROBE_SECONDS, "failureThreshold": 10},
        "livenessProbe": health | {"periodSeconds": 10, "failureThreshold": 6},
        "securityContext": confined(spec.user),
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": [{"name": "shm", "mountPath": "/dev/shm"}],
    }


def fetcher(arguments: list[str], folder: str, settings: Settings) -> Json:
    """A `paddock` command that has the volume of weights at `folder`."""
    return {
        "name": FETCHER,
        "image": settings.fetch_image,
        "command": ["paddock"],
        "args": literal([*arguments, RESULT_OPTION]),
        "envFrom": from_secret(MODELS_SECRET),
        # It needs a quarter of the limit. The rest is for pages on their way to the disk.
        "resources": {"requests": {"cpu": "100m", "memory": "512Mi"}, "limits": {"memory": "2Gi"}},
        "securityContext": confined(),
        "volumeMounts": [{"name": "weights", "mountPath": folder}],
    }


def cache_volume(claim: str) -> Json:
    """What a pod's spec needs to write to the model cache."""
    return {
        "securityContext": {"fsGroup": PADDOCK_USER, "fsGroupChangePolicy": "OnRootMismatch"},
        "volumes": [{"name": "weights", "persistentVolumeClaim": {"claimName": claim}}],
    }


def _capacity(settings: Settings) -> list[str]:
    return [f"--capacity={settings.model_cache_size:d}"] if settings.model_cache_size else []


def _weights(uri: str, settings: Settings) -> tuple[Json, Json]:
    """What brings the weights, as a part of the pod's spec, and how the server mounts them."""
    mount = {"name": "weights", "mountPath": _MODEL_FOLDER}
    if not settings.model_cache_claim:
        fetch = fetcher(["fetch", uri, _MODEL_FOLDER], _MODEL_FOLDER, settings)
        return {"initContainers": [fetch], "volumes": [{"name": "weights", "emptyDir": {}}]}, mount
    arguments = ["cache", "hold", uri, CACHE_FOLDER, "--ready-file=/tmp/fetched"]
    # A sidecar: it runs for as long as the server, and its lock keeps the weights in the cache.
    holder = fetcher([*arguments, *_capacity(settings)], CACHE_FOLDER, settings) | {
        "restartPolicy": "Always",
        "startupProbe": _startup_probe(
            {"exec": {"command": ["test", "-e", "/tmp/fetched"]}}, settings
        ),
    }
    spec = {"initContainers": [holder], **cache_volume(settings.model_cache_claim)}
    return spec, mount | {"subPath": entry_path(uri), "readOnly": True}


def _add_adapter_loader(pod: Json, service: Service, settings: Settings) -> None:
    """A sidecar. The pod is not Ready until it has loaded each listed adapter, or failed to."""
    arguments = ["cache", "adapters", _LIST_FOLDER, _ADAPTER_FOLDER, "--ready-file=/tmp/loaded"]
    arguments.append(f"--endpoint=http://127.0.0.1:{PORT}")
    shared = {"name": "adapters", "mountPath": _ADAPTER_FOLDER}
    has_cache = settings.model_cache_claim and not service.spec.streams_weights
    if has_cache:
        arguments += [f"--root={CACHE_FOLDER}", *_capacity(settings)]
    loader = fetcher(arguments, CACHE_FOLDER, settings)
    loader |= {
        "name": ADAPTER_LOADER,
        "restartPolicy": "Always",
        "readinessProbe": {
            "exec": {"command": ["test", "-e", "/tmp/loaded"]},
            "periodSeconds": _PROBE_SECONDS,
            "timeoutSeconds": 5,
        },
        "volumeMounts": [
            *(loader["volumeMounts"] if has_cache else ()),
            {"name": "adapter-list", "mountPath": _LIST_FOLDER},
            shared,
        ],
    }
    pod.setdefault("initContainers", []).append(loader)
    pod["containers"][0]["volumeMounts"].append(shared | {"readOnly": True})
    listing = {"name": adapter_list_name(service.name), "optional": True}
    pod["volumes"].append({"name": "adapter-list", "configMap": listing})
    pod["volumes"].append({"name": "adapters", "emptyDir": {}})


def _keep_compiled_kernels(server: Json, uri: str) -> None:
    """Give it a home beside its weights in the model cache, where compilers keep their work."""
    folder = str(PurePosixPath(entry_path(uri)).with_name(".home"))
    server["volumeMounts"].append({"name": "weights", "mountPath": _HOME_FOLDER, "subPath": folder})
    server["env"] += variables({"HOME": _HOME_FOLDER, "USER": "paddock"})
    # As Paddock's user, so that the cache's cleaner can delete what it writes.
    server["securityContext"] = confined(PADDOCK_USER)


def pod_spec(service: Service, settings: Settings) -> Json:
    if service.artifact_uri:
        require_s3(service.artifact_uri)
    if not service.spec.image:
        raise PermanentError(
            f"The engine of {service.submission_id} has no image for Kubernetes.",
            "Set PADDOCK_LLAMACPP_IMAGE for llamacpp, or `serve.image` in PADDOCK_ENGINES_FILE.",
        )
    server = _server(service, settings)
    weights: Json = {"volumes": []}
    if service.artifact_uri and not service.spec.streams_weights:
        weights, mount = _weights(service.artifact_uri, settings)
        server["volumeMounts"].append(mount)
        if settings.model_cache_claim and service.spec.compiles:
            _keep_compiled_kernels(server, service.artifact_uri)
    if service.replicas > 1:
        server["lifecycle"] = {"preStop": {"exec": {"command": ["sleep", str(_LEAVING_SECONDS)]}}}
        weights["terminationGracePeriodSeconds"] = _GRACE_SECONDS
    shared_memory = {"medium": "Memory", "sizeLimit": f"{2 * max(service.gpus, 1)}Gi"}
    pod = {
        "serviceAccountName": MODELS_ACCOUNT,
        **ISOLATED,
        "tolerations": [gpu_toleration(settings)],
        **weights,
        "containers": [server],
        "volumes": [{"name": "shm", "emptyDir": shared_memory}, *weights["volumes"]],
    }
    if service.spec.max_adapter_rank:
        _add_adapter_loader(pod, service, settings)
    return pod
