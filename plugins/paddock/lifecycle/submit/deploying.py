"""The stages from a stored artifact to a service that is ready."""

import contextlib
import json
import logging
import time
from collections.abc import Callable

import httpx

from paddock.engines.registry import get_engine
from paddock.engines.sizing import ModelSize, replicas
from paddock.engines.spec import Workload
from paddock.errors import PaddockError, PermanentError, with_last_lines
from paddock.ledger.runs import OwnershipLostError, Run
from paddock.ledger.state import Json, Submission
from paddock.lifecycle.installation import Installation
from paddock.platforms.service import Observation, Service
from paddock.settings import Settings
from paddock.submission import names
from paddock.submission.request import Request

logger = logging.getLogger(__name__)

_ROUTE_SECONDS = 30


def count_gpus(request: Request, checkpoint: Json, weight_bytes: int, settings: Settings) -> int:
    engine = get_engine(request.engine or settings.default_engine, settings)
    return engine.count_gpus(ModelSize.of(request, checkpoint, weight_bytes), request.gpus)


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
    params = request.generation_params
    size = ModelSize.of(request, checkpoint or {}, artifact_bytes)
    workload = Workload(
        submission_id, params.context_tokens, params.best_of, gpus, artifact_uri, size
    )
    return Service(
        name=names.service_name(submission_id),
        submission_id=submission_id,
        installation=installation,
        attempt=attempt,
        artifact_uri=artifact_uri,
        gpus=gpus,
        replicas=replicas(settings),
        artifact_bytes=artifact_bytes,
        serving=settings.serving,
        spec=get_engine(str(request.engine), settings).serving_spec(workload),
    )


def service_for(installation: Installation, submission: Submission, uri: str, size: int) -> Service:
    request, settings = submission.request, installation.settings
    return describe_service(
        request,
        submission.id,
        installation=installation.ledger.installation,
        attempt=submission.attempt,
        artifact_uri=uri,
        gpus=count_gpus(request, submission.checkpoint or {}, size, settings),
        settings=settings,
        artifact_bytes=size,
        checkpoint=submission.checkpoint,
    )


def template(installation: Installation, run: Run) -> None:
    ledger = installation.ledger
    artifact = (submission := ledger.runs.check(run)).artifact
    assert artifact is not None
    service = service_for(installation, submission, artifact["uri"], artifact["bytes"])
    logger.info("The service is %s", json.dumps(installation.platform.render(service)))
    held = service.gpus * service.replicas
    ledger.runs.update(run, service=service.model_dump(mode="json"), gpus=held)


def claim_gpus(installation: Installation, run: Run) -> bool:
    runs, ceiling = installation.ledger.runs, installation.settings.max_gpus
    if runs.claim_gpus(run, ceiling):
        return True
    # The ceiling was lowered during the wait. Left in the queue, this would block all behind it.
    if ceiling and (gpus := runs.check(run).gpus) > ceiling:
        raise PermanentError(
            f"The model needs {gpus} GPUs, and PADDOCK_MAX_GPUS is {ceiling}.",
            "Raise the setting, then redeploy it.",
        )
    return False


def deploy(installation: Installation, run: Run) -> bool:
    """False if the model has to wait for GPUs."""
    ledger, platform = installation.ledger, installation.platform
    if not claim_gpus(installation, run):
        logger.info("Queued until the model fits under PADDOCK_MAX_GPUS")
        return False
    service = Service.model_validate(ledger.runs.check(run).service)
    platform.apply(service)
    try:
        ledger.runs.check(run)
    except OwnershipLostError:
        # The rollback may have looked for the service before it was there.
        platform.delete(service.name, service.installation, service.attempt)
        raise
    return True


def _failure(summary: str, seen: Observation, hint: str) -> PermanentError:
    return PermanentError(with_last_lines(summary, seen.last_lines), seen.hint or hint)


def is_ready(
    installation: Installation, run: Run, waiting: Callable[[str], object] = lambda reason: None
) -> bool:
    """Raises as soon as it is clear that the service will not get ready."""
    submission = installation.ledger.runs.check(run)
    service = Service.model_validate(submission.service)
    try:
        seen = installation.platform.observe(service)
    except PermanentError:
        raise
    except PaddockError as error:
        # The platform may be restarting, which says nothing about the service.
        seen = Observation("starting", detail=error.message.rstrip("."), hint=error.hint)
    if seen.state == "ready":
        if seen.detail:
            logger.info("For now %s", seen.detail)
        installation.ledger.runs.update(run, endpoint=seen.endpoint)
        return True
    if seen.state == "absent":
        raise PermanentError(f"{service.name} was deleted before it got ready.", "Redeploy it.")
    if seen.state == "failed":
        summary = f"{service.name} will not get ready: {seen.detail}."
        raise _failure(summary, seen, "Fix the cause, then redeploy or resubmit.")
    timeout = installation.settings.ready_timeout
    if time.time() - (submission.stage_started_at or time.time()) > timeout:
        summary = f"{service.name} was not ready after {timeout} s: {seen.detail}."
        raise _failure(summary, seen, "Raise PADDOCK_READY_TIMEOUT if it only needs more time.")
    if installation.ledger.runs.wait_for(run, seen.detail):
        waiting(seen.detail)
    return False


def wait_for_route(installation: Installation, run: Run) -> None:
    """A Service's address may refuse connections for some seconds after its first pod is ready."""
    submission, deadline = installation.ledger.runs.check(run), time.monotonic() + _ROUTE_SECONDS
    url = f"{submission.endpoint}{Service.model_validate(submission.service).spec.health_path}"
    while time.monotonic() < deadline:
        with contextlib.suppress(httpx.TransportError):
            httpx.get(url, timeout=5, trust_env=False, verify=url.startswith("https:"))
            return
        require_alive(installation, run, patience=0.5)


def require_alive(installation: Installation, run: Run, patience: float) -> None:
    """Raises if a service that was ready has gone down, which its platform may be slow to say."""
    service = Service.model_validate(installation.ledger.runs.check(run).service)
    deadline = time.monotonic() + patience
    while not (seen := installation.platform.observe(service)).has_gone_down:
        if time.monotonic() >= deadline:
            return
        time.sleep(0.5)
    summary = f"{service.name} has gone down: {seen.detail or 'it was deleted'}."
    raise _failure(summary, seen, "Fix the cause, then redeploy or resubmit.")


def revive(
    installation: Installation, submission: Submission, patience: float, *, restart: bool = False
) -> Observation:
    """Bring back a deployed model's service, and wait that long to follow it to its address."""
    ledger, platform = installation.ledger, installation.platform
    service = Service.model_validate(submission.service)
    if restart:
        platform.delete(service.name, service.installation, service.attempt)
    seen = platform.observe(service)
    if seen.state in ("absent", "failed"):
        platform.apply(service)
        now = ledger.submissions.get(submission.id)
        if (now.status, now.attempt) != ("deployed", service.attempt):
            platform.delete(service.name, service.installation, service.attempt)
            return Observation("absent")
        seen = platform.observe(service)
    deadline = time.monotonic() + patience
    while seen.state == "starting" and time.monotonic() < deadline:
        time.sleep(0.5)
        seen = platform.observe(service)
    if seen.endpoint and seen.endpoint != submission.endpoint:
        ledger.submissions.service_moved(submission.id, service.attempt, seen.endpoint)
    return seen
