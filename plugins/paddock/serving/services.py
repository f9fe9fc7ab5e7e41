"""Start, scale and leave the services that submissions share. The last to leave deletes one."""

import logging
import time
from collections.abc import Callable, Collection
from dataclasses import replace

from paddock.installation import Installation
from paddock.ledger.cache import ROUTING_SECONDS
from paddock.ledger.entries import ServiceEntry
from paddock.ledger.leases import leasing
from paddock.ledger.state import LIVE, Submission
from paddock.platforms.service import Observation, Service
from paddock.responders.clients.load import open_requests

logger = logging.getLogger(__name__)

_BLIND_DRAIN_SECONDS = 10.0
_HOPELESS_RESTARTS = 3


def definition_of(service: ServiceEntry) -> Service:
    """What its platform is given, with the replicas that it should have now."""
    return Service.model_validate(service.definition | {"replicas": service.replicas})


def observe(installation: Installation, submission: Submission) -> Observation:
    """How a submission's service fares, with its adapter."""
    entry, platform = submission.service, installation.platform
    assert entry is not None
    if entry.phase in ("asleep", "waking"):
        return Observation("starting", detail="its service is waking")
    if fault := entry.fault if entry.phase == "down" else None:
        is_hopeless = fault["restarts"] >= _HOPELESS_RESTARTS
        return Observation(
            *("failed" if is_hopeless else "starting", None, fault["detail"], fault["hint"]),
            last_lines=fault["last_lines"],
            is_restarting=True,
        )
    seen = platform.observe(service := definition_of(entry))
    if seen.has_gone_down and installation.ledger.services.leases.is_held(entry.name):
        return Observation("starting", detail="its service is being started")
    if seen.has_gone_down and entry.phase == "awake":
        return replace(seen, state="starting", is_restarting=True)
    if seen.state != "ready" or not submission.adapter_name:
        return seen
    adapter = platform.observe_adapter(service, submission.adapter_name)
    if adapter.state == "ready":
        return seen
    return replace(adapter, detail=adapter.detail or "its adapter is missing")


def _needs_it(holder: Submission) -> bool:
    return holder.status in LIVE or bool(holder.blends)


def add_adapter(installation: Installation, holder: Submission) -> None:
    if not (
        holder.service and holder.adapter_name and holder.adapter_reference and _needs_it(holder)
    ):
        return
    platform, service = installation.platform, definition_of(holder.service)
    platform.add_adapter(service, holder.adapter_name, holder.adapter_reference)
    now = installation.ledger.submissions.get(holder.id)
    if not _needs_it(now) or now.service_attempt != holder.service_attempt:
        # Its teardown may have looked for the adapter before it was there.
        platform.remove_adapter(service, holder.adapter_name)


def apply(
    installation: Installation,
    entry: ServiceEntry,
    keep_waiting: Callable[[], object] = lambda: False,
    *,
    restart: bool = False,
) -> bool:
    """Give a service the replicas that `entry` says. False if another got there first."""
    ledger, platform, service = installation.ledger, installation.platform, definition_of(entry)
    with leasing(ledger.services.leases, entry.name, keep_waiting) as lease:
        now = ledger.services.current(entry) if lease else None
        if now is None or now.replicas != entry.replicas:
            return False
        if restart:
            platform.stop(service)
        # A first start that has failed is left for those who wait for it to see why.
        if now.phase != "starting" or platform.observe(service).state != "failed":
            platform.apply(service)
        if ledger.services.current(entry) is None:
            # Its last holder may have looked for the service before it was there.
            platform.delete(service.name, service.installation, service.attempt)
            return False
    return True


def drain(addresses: Collection[str], since: float, timeout: float) -> None:
    """Wait until the engines have answered the requests that they took before `since`."""
    if addresses:
        time.sleep(min(max(since + 2 * ROUTING_SECONDS - time.time(), 0), timeout))
    for address in addresses:
        while (waited := time.time() - since) < timeout:
            count = open_requests(address)
            if count == 0 or (count is None and waited > _BLIND_DRAIN_SECONDS):
                break
            time.sleep(0.25)


def _answering(service: ServiceEntry) -> list[str]:
    return (service.addresses or []) if service.phase != "down" else []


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
        drain(
            _answering(held),
            submission.status_at if submission.status == "inactive" else 0,
            timeout,
        )
        platform.remove_adapter(definition_of(held), submission.adapter_name)
    if (last := ledger.services.leave_if_shared(submission.id, attempt)) is None:
        logger.info("%s is left to the other submissions that use it", held.name)
        return
    drain(_answering(last), last.left_at, timeout)
    platform.delete(last.name, ledger.installation, last.attempt)
    ledger.services.forget(submission.id, attempt)
    logger.info("Deleted the service %s", last.name)
