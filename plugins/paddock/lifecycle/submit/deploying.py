"""The stages in which a submission joins or starts a service, and waits until that is ready."""

import contextlib
import logging
import time
from collections.abc import Callable

import httpx

from paddock.errors import PaddockError, PermanentError, with_last_lines
from paddock.installation import Installation
from paddock.ledger.pool import Pool
from paddock.ledger.runs import Run
from paddock.ledger.services import Need
from paddock.ledger.state import Submission
from paddock.platforms.service import Observation, Service
from paddock.serving import services
from paddock.settings import Settings

logger = logging.getLogger(__name__)

_ROUTE_SECONDS = 30
_TRY_AGAIN = "Fix the cause, then redeploy or resubmit."


def _need(submission: Submission) -> Need:
    request, planned = submission.request, Service.model_validate(submission.planned_service)
    return Need(
        artifact_uri=planned.artifact_uri,
        engine=str(request.engine),
        context_tokens=request.generation_params.context_tokens,
        gpus=submission.gpus,
        definition=planned.model_dump(mode="json"),
        adapter_rank=(submission.checkpoint or {}).get("adapter_rank") or 0,
        max_adapter_rank=planned.spec.max_adapter_rank,
        insists_on_gpus=request.gpus is not None,
        is_dedicated=request.dedicated,
    )


def claim(installation: Installation, run: Run) -> bool:
    """False while the service that it joins or starts does not fit under the ceiling."""
    ledger, settings = installation.ledger, installation.settings
    need, ceiling = _need(ledger.runs.check(run)), settings.max_gpus
    room = settings.max_submissions_per_service
    if ledger.services.claim(run, need, pool=Pool.of(settings), max_holders=room):
        service = ledger.runs.check(run).service
        return bool(service and service.replicas)
    # The ceiling was lowered during the wait. Left in the queue, this would block all behind it.
    if ceiling and need.gpus > ceiling:
        raise PermanentError(
            f"The model needs {need.gpus} GPUs, and PADDOCK_MAX_GPUS is {ceiling}.",
            "Raise the setting, then redeploy it.",
        )
    return False


def deploy(installation: Installation, run: Run) -> bool:
    """False if the model has to wait for GPUs."""
    runs = installation.ledger.runs
    if not (earlier := runs.check(run)).request.is_hosted:
        return True
    # One that has gone on answering for a blend takes that service into its new trial.
    if not (earlier.blends and earlier.service):
        if earlier.service_attempt != run.attempt:
            services.leave(installation, earlier)
        if not claim(installation, run):
            logger.info("Queued until there is room for its service")
            return False
    submission = runs.check(run)
    assert submission.service is not None
    if others := [each for each in submission.service.holders if each != submission.id]:
        logger.info("Sharing the service %s with %s", submission.service.name, ", ".join(others))
    if submission.service.phase == "starting":
        services.apply(installation, submission.service, lambda: runs.check(run))
    services.add_adapter(installation, submission)
    runs.check(run)
    return True


def _failure(summary: str, seen: Observation, hint: str) -> PermanentError:
    return PermanentError(with_last_lines(summary, seen.last_lines), seen.hint or hint)


def is_ready(
    installation: Installation, run: Run, waiting: Callable[[str], object] = lambda reason: None
) -> bool:
    """Raises as soon as it is clear that the service will not get ready."""
    ledger = installation.ledger
    if not (submission := ledger.runs.check(run)).request.is_hosted:
        return True
    service = submission.service
    assert service is not None
    try:
        seen = services.observe(installation, submission)
    except PermanentError:
        raise
    except PaddockError as error:
        # The platform may be restarting, which says nothing about the service.
        seen = Observation("starting", detail=error.message.rstrip("."), hint=error.hint)
    if seen.state == "ready":
        if seen.detail:
            logger.info("For now %s", seen.detail)
        if seen.endpoint and service.phase == "starting":
            ledger.services.found_at(service, seen.endpoint)
        return True
    if seen.state == "absent":
        raise PermanentError(f"{service.name} was deleted before it got ready.", "Redeploy it.")
    if seen.state == "failed":
        if service.phase == "starting":
            # A submission that comes later gets a start of its own.
            ledger.services.close(service)
        raise _failure(f"{service.name} will not get ready: {seen.detail}.", seen, _TRY_AGAIN)
    timeout = installation.settings.ready_timeout
    if time.time() - (submission.stage_started_at or time.time()) > timeout:
        summary = f"{service.name} was not ready after {timeout} s: {seen.detail}."
        raise _failure(summary, seen, "Raise PADDOCK_READY_TIMEOUT if it only needs more time.")
    if ledger.runs.wait_for(run, seen.detail):
        waiting(seen.detail)
    return False


def wait_for_route(installation: Installation, run: Run) -> None:
    """A Service's address may refuse connections for some seconds after its first pod is ready."""
    submission, deadline = installation.ledger.runs.check(run), time.monotonic() + _ROUTE_SECONDS
    if submission.service is None:
        return
    url = f"{submission.endpoint}{services.definition_of(submission.service).spec.health_path}"
    while time.monotonic() < deadline:
        with contextlib.suppress(httpx.TransportError):
            httpx.get(url, timeout=5, trust_env=False, verify=url.startswith("https:"))
            return
        require_alive(installation, run, patience=0.5)


def require_alive(installation: Installation, run: Run, patience: float) -> None:
    """Raises if a service that was ready has gone down, which its platform may be slow to say."""
    submission, deadline = installation.ledger.runs.check(run), time.monotonic() + patience
    if not submission.request.is_hosted:
        return
    while not (seen := services.observe(installation, submission)).has_gone_down:
        if time.monotonic() >= deadline:
            return
        time.sleep(0.5)
    summary = f"{submission.service_reference} has gone down: {seen.detail or 'it was deleted'}."
    raise _failure(summary, seen, _TRY_AGAIN)


def later_checks(settings: Settings) -> list[str]:
    return [name for name in ("safety", "profile") if settings.runs_check(name)]


def mark_deployed(installation: Installation, run: Run) -> None:
    """A selection's candidate gets its later checks only if it wins."""
    runs = installation.ledger.runs
    is_candidate = runs.check(run).selection_id
    runs.mark_deployed(run, [] if is_candidate else later_checks(installation.settings))
