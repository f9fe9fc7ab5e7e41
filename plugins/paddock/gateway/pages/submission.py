"""One submission's page, and its buttons."""

from typing import Annotated
from urllib.parse import quote

from fastapi import APIRouter, Query, Request, Response

from paddock.errors import ConflictError
from paddock.gateway import actions
from paddock.gateway.auth import managed
from paddock.gateway.pages import charts
from paddock.gateway.pages.race import CurrentRace
from paddock.gateway.pages.rendering import redirect, render
from paddock.gateway.pages.session import Developer, Viewer
from paddock.gateway.pages.timeline import timeline
from paddock.gateway.records import records
from paddock.gateway.state import Current, Gateway
from paddock.ledger.submissions import require_unused
from paddock.submission.check_states import unfinished_checks

router = APIRouter(prefix="/submissions/{submission_id}")


def _run_url(gateway: Gateway, run_id: str) -> str:
    airflow = (gateway.settings.airflow_public_url or gateway.airflow.url).rstrip("/")
    return f"{airflow}/dags/paddock_submission/runs/{quote(run_id, safe='')}"


@router.get("")
def show(
    submission_id: str,
    request: Request,
    gateway: Current,
    caller: Viewer,
    race: CurrentRace,
    after: Annotated[int, Query(ge=0, lt=2**63)] = 0,
) -> Response:
    """The page keeps itself fresh by asking again, with `after` set to its last line of the log."""
    ledger = gateway.ledger
    submission = ledger.submissions.get(submission_id)
    [record] = records(gateway, caller, [submission])
    is_owner = caller.manages(record.developer_uid)
    cut = race.cut if record.celo_group == race.cut_group else None
    is_idle = submission.status in ("inactive", "failed") and not submission.stage
    will_go = is_idle and not submission.keeps_its_weights
    return render(
        request,
        "submission.html",
        record=record,
        is_owner=is_owner,
        down=race.down,
        is_coming=lambda check: (
            record.status == "deployed" and check in unfinished_checks(record.checks)
        ),
        deleted_at=submission.status_at + 3600 * gateway.settings.grace_hours if will_go else None,
        is_champion=race.champion == submission_id,
        verdict=race.verdicts.get(submission_id) if record.status == "deployed" else None,
        evaluations=ledger.evaluations.page(20, 0, submission_id, selection_id=None)[0],
        claim=submission.alias_claim,
        steps=timeline(submission),
        log=ledger.logs.read(submission_id, after) if is_owner else [],
        run_url=_run_url(gateway, record.run_id),
        rating_plot=charts.rating_plot(record, ledger.ratings.history(submission_id), cut),
        stress_plot=charts.stress_plot(record.stress),
        profile_plots=charts.profile_plots(record.profile),
    )


@router.post("/deactivate")
def deactivate(submission_id: str, gateway: Current, caller: Developer) -> Response:
    actions.deactivate(gateway, caller, [submission_id])
    return redirect(f"/submissions/{submission_id}")


@router.get("/redeploy")
def confirm_redeploy(
    submission_id: str, request: Request, gateway: Current, caller: Developer
) -> Response:
    return render(request, "redeploy.html", submission=managed(gateway, caller, submission_id))


@router.post("/redeploy")
def redeploy(submission_id: str, gateway: Current, caller: Developer) -> Response:
    try:
        actions.redeploy(gateway, caller, submission_id)
    except ConflictError:
        # The first click of two has done it.
        if gateway.ledger.submissions.get(submission_id).status != "pending":
            raise
    return redirect(f"/submissions/{submission_id}")


@router.get("/teardown")
def confirm(submission_id: str, request: Request, gateway: Current, caller: Developer) -> Response:
    require_unused(submission := managed(gateway, caller, submission_id))
    return render(request, "teardown.html", submission=submission)


@router.post("/teardown")
def tear_down(
    submission_id: str, gateway: Current, caller: Developer, delete_last_copy: bool = False
) -> Response:
    actions.tear_down(gateway, caller, [submission_id], delete_last_copy)
    return redirect(f"/submissions/{submission_id}")
