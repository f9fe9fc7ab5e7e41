"""Records as a caller may see them."""

from pydantic import BaseModel, Field

from paddock.errors import summary_of
from paddock.gateway.state import Gateway
from paddock.ledger.record import Record, build_record
from paddock.ledger.state import Status, Submission
from paddock.ledger.tokens import Caller


class PageWanted(BaseModel):
    limit: int = Field(100, ge=0, le=10_000)
    offset: int = Field(0, ge=0, lt=2**31)
    status: Status | None = None


class Page(BaseModel):
    models: list[Record]
    total: int


def _public(submission: Submission) -> Submission:
    """Without what only its owner may read: flagged replies, and the lines of its server's log."""
    reports, error = dict(submission.reports), submission.error
    if safety := submission.result_of("safety"):
        shown = {key: value for key, value in safety.items() if key != "flagged"}
        reports["safety"] = reports["safety"].model_copy(update={"result": shown})
    if error:
        error = {
            "stage": error["stage"],
            "message": summary_of(error["message"]),
            "hint": error["hint"],
        }
    return submission.model_copy(update={"reports": reports, "error": error})


def records(
    gateway: Gateway, caller: Caller, submissions: list[Submission], source: str | None = None
) -> list[Record]:
    events = gateway.ledger.submissions.events([submission.id for submission in submissions])
    ranking, eligibility = gateway.board.ranking(source), gateway.board.eligibility
    built = [
        build_record(
            each if caller.manages(each.developer_uid) else _public(each),
            events[each.id],
            gateway.settings,
            ineligible_reason=eligibility.reason(each),
            **ranking.fields(each.id),
        )
        for each in submissions
    ]
    obstacles = gateway.airflow_watch.obstacles(submissions)
    usage = gateway.ledger.usage.of([each.id for each in submissions])
    scores = gateway.ledger.evaluations.scores([each.id for each in submissions])
    for each in built:
        each.scores = scores[each.submission_id]
        each.usage = usage[each.submission_id]
        each.waiting_for = obstacles.get(each.submission_id, each.waiting_for)
    return built


def record(gateway: Gateway, caller: Caller, submission_id: str) -> Record:
    return records(gateway, caller, [gateway.ledger.submissions.get(submission_id)])[0]
