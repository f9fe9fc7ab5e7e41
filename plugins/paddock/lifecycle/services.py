"""Start, mend and leave the services that submissions share. The last to leave deletes one."""

import logging
import time
from collections.abc import Callable
from dataclasses import replace

from paddock.ledger.entries import ServiceEntry
from paddock.ledger.state import LIVE, Submission
from paddock.lifecycle.installation import Installation
from paddock.lifecycle.leases import leasing
from paddock.platforms.service import Observation, Service
from paddock.responders.clients.load import open_requests

logger = logging.getLogger(__name__)

# Gateways trust what they know of a model for this long, so requests may still set out for it.
ROUTING_SECONDS = 1.0
_BLIND_DRAIN_SECONDS = 10.0


def definition_of(submission: Submission) -> Service:
    assert submission.service is not None
    return Service.model_validate(submission.service.definition)


def observe_adapter(
    installation: Installation, submission: Submission, service: Observation
) -> Observation:
    """What `service` means for this submission, whose adapter may be missing from it."""
    if service.state != "ready" or not submission.adapter_name:
        return service
    seen = installation.platform.observe_adapter(definition_of(submission), submission.adapter_name)
    if seen.state == "ready":
        return service
    return replace(seen, endpoint=service.endpoint, detail=seen.detail or "its adapter is missing")


def observe(installation: Installation, submission: Submission) -> Observation:
    service = definition_of(submission)
    seen = observe_adapter(installation, submission, installation.platform.observe(service))
    if seen.has_gone_down and installation.ledger.services.leases.is_held(service.name):
        return Observation("starting", detail="its service is being started")
    return seen


def _needs_it(holder: Submission) -> bool:
    return holder.status in LIVE or bool(holder.blends)


def _add_adapter(installation: Installation, holder: Submission) -> None:
    if not (holder.adapter_name and holder.adapter_reference and _needs_it(holder)):
        return
    platform, service = installation.platform, definition_of(holder)
    platform.add_adapter(service, holder.adapter_name, holder.adapter_reference)
    now = installation.ledger.submissions.get(holder.id)
    if not _needs_it(now) or now.service_attempt != holder.service_attempt:
        # Its teardown may have looked for the adapter before it was there.
        platform.remove_adapter(service, holder.adapter_name)


def start(
    installation: Installation,
    submission: Submission,
    keep_waiting: Callable[[], object],
    *,
    restart: bool = False,
) -> None:
    """Have its service run, with its adapter. A service that runs already is not touched."""
    ledger, platform = installation.ledger, installation.platform
    entry, service = submission.service, definition_of(submission)
    assert entry is not None
    with leasing(ledger.services.leases, entry.name, keep_waiting) as lease:
        if lease is None or not ledger.services.is_wanted(entry):
            return
        if restart:
            platform.stop(service)
        state = platform.observe(service).state
        # A first start that has failed is left for those who wait for it to see why.
        is_down = state == "absent" or (state == "failed" and entry.endpoint is not None)
        if is_down or (not entry.endpoint and state != "failed"):
            platform.apply(service)
        if not ledger.services.is_wanted(entry):
            # Its last holder may have looked for the service before it was there.
            platform.delete(service.name, service.installation, service.attempt)
            return
        holders = ledger.services.named(entry.name)[entry.name].holders
        for holder in ledger.submissions.named(holders):
            if is_down or holder.id == submission.id:
                _add_adapter(installation, holder)


def revive(
    installation: Installation, submission: Submission, patience: float, *, restart: bool = False
) -> Observation:
    """Bring back a deployed model's service, and wait that long to follow it to its address."""
    services, entry = installation.ledger.services, submission.service
    assert entry is not None
    deadline = time.monotonic() + max(patience, 1)
    start(installation, submission, lambda: time.monotonic() < deadline, restart=restart)
    deadline = time.monotonic() + patience
    while (seen := observe(installation, submission)).state == "starting":
        if time.monotonic() >= deadline:
            break
        time.sleep(0.5)
    if seen.endpoint and seen.endpoint != entry.endpoint:
        services.found_at(entry, seen.endpoint)
    return seen


def _drain(service: ServiceEntry, since: float, timeout: float) -> None:
    """Wait until the engine has answered the requests that it took before `since`."""
    if not service.endpoint:
        return
    time.sleep(min(max(since + 2 * ROUTING_SECONDS - time.time(), 0), timeout))
    while (waited := time.time() - since) < timeout:
        count = open_requests(service.endpoint)
        if count == 0 or (count is None and waited > _BLIND_DRAIN_SECONDS):
            return
        time.sleep(0.25)


def leave(installation: Installation, submission: Submission) -> None:
    """Give up the hold that `submission` shows. If it was the last, the service goes."""
    ledger, platform = installation.ledger, installation.platform
    held, attempt = submission.service, submission.service_attempt
    if held is None or attempt is None or held.state == "gone":
        return
    if submission.blends:
        logger.info("%s is kept for the blend %s", held.name, ", ".join(submission.blends))
        return
    timeout = installation.settings.request_timeout
    if submission.adapter_name:
        _drain(held, submission.status_at if submission.status == "inactive" else 0, timeout)
        platform.remove_adapter(definition_of(submission), submission.adapter_name)
    if (last := ledger.services.leave_if_shared(submission.id, attempt)) is None:
        logger.info("%s is left to the other submissions that use it", held.name)
        return
    _drain(last, last.left_at, timeout)
    platform.delete(last.name, ledger.installation, last.attempt)
    ledger.services.forget(submission.id, attempt)
    logger.info("Deleted the service %s", last.name)
