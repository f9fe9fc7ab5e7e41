"""Start, read and cancel evaluations and selections. Airflow does their work."""

import csv
import io
from collections.abc import Callable, Iterator
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Query
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field

from paddock.errors import ForbiddenError
from paddock.evaluation.request import EvaluationRequest, SelectionRequest, split_key
from paddock.evaluation.selection.entering import start_selection
from paddock.evaluation.starting import start_evaluation
from paddock.gateway import actions
from paddock.gateway.airflow_api import AirflowError, new_run_id
from paddock.gateway.api.bodies import Body, documented
from paddock.gateway.auth import Developer, Viewer
from paddock.gateway.state import Current, Gateway
from paddock.ledger.evaluations import Evaluation, Result
from paddock.ledger.marks import Row, RowFilter
from paddock.ledger.selections import Selection
from paddock.ledger.state import Json
from paddock.ledger.tokens import Caller
from paddock.submission.tables import as_cell

router = APIRouter(tags=["Evaluation"])
Limit = Annotated[int, Query(ge=0, le=10_000)]
Offset = Annotated[int, Query(ge=0, lt=2**31)]


class KeyedRequest(EvaluationRequest):
    judge_api_key: str | None = Field(None, pattern=r"^[!-~]+$", description="For `judge_url`.")


class RowsWanted(RowFilter):
    limit: int = Field(100, ge=0, le=10_000)
    offset: int = Field(0, ge=0, lt=2**31)


class Report(Evaluation):
    # Those that pass the filter. Only who started it, its models' owners and admins get any.
    rows: list[Row]
    total_rows: int


class EvaluationList(BaseModel):
    evaluations: list[Evaluation]
    total: int


class SelectionList(BaseModel):
    selections: list[Selection]


def _trigger(
    gateway: Gateway, dag_id: str, conf: Json, run_id: str, fail: Callable[[str], object]
) -> None:
    try:
        gateway.airflow.trigger(dag_id, conf, run_id)
    except AirflowError as error:
        fail(f"It did not start. {error.message}")
        raise


def _require_starter(caller: Caller, started_by: str) -> None:
    if not caller.manages(started_by):
        raise ForbiddenError(f"It was started by {started_by}.")


def may_read_texts(gateway: Gateway, caller: Caller, evaluation: Evaluation) -> bool:
    gated = evaluation.submission_ids if evaluation.kind == "gate" else []
    owners = (each.developer_uid for each in gateway.ledger.submissions.named(gated))
    return any(map(caller.manages, (evaluation.started_by, *owners)))


@router.post("/evaluations", status_code=202, openapi_extra=documented(KeyedRequest))
def evaluate(gateway: Current, caller: Developer, body: Body) -> Evaluation:
    """Start an evaluation, a gate or a run of judged battles."""
    wanted, ledger = KeyedRequest.parse(body), gateway.ledger
    conf = wanted.model_dump(mode="json", exclude={"judge_api_key", "rubric", "judge_url"})
    half, conf["key_half"] = (
        split_key(wanted.judge_api_key) if wanted.judge_api_key else (None, None)
    )
    gateway.airflow.require_up()
    found = start_evaluation(
        ledger, gateway.board, gateway.settings, wanted, caller, new_run_id(), half
    )
    fail = partial(ledger.evaluations.end, found.evaluation_id, "failed")
    _trigger(gateway, "paddock_evaluation", conf, found.run_id, fail)
    return found


@router.get("/evaluations")
def list_evaluations(
    gateway: Current,
    _: Viewer,
    limit: Limit = 100,
    offset: Offset = 0,
    submission_id: str | None = None,
) -> EvaluationList:
    """Evaluations without their texts, the newest first. A selection's rounds are left out."""
    name = submission_id and submission_id.replace("\0", "")
    found, total = gateway.ledger.evaluations.page(limit, offset, name, selection_id=None)
    return EvaluationList(evaluations=[each.without_texts() for each in found], total=total)


@router.get("/evaluations/{evaluation_id}")
def show_evaluation(
    evaluation_id: str, gateway: Current, caller: Viewer, wanted: Annotated[RowsWanted, Query()]
) -> Report:
    """Its status and results, and a page of its rows."""
    found = gateway.ledger.evaluations.get(evaluation_id)
    if (
        found.status == "pending"
        and not found.results
        and gateway.airflow.is_paused("paddock_evaluation")
    ):
        found.reason = (
            "paddock_evaluation is paused in Airflow, so this waits until it is unpaused."
        )
    if not may_read_texts(gateway, caller, found):
        return Report(**dict(found.without_texts()), rows=[], total_rows=0)
    rows, total = gateway.ledger.marks.rows(found, wanted, wanted.limit, wanted.offset)
    return Report(**dict(found), rows=rows, total_rows=total)


@router.get("/evaluations/{evaluation_id}/rows.csv", response_class=StreamingResponse)
def export_rows(
    evaluation_id: str, gateway: Current, caller: Developer, wanted: Annotated[RowFilter, Query()]
) -> StreamingResponse:
    """Every row that passes the filter, for a spreadsheet."""
    if not may_read_texts(gateway, caller, found := gateway.ledger.evaluations.get(evaluation_id)):
        raise ForbiddenError(f"It was started by {found.started_by}.")

    def lines() -> Iterator[str]:
        # Without a byte order mark, Excel reads UTF-8 as the local code page.
        yield "\ufeff" + ",".join(Row.model_fields) + "\r\n"
        for row in gateway.ledger.marks.walk(found, wanted):
            csv.writer(line := io.StringIO()).writerow(as_cell(value) for _, value in row)
            yield line.getvalue()

    disposition = {"Content-Disposition": f'attachment; filename="{found.evaluation_id}.csv"'}
    return StreamingResponse(lines(), headers=disposition, media_type="text/csv")


@router.post("/evaluations/{evaluation_id}/cancel")
def cancel_evaluation(evaluation_id: str, gateway: Current, caller: Developer) -> Evaluation:
    """Stop it. The replies and marks that it has are kept."""
    evaluations = gateway.ledger.evaluations
    _require_starter(caller, evaluations.get(evaluation_id).started_by)
    return evaluations.end(evaluation_id, "cancelled", f"It was cancelled by {caller.name}.")


@router.get("/gates/{gate_id}")
def show_gate(gate_id: str, gateway: Current, caller: Viewer) -> dict[str, Any]:
    """An evaluation that is a gate, with its one model's result at the top."""
    found = gateway.ledger.evaluations.get(gate_id)
    found = found if may_read_texts(gateway, caller, found) else found.without_texts()
    result = next(iter(found.results), Result(submission_id=found.submission_ids[0]))
    counts = {"conversations": found.span[1] - found.span[0], "asked": result.rows + result.skipped}
    return found.model_dump() | result.model_dump() | counts | {"gate_id": found.evaluation_id}


@router.post("/selections", status_code=202, openapi_extra=documented(SelectionRequest))
def select(gateway: Current, caller: Developer, body: Body) -> Selection:
    """Start to narrow candidates down to the one that should ship."""
    wanted, ledger = SelectionRequest.parse(body), gateway.ledger
    gateway.airflow.require_up()
    found = start_selection(ledger, gateway.board, gateway.settings, wanted, caller, new_run_id())
    fail = partial(ledger.selections.end, found.selection_id, "failed")
    _trigger(
        gateway,
        "paddock_select",
        wanted.model_dump(mode="json", exclude={"rubric"}),
        found.run_id,
        fail,
    )
    return found


def _visible(caller: Caller, selection: Selection) -> Selection:
    if not caller.manages(selection.started_by):
        selection.request["rubric"] = None
    return selection


@router.get("/selections")
def list_selections(gateway: Current, caller: Viewer, limit: Limit = 100) -> SelectionList:
    """The newest first."""
    return SelectionList(
        selections=[_visible(caller, e) for e in gateway.ledger.selections.where(limit)]
    )


@router.get("/selections/{selection_id}")
def show_selection(selection_id: str, gateway: Current, caller: Viewer) -> Selection:
    """Its ranking so far, and in the end its winner and its verdict."""
    return _visible(caller, gateway.ledger.selections.get(selection_id))


@router.post("/selections/{selection_id}/cancel")
def cancel_selection(selection_id: str, gateway: Current, caller: Developer) -> Selection:
    """Stop it, and tear down every submission that it made."""
    selections = gateway.ledger.selections
    _require_starter(caller, selections.get(selection_id).started_by)
    found = selections.end(selection_id, "cancelled", f"It was cancelled by {caller.name}.")
    if found.status == "cancelled":
        own = [each.submission_id for each in found.ranking if each.is_own]
        actions.tear_down(gateway, caller, own, delete_last_copy=False)
    return found
