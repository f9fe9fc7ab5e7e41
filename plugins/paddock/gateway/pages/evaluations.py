"""Sets, evaluations and selections: the forms that start them, and their reports."""

import shutil
import tempfile
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlencode

from fastapi import APIRouter, Query, Request, Response
from starlette.datastructures import UploadFile

from paddock.errors import InputError, PaddockError
from paddock.gateway.api import evaluations as api
from paddock.gateway.api.failures import status_of
from paddock.gateway.api.sets import safe_file_name, store_file
from paddock.gateway.pages.charts import race_plots
from paddock.gateway.pages.rendering import redirect, render
from paddock.gateway.pages.session import Developer, Posted, Uploaded, Viewer
from paddock.gateway.state import Current, Gateway
from paddock.ledger.evaluations import ASSERTIONS
from paddock.ledger.marks import RowFilter
from paddock.ledger.tokens import Caller
from paddock.submission.schema import FieldError

router = APIRouter()


def _overview(
    request: Request, gateway: Gateway, caller: Caller, status: int = 200, **more: Any
) -> Response:
    settings, ledger = gateway.settings, gateway.ledger
    context = {
        "sets": ledger.sets.latest(),
        "evaluations": api.list_evaluations(gateway, caller, 50).evaluations,
        "selections": ledger.selections.where(20),
        "judges": [ASSERTIONS, *settings.endpoints, *settings.reward_models],
        "values": dict(request.query_params),
        "refused": None,
    }
    return render(request, "evaluations.html", status, **context | more)


def _refusal(
    request: Request,
    gateway: Gateway,
    caller: Caller,
    form: str,
    values: dict[str, str],
    error: PaddockError,
) -> Response:
    """Show the page again, with what was typed and each fault on a line of its own."""
    faults = (
        [f"{k}: {v}" for k, v in error.problems.items()]
        if isinstance(error, FieldError)
        else [error.message]
    )
    faults += filter(None, [error.hint])
    return _overview(
        request, gateway, caller, status_of(error), refused=form, faults=faults, values=values
    )


@router.get("/evaluate")
def overview(request: Request, gateway: Current, caller: Viewer) -> Response:
    return _overview(request, gateway, caller)


@router.post("/evaluate/set")
def upload(request: Request, gateway: Current, caller: Developer, form: Uploaded) -> Response:
    values, file = {k: v.strip() for k, v in form.items() if isinstance(v, str)}, form.get("file")
    try:
        if not isinstance(file, UploadFile) or not file.filename:
            raise InputError("Choose a file.")
        with tempfile.TemporaryDirectory() as folder:
            with (path := Path(folder, safe_file_name(file.filename))).open("wb") as copy:
                shutil.copyfileobj(file.file, copy)
            added = store_file(
                gateway, caller, values.get("name", ""), path, values.get("encoding") or None
            )
    except PaddockError as error:
        return _refusal(request, gateway, caller, "set", values, error)
    return _overview(request, gateway, caller, added=added, values={"set": added.name})


@router.post("/evaluate/{kind}")
def start(
    kind: str, request: Request, gateway: Current, caller: Developer, fields: Posted
) -> Response:
    given = {name: value.strip() for name, value in fields.items() if value.strip()}
    try:
        if kind == "selection":
            return redirect(f"/selection/{api.select(gateway, caller, given).selection_id}")
        return redirect(f"/evaluation/{api.evaluate(gateway, caller, given).evaluation_id}")
    except PaddockError as error:
        return _refusal(request, gateway, caller, kind, fields, error)


@router.get("/gate/{evaluation_id}")
@router.get("/evaluation/{evaluation_id}")
def report(
    evaluation_id: str,
    request: Request,
    gateway: Current,
    caller: Viewer,
    wanted: Annotated[api.RowsWanted, Query()],
) -> Response:
    found = api.show_evaluation(evaluation_id, gateway, caller, wanted)

    def link(**changes: object) -> str:
        query = wanted.model_dump(exclude_defaults=True, exclude={"offset"}) | changes
        return "?" + urlencode({name: value for name, value in query.items() if value})

    may_read = api.may_read_texts(gateway, caller, found)
    return render(
        request, "evaluation.html", report=found, wanted=wanted, link=link, may_read=may_read
    )


@router.get("/evaluation/{evaluation_id}/rows.csv")
def export(
    evaluation_id: str, gateway: Current, caller: Developer, wanted: Annotated[RowFilter, Query()]
) -> Response:
    return api.export_rows(evaluation_id, gateway, caller, wanted)


@router.post("/evaluation/{evaluation_id}/cancel")
def cancel_evaluation(evaluation_id: str, gateway: Current, caller: Developer) -> Response:
    return redirect(
        f"/evaluation/{api.cancel_evaluation(evaluation_id, gateway, caller).evaluation_id}"
    )


@router.get("/selection/{selection_id}")
def race(selection_id: str, request: Request, gateway: Current, caller: Viewer) -> Response:
    found = api.show_selection(selection_id, gateway, caller)
    return render(request, "selection.html", selection=found, plots=race_plots(found))


@router.post("/selection/{selection_id}/cancel")
def cancel_selection(selection_id: str, gateway: Current, caller: Developer) -> Response:
    return redirect(
        f"/selection/{api.cancel_selection(selection_id, gateway, caller).selection_id}"
    )
