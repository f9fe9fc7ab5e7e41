"""The `template` stage: work out the service that a submission starts if it can join none."""

import hashlib
import json
import logging
from typing import Any

from paddock.engines.registry import get_engine
from paddock.engines.sizing import ModelSize, replicas
from paddock.engines.spec import Engine, Workload
from paddock.engines.vllm_limits import check_runs_without_bfloat16
from paddock.installation import Installation
from paddock.ledger.runs import Run
from paddock.ledger.state import Json, Submission
from paddock.platforms.kubernetes.model_pod import pod_spec
from paddock.platforms.kubernetes.nodes import Nodes
from paddock.platforms.kubernetes.patches import merge, pod_part, read_patch
from paddock.platforms.service import Service
from paddock.settings import Settings
from paddock.submission import names
from paddock.submission.request import Request

logger = logging.getLogger(__name__)


def require_room(nodes: Nodes, service: Service) -> None:
    """Refuse a service whose pod no node could ever take."""
    if nodes.items:
        patch = pod_part(read_patch(nodes.settings.service_patch))
        pod = merge(pod_spec(service, nodes.settings), patch)
        nodes.require_room(pod, "The model's pod", "PADDOCK_SERVICE_PATCH")


def _fingerprint(engine: Engine, artifact_uri: str, settings: Settings) -> str:
    """Hash what this release and its settings put into a service, whichever request starts it."""
    sample = Workload("sample", 1024, 1, 1, artifact_uri, adapter_rank=0)
    parts: list[object] = [engine.serving_spec(sample).model_dump(exclude_defaults=True)]
    if settings.platform == "kubernetes":
        parts += [settings.serving, settings.fetch_image, read_patch(settings.service_patch)]
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def describe_service(
    request: Request,
    submission_id: str,
    *,
    installation: str,
    attempt: int,
    artifact_uri: str,
    gpus: int,
    settings: Settings,
    artifact_bytes: int = 0,
    checkpoint: Json | None = None,
) -> Service:
    engine = get_engine(str(request.engine), settings)
    size = ModelSize.of(request, checkpoint or {}, artifact_bytes)
    holders = 1 if request.dedicated else settings.max_submissions_per_service
    adapter_rank = (checkpoint or {}).get("adapter_rank")
    # A whole model's service is made ready for the adapters that may join it.
    if request.adapter_mode == "serve" and holders > 1 and not engine.why_no_adapters(size):
        adapter_rank = adapter_rank or 0
    workload = Workload(
        *(submission_id, size.context_tokens, size.best_of, gpus, artifact_uri, size),
        adapter_rank=adapter_rank,
        max_adapters=holders,
    )
    return Service(
        name=names.service_name(submission_id),
        submission_id=submission_id,
        installation=installation,
        attempt=attempt,
        artifact_uri=artifact_uri,
        gpus=gpus,
        replicas=min(replicas(settings), request.max_replicas or 1000),
        artifact_bytes=artifact_bytes,
        serving=settings.serving,
        spec=engine.serving_spec(workload),
        fingerprint=_fingerprint(engine, artifact_uri, settings),
    )


def fit_service(
    request: Request, checkpoint: Json, uri: str, size: int, nodes: Nodes, **identity: Any
) -> Service:
    """Size it for these nodes. Raises if it could never run on them."""
    settings = nodes.sizing_settings()
    engine = get_engine(str(request.engine), settings)
    gpus = engine.count_gpus(ModelSize.of(request, checkpoint, size), request.gpus)
    if request.engine == "vllm" and not all(each.has_bfloat16 for each in nodes.model_gpus()):
        check_runs_without_bfloat16(checkpoint.get("architecture"))
    service = describe_service(
        request,
        artifact_uri=uri,
        gpus=gpus,
        settings=settings,
        artifact_bytes=size,
        checkpoint=checkpoint,
        **identity,
    )
    require_room(nodes, service)
    return service


def service_for(installation: Installation, submission: Submission, uri: str, size: int) -> Service:
    return fit_service(
        *(submission.request, submission.checkpoint or {}, uri, size, installation.nodes()),
        submission_id=submission.id,
        installation=installation.ledger.installation,
        attempt=submission.attempt,
    )


def template(installation: Installation, run: Run) -> None:
    ledger = installation.ledger
    if not (submission := ledger.runs.check(run)).request.is_hosted:
        return
    artifact = submission.artifact
    assert artifact is not None
    service = service_for(installation, submission, artifact["uri"], artifact["bytes"])
    rendered = json.dumps(installation.platform.render(service))
    logger.info("Unless it can join a service, it starts %s", rendered)
    gpus = service.gpus * service.replicas
    ledger.runs.update(run, planned_service=service.model_dump(mode="json"), gpus=gpus)
