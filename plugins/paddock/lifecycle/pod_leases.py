"""The lease of a run whose pod writes an artifact.

No process of ours lives as long as the pod, so nothing renews this lease. It is taken for the
pod's whole deadline, and whoever wants the artifact next ends it if the pod can no longer write.
"""

import time

from paddock.installation import Installation
from paddock.ledger.runs import OwnershipLostError, Run
from paddock.platforms.kubernetes.labels import PREPARE, own_pods
from paddock.platforms.kubernetes.platform import remove_uploader
from paddock.settings import Settings

_PREFIX = "pod of "
# How long a holder may take to make its pod.
_START_SECONDS = 300


def lease_seconds(settings: Settings) -> int:
    return 2 * _START_SECONDS + settings.prepare_schedule_timeout + settings.prepare_timeout


def take(installation: Installation, run: Run, uri: str) -> bool:
    owner, seconds = _PREFIX + run.id, lease_seconds(installation.settings)
    end_if_abandoned(installation, uri)
    return installation.ledger.artifacts.leases.take(uri, owner, seconds)


def end(installation: Installation, run: Run, uri: str) -> None:
    """Remove the run's pod, and only then let others write."""
    ledger = installation.ledger
    name = ledger.submissions.get(run.submission_id).service_name
    remove_uploader(installation.cluster, name, ledger.installation, run.attempt)
    ledger.artifacts.leases.end(uri, _PREFIX + run.id)


def end_if_abandoned(installation: Installation, uri: str) -> None:
    ledger = installation.ledger
    artifact = ledger.artifacts.get(uri)
    owner = (artifact and artifact.lease_owner) or ""
    run = ledger.runs.find(owner.removeprefix(_PREFIX)) if owner.startswith(_PREFIX) else None
    if artifact is None or run is None or artifact.lease_expires_at is None:
        return
    try:
        name = ledger.runs.check(run).service_name
    except OwnershipLostError:
        end(installation, run, uri)
        return
    if (left := artifact.lease_expires_at - time.time()) < 0:
        end(installation, run, uri)
        return
    # The holder may be waiting for a slot of the pool that those who wait for it have filled.
    pods = own_pods(installation.cluster, name, ledger.installation, run.attempt, PREPARE)
    has_ended = all(pod["status"].get("phase") in ("Succeeded", "Failed") for pod in pods)
    is_starting = not pods and lease_seconds(installation.settings) - left < _START_SECONDS
    if has_ended and not is_starting:
        ledger.artifacts.leases.end(uri, owner, artifact.lease_expires_at)


def is_free(installation: Installation, run: Run) -> bool:
    """Whether the run need wait no longer for its artifact's lease."""
    uri = installation.ledger.runs.check(run).artifact_reference or ""
    end_if_abandoned(installation, uri)
    artifact = installation.ledger.artifacts.get(uri)
    return artifact is None or (artifact.lease_expires_at or 0) < time.time()
