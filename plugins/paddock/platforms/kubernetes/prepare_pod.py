"""The pod that prepares weights."""

import math
from dataclasses import dataclass

from paddock.engines.spec import PADDOCK_USER, PrepareSpec
from paddock.errors import PermanentError
from paddock.platforms.kubernetes.cluster import Json
from paddock.platforms.kubernetes.containers import (
    ISOLATED,
    PREPARE_SECRET,
    RESULT_OPTION,
    UNDISTURBED,
    WITHOUT_ROLE,
    confined,
    from_secret,
    gpu_toleration,
    granted_variables,
    literal,
    variables,
)
from paddock.platforms.kubernetes.labels import PREPARE, labels
from paddock.platforms.kubernetes.patches import lay_over
from paddock.settings import Settings
from paddock.weights.convert.engine_command import EngineCommand
from paddock.weights.plan import WeightsPlan

# KubernetesPodOperator's name for a pod's main container.
UPLOADER = "base"
# They run before it, for a custom engine that makes its own weights.
FETCHER, CONVERTER = "fetch", "prepare"

_DISK = "ephemeral-storage"
_SCRATCH = "/scratch"
_FETCHED, _MADE = f"{_SCRATCH}/model", "/made"


@dataclass(frozen=True)
class Upload:
    """One attempt's run of `paddock prepare`."""

    service_name: str
    installation: str
    attempt: int
    spec: PrepareSpec
    arguments: list[str]
    wants_gpu: bool
    plan: WeightsPlan | None = None


def uploader_name(service_name: str) -> str:
    return f"{service_name}-uploader"


def prepare_pod(upload: Upload, settings: Settings, patch: Json) -> Json:
    gpus = settings.prepare_gpus if upload.wants_gpu else 0
    limits = {"memory": _memory(upload.plan, settings, gpus)}
    limits |= {settings.gpu_resource: str(gpus)} if gpus else {}
    tolerations = settings.prepare_tolerations
    if tolerations is None:
        tolerations = [gpu_toleration(settings)]
    # The pod must arrive at the same plan as the task did.
    shared = {
        "PADDOCK_CALIBRATION_FILE": settings.calibration_file,
        "PADDOCK_FORCE_LLMCOMPRESSOR": settings.force_llmcompressor,
        "PADDOCK_MIRROR_ORG": settings.mirror_org,
        "PADDOCK_MODELS_DIR": settings.models_dir,
        "PADDOCK_SCRATCH_DIR": _SCRATCH,
    }
    container: Json = {
        "name": UPLOADER,
        "image": upload.spec.image,
        "command": literal(upload.spec.command),
        "args": literal([*upload.arguments, RESULT_OPTION]),
        "env": variables({name: str(value) for name, value in shared.items() if value}),
        "envFrom": from_secret(PREPARE_SECRET),
        "resources": {"requests": {"cpu": settings.prepare_cpu, **limits}, "limits": limits},
        "securityContext": confined(),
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
                # In a mesh, the pod would have no use for its sidecar.
                "sidecar.istio.io/inject": "false",
            },
            "annotations": dict(UNDISTURBED),
        },
        "spec": {
            "restartPolicy": "Never",
            "activeDeadlineSeconds": settings.prepare_timeout,
            "serviceAccountName": settings.prepare_service_account,
            **ISOLATED,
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
        if not any(name.startswith("AWS_") for name in upload.spec.step.secrets):
            manifest["metadata"]["annotations"][WITHOUT_ROLE] = CONVERTER
        # What a patch gives the main container, such as a volume or a limit, these need too.
        patched = lay_over(manifest, patch)["spec"]["containers"][0]
        manifest["spec"]["initContainers"] = _own_steps(upload.spec.step, upload.plan, patched)
    manifest = lay_over(manifest, patch)
    _request_disk(manifest["spec"], upload.plan.scratch_bytes if upload.plan else 0)
    return manifest


def _memory(plan: WeightsPlan | None, settings: Settings, gpus: int) -> str:
    """The setting, or more for work that holds the whole model."""
    from kubernetes.utils import parse_quantity

    needed = plan.memory_bytes(has_gpu=gpus > 0) if plan else 0
    if needed > parse_quantity(settings.prepare_memory):
        return f"{math.ceil(needed / 2**30)}Gi"
    return settings.prepare_memory


def _request_disk(spec: Json, size: int) -> None:
    """Unless a patch has moved the scratch space off the node's disk, or asks for room itself."""
    scratch: Json = next((each for each in spec["volumes"] if each["name"] == "scratch"), {})
    resources = spec["containers"][0].setdefault("resources", {})
    is_set = any(_DISK in resources.get(kind, ()) for kind in ("requests", "limits"))
    if size and scratch.get("emptyDir") == {} and not is_set:
        resources.setdefault("requests", {})[_DISK] = f"{math.ceil(size / 2**30)}Gi"


def _own_steps(step: EngineCommand, plan: WeightsPlan, main: Json) -> list[Json]:
    """Paddock fetches the model, and the engine's image fills the volume that `main` stores."""
    if not step.image:
        raise PermanentError(
            "The engine has no image for its prepare command on Kubernetes.",
            "Give it `prepare.image` in the file that PADDOCK_ENGINES_FILE names.",
        )
    fetch = [plan.source, _FETCHED, *plan.source_options]
    fetch += ["--weight-format=safetensors", "--quantization-mode=none"]
    fetcher = {"name": FETCHER, "args": literal([*fetch, RESULT_OPTION])}
    program, *arguments = literal(step.filled(plan, _FETCHED, _MADE))
    environment = {"HOME": _SCRATCH} | step.environment
    inherited = [each for each in main.get("env", ()) if each["name"] not in environment]
    own = inherited + variables(environment)
    converter = {
        "name": CONVERTER,
        "image": step.image,
        "command": [program],
        "args": arguments,
        "env": own + granted_variables(step.granted - {each["name"] for each in own}),
        "envFrom": [
            each for each in main.get("envFrom", ()) if [each] != from_secret(PREPARE_SECRET)
        ],
        # As the user of Paddock's image, which has to read whatever the command writes.
        "securityContext": confined(PADDOCK_USER) | main.get("securityContext", {}),
    }
    return [main | each for each in ([fetcher, converter] if step.needs_model else [converter])]
