"""Let a selection's winner go to its checks, and tear down all else that the selection made."""

import logging
import time

from paddock.errors import PaddockError
from paddock.installation import Installation
from paddock.ledger import Ledger
from paddock.ledger.selections import Candidate, Selection
from paddock.ledger.state import Submission, changing
from paddock.ledger.submissions import matching
from paddock.lifecycle.submit.deploying import later_checks
from paddock.lifecycle.teardown import retiring
from paddock.submission.check_states import failed_checks, unfinished_checks

logger = logging.getLogger(__name__)


def _made(ledger: Ledger, selection: Selection) -> list[Submission]:
    """Its candidates, even if the try that registered them was cut short, and its winner."""
    found = ledger.submissions.where(*matching([], None, selection_id=selection.selection_id))
    own = {each.submission_id for each in selection.ranking if each.is_own}
    return found + ledger.submissions.named(own - {each.id for each in found})


def gpu_hours(ledger: Ledger, selection: Selection) -> float:
    return round(sum(each.gpu_hours for each in _made(ledger, selection)), 4)


def _tear_down(installation: Installation, submission_id: str, reason: str) -> None:
    try:
        retiring.tear_down(installation, submission_id, reason)
    except PaddockError as error:
        logger.warning("%s is not torn down: %s", submission_id, error.message)


def drop(installation: Installation, selection: Selection, candidate: Candidate) -> None:
    """Tear a candidate down, if the selection made it."""
    if candidate.is_own:
        reason = f"dropping out of the selection {selection.selection_id}"
        _tear_down(installation, candidate.submission_id, reason)


def release_winner(installation: Installation, selection_id: str) -> Submission | None:
    """Make the winner an ordinary submission. Returns it if it now waits for its checks."""
    ledger, selection = installation.ledger, installation.ledger.selections.get(selection_id)
    if not (selection.status == "pending" and selection.winner and selection.ranking[0].is_own):
        return None
    with changing(ledger.database, selection.winner) as change:
        if change.submission.selection_id:
            change.set(selection_id=None, status_at=time.time())
            ledger.reports.expect(change, later_checks(installation.settings))
    return change.submission


def finish_if_checked(installation: Installation, selection_id: str) -> bool:
    """End the selection once its winner's checks have. False while it has to wait for them."""
    ledger = installation.ledger
    selection = ledger.selections.get(selection_id)
    if selection.status != "pending" or not selection.winner:
        return True
    winner = ledger.submissions.get(selection.winner)
    states = {name: report.state for name, report in winner.reports.items()}
    if winner.status == "deployed" and unfinished_checks(states):
        return False
    if failed := failed_checks(states):
        selection.reason += f" But it failed a check, and cannot be promoted: {', '.join(failed)}."
    selection.status, selection.gpu_hours = "done", gpu_hours(ledger, selection)
    ledger.selections.save(selection)
    return True


def clean_up(installation: Installation, selection_id: str, failure: str) -> Selection:
    """Fail the selection unless it has ended, and tear down all but a winner."""
    ledger = installation.ledger
    selection = ledger.selections.end(selection_id, "failed", failure)
    for each in ledger.evaluations.page(selection_id=selection_id, status="pending")[0]:
        ledger.evaluations.end(each.evaluation_id, "cancelled", "Its selection has ended.")
    reason = f"the end of the selection {selection_id}"
    for model in _made(ledger, selection):
        if model.id != selection.winner and model.status != "torndown":
            _tear_down(installation, model.id, reason)
    return selection
