"""Carry out a sweep's plan. Each action first checks that it still applies."""

import logging
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from paddock.installation import Installation
from paddock.ledger.leases import leasing
from paddock.ledger.state import LIVE, Submission
from paddock.lifecycle import artifacts
from paddock.lifecycle.stages import describe
from paddock.lifecycle.sweep.plan import Action, SweepPlan
from paddock.lifecycle.teardown import retiring
from paddock.lifecycle.teardown.last_copy import LastCopyError

logger = logging.getLogger(__name__)

# An older verdict, such as that of a run that someone has cleared, retires nobody.
_VERDICT_SECONDS = 1800


def _submission(installation: Installation, action: Action) -> Submission:
    return installation.ledger.submissions.get(action.subject)


def _deactivate(installation: Installation, action: Action) -> bool:
    submissions = installation.ledger.submissions
    if is_retired := submissions.retire(action.subject, action.attempt, action.reason):
        retiring.remove_service(installation, action.subject)
    return is_retired


def _tear_down(installation: Installation, action: Action) -> bool:
    if not installation.ledger.submissions.expire(action.subject, action.attempt):
        return False
    try:
        retiring.tear_down(installation, action.subject, action.reason)
    except LastCopyError as error:
        installation.ledger.report_failure(action.subject, error.with_hint)
        return False
    return True


def _roll_back(installation: Installation, action: Action) -> bool:
    submission = _submission(installation, action)
    run = installation.ledger.runs.find(submission.run_id)
    if run is None or (submission.status, run.attempt) != ("pending", action.attempt):
        return False
    message = f"A sweep found that {action.reason}."
    retiring.roll_back(installation, run, message, "Redeploy it to try again.")
    return True


def _prepare_again(installation: Installation, action: Action) -> bool:
    """A task of its own has started the run, since only so can Airflow be asked for one."""
    if has_begun := _submission(installation, action).attempt > action.attempt:
        installation.ledger.report_failure(action.subject, f"redeployed, as {action.reason}")
    return has_begun


def _delete_service(installation: Installation, action: Action) -> bool:
    if action.service:
        installation.platform.delete(
            action.service, installation.ledger.installation, action.attempt
        )
        return True
    submission = _submission(installation, action)
    if submission.status in LIVE:
        return False
    retiring.remove_service(installation, submission.id)
    retiring.release_unfinished(installation, _submission(installation, action))
    return True


def _delete_artifact(installation: Installation, action: Action) -> bool:
    artifacts.release(installation, action.subject, None)
    return installation.ledger.artifacts.get(action.subject) is None


def _abort_uploads(installation: Installation, action: Action) -> bool:
    with leasing(installation.ledger.artifacts.leases, action.subject, lambda: False) as lease:
        if lease:
            installation.location(action.subject).abort_uploads()
        return lease is not None


_STEPS: dict[str, Callable[[Installation, Action], bool]] = {
    "deactivate": _deactivate,
    "tear_down": _tear_down,
    "roll_back": _roll_back,
    "prepare_again": _prepare_again,
    "delete_service": _delete_service,
    "delete_artifact": _delete_artifact,
    "abort_uploads": _abort_uploads,
}


def carry_out(installation: Installation, plan: SweepPlan) -> None:
    """Fills in each action's outcome. A second call tries only those that failed."""
    is_stale = time.time() - plan.time > _VERDICT_SECONDS

    def attempt(action: Action) -> None:
        try:
            is_void = is_stale and action.kind == "deactivate"
            is_done = not is_void and _STEPS[action.kind](installation, action)
            action.outcome, action.error = "done" if is_done else "skipped", None
        except Exception as error:
            action.outcome, action.error = "failed", describe(error, "sweep")["message"]
        what = f"{action.kind.replace('_', ' ')} {action.subject} ({action.reason})"
        line = f"Sweep: {what}: {action.error or action.outcome}"
        logger.log(logging.WARNING if action.error else logging.INFO, "%s", line)
        if action.submission_id and action.error:
            installation.ledger.logs.append(action.submission_id, line)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(attempt, [a for a in plan.actions if a.outcome in (None, "failed")]))
