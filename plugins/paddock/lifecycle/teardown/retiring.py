"""Give back what a submission holds: roll it back, remove its service, tear it down."""

import logging
import time

from paddock.errors import PaddockError
from paddock.ledger.runs import Run
from paddock.ledger.state import LIVE, TEARING_DOWN, Submission
from paddock.lifecycle import artifacts
from paddock.lifecycle.installation import Installation
from paddock.lifecycle.stages import describe
from paddock.responders.clients.load import open_requests

logger = logging.getLogger(__name__)

# Gateways trust what they know of a model for this long, so requests may still set out for it.
ROUTING_SECONDS = 1.0
_BLIND_DRAIN_SECONDS = 10.0


def _drain(submission: Submission, timeout: float) -> None:
    """Wait until the engine has answered the requests that it took before the deactivation."""
    time.sleep(min(max(submission.status_at + 2 * ROUTING_SECONDS - time.time(), 0), timeout))
    while (waited := time.time() - submission.status_at) < timeout:
        count = open_requests(str(submission.endpoint))
        if count == 0 or (count is None and waited > _BLIND_DRAIN_SECONDS):
            return
        time.sleep(0.25)


def _delete_service(installation: Installation, submission: Submission) -> None:
    ledger = installation.ledger
    installation.platform.delete(submission.service_name, ledger.installation, submission.attempt)
    ledger.submissions.service_gone(submission.id, submission.attempt)
    if submission.service_attempt is not None:
        logger.info("Deleted the service %s", submission.service_name)


def remove_service(installation: Installation, submission_id: str) -> None:
    """Finish a deactivation. A model that has been redeployed since is left running."""
    submission = installation.ledger.submissions.get(submission_id)
    if submission.status in LIVE:
        return
    if submission.status == "inactive" and submission.endpoint:
        _drain(submission, installation.settings.request_timeout)
    _delete_service(installation, submission)


def release_unfinished(installation: Installation, submission: Submission) -> None:
    """Complete weights stay for the grace period, because a resubmission usually follows."""
    uri = submission.artifact_reference
    artifact = installation.ledger.artifacts.get(uri) if uri else None
    if artifact and not artifact.complete:
        artifacts.release(installation, artifact.uri, submission.id)


def roll_back(installation: Installation, run: Run, message: str, hint: str | None = None) -> None:
    """End a run that did not deploy its model. `message` applies if no stage left an error."""
    ledger = installation.ledger
    if (submission := ledger.runs.begin_rollback(run, message, hint)) is None:
        return
    for undo in (_delete_service, release_unfinished):
        try:
            undo(installation, submission)
        except PaddockError as error:
            logger.warning("The next sweep will finish this rollback: %s", error.message)
    ledger.runs.finish_rollback(run)


def tear_down(installation: Installation, submission_id: str, reason: str) -> None:
    submissions = installation.ledger.submissions
    submission = submissions.begin_teardown(submission_id, reason)
    if submission.status == "torndown":
        return
    try:
        remove_service(installation, submission_id)
        if submission.artifact_reference:
            artifacts.release(installation, submission.artifact_reference, submission_id)
    except PaddockError as error:
        logger.warning("The teardown is not finished: %s", error.message)
        submissions.teardown_failed(submission_id, describe(error, TEARING_DOWN))
        raise
    submissions.finish_teardown(submission_id, reason)
