"""The tasks of a sweep. The plan passes between them through the ledger."""

import hashlib
import logging
from collections.abc import Callable

from paddock.arena.standings import Standings
from paddock.errors import PaddockError, PermanentError
from paddock.installation import Installation
from paddock.ledger.ratings import Point
from paddock.ledger.retention import prune
from paddock.ledger.runs import Run
from paddock.lifecycle.sweep.act import carry_out
from paddock.lifecycle.sweep.plan import SweepPlan, make_plan
from paddock.lifecycle.sweep.survey import RunState, survey

logger = logging.getLogger(__name__)


def plan_sweep(
    installation: Installation, run_id: str, run_state: Callable[[str], RunState], dry_run: bool
) -> SweepPlan:
    ledger, settings = installation.ledger, installation.settings
    seen, standings = survey(installation, run_state), Standings.read(ledger)
    verdicts = standings.judge(
        [e for e in seen.with_status("deployed") if not e.selection_id], settings
    ).verdicts
    plan = make_plan(
        seen,
        verdicts,
        standings.ratings,
        grace_hours=settings.grace_hours,
        dry_run=dry_run,
    )
    if not dry_run:
        rated = standings.ratings.values()
        ledger.ratings.publish(Point(r.name, r.rating, *r.interval, r.num_battles) for r in rated)
    ledger.sweeps.save(run_id, plan.model_dump(mode="json"))
    for model in plan.models:
        logger.info("%s %s: %s", model.submission_id, ("stays", "goes")[model.retire], model.reason)
    for action in plan.actions:
        logger.info("Planned: %s %s: %s", action.kind, action.subject, action.reason)
    for stranger in plan.strangers:
        logger.info("Left alone, since this ledger never recorded it: %s", stranger)
    for problem in plan.problems:
        logger.warning("%s", problem)
    return plan


def _stored_plan(installation: Installation, run_id: str) -> SweepPlan:
    if (stored := installation.ledger.sweeps.get(run_id)) is None:
        raise PermanentError("This sweep has no plan.", "Trigger a new sweep.")
    return SweepPlan.model_validate(stored)


def to_prepare_again(plan: SweepPlan) -> dict[str, int]:
    """The attempt of each submission that has lost its weights."""
    lost = (action for action in plan.actions if action.kind == "prepare_again")
    return {} if plan.dry_run else {action.subject: action.attempt for action in lost}


def prepare_again(installation: Installation, run_id: str, submission_id: str) -> Run | None:
    """Record the redeploy, for its run to be triggered."""
    attempt = to_prepare_again(_stored_plan(installation, run_id))[submission_id]
    redeploy_id = f"{submission_id}__{hashlib.sha256(run_id.encode()).hexdigest()[:8]}"
    return installation.ledger.runs.prepare_again(redeploy_id, submission_id, attempt)


def act_on_plan(installation: Installation, run_id: str) -> SweepPlan:
    """Raises at the end, when all that could be done is done, if anything failed."""
    ledger, plan = installation.ledger, _stored_plan(installation, run_id)
    if plan.dry_run:
        logger.info("This is a dry run, so nothing is changed")
        return plan
    is_retry = any(action.outcome for action in plan.actions)
    carry_out(installation, plan)
    ledger.sweeps.save(run_id, plan.model_dump(mode="json"))
    for what, count in prune(ledger.database, installation.settings.keep_log_days).items():
        if count:
            logger.info("Forgot %d %s", count, what)
    failed = [action for action in plan.actions if action.error]
    for action in failed:
        if action.submission_id and not is_retry:
            ledger.report_failure(action.submission_id, f"the sweep failed: {action.error}")
    if faults := [f"{action.subject}: {action.error}" for action in failed] + plan.problems:
        kind = PaddockError if failed else PermanentError
        raise kind(f"The sweep is incomplete. {' '.join(faults[:10])}", "The next one tries again.")
    return plan
