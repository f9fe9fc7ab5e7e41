"""Give back what a submission holds: roll it back, remove its service, tear it down."""

import logging

from paddock.errors import PaddockError
from paddock.installation import Installation
from paddock.ledger.runs import Run
from paddock.ledger.state import LIVE, TEARING_DOWN, Submission
from paddock.lifecycle import artifacts
from paddock.lifecycle.stages import describe
from paddock.lifecycle.teardown.last_copy import LastCopyError, require_another_copy
from paddock.serving import services

logger = logging.getLogger(__name__)


def _give_up_service(installation: Installation, submission: Submission) -> None:
    """Its prepare job goes too, so that nothing writes to the store afterwards."""
    ours = installation.ledger.installation
    installation.platform.cancel_prepare(submission.service_name, ours, submission.attempt)
    services.leave(installation, submission)
    for member in submission.request.blend.weights if submission.request.blend else ():
        remove_service(installation, member)


def remove_service(installation: Installation, submission_id: str) -> None:
    """Finish a deactivation. A model that has been redeployed since is left running."""
    if (submission := installation.ledger.submissions.get(submission_id)).status not in LIVE:
        _give_up_service(installation, submission)


def release_unfinished(installation: Installation, submission: Submission) -> None:
    """Complete weights stay for the grace period, because a resubmission usually follows."""
    for artifact in map(installation.ledger.artifacts.get, submission.artifact_references):
        if artifact and not artifact.complete:
            artifacts.release(installation, artifact.uri, submission.id)


def roll_back(installation: Installation, run: Run, message: str, hint: str | None = None) -> None:
    """End a run that did not deploy its model. `message` applies if no stage left an error."""
    ledger = installation.ledger
    if (submission := ledger.runs.begin_rollback(run, message, hint)) is None:
        return
    for undo in (_give_up_service, release_unfinished):
        try:
            undo(installation, submission)
        except PaddockError as error:
            logger.warning("The next sweep will finish this rollback: %s", error.message)
    ledger.runs.finish_rollback(run)


def tear_down(
    installation: Installation, submission_id: str, reason: str, *, delete_last_copy: bool = False
) -> None:
    """Delete its service, and then its weights. A `LastCopyError` leaves it with the weights."""
    submissions = installation.ledger.submissions
    submission = submissions.begin_teardown(submission_id, reason)
    if submission.status == "torndown":
        return
    try:
        remove_service(installation, submission_id)
        if not delete_last_copy:
            require_another_copy(installation, submission)
        for uri in submission.artifact_references:
            artifacts.release(installation, uri, submission_id)
    except PaddockError as error:
        logger.warning("The teardown is not finished: %s", error.message)
        is_kept = isinstance(error, LastCopyError)
        submissions.teardown_failed(submission_id, describe(error, TEARING_DOWN), call_off=is_kept)
        raise
    submissions.finish_teardown(submission_id, reason)
