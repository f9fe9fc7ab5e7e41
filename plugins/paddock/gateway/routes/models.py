"""Submit, read, manage and ask models."""

from typing import Annotated

from fastapi import APIRouter, Query, Request
from pydantic import BaseModel

from paddock.gateway import actions, calls
from paddock.gateway.auth import App, Developer, managed
from paddock.gateway.bodies import Body, documented, read_json
from paddock.gateway.records import Page, Paging, record, records
from paddock.gateway.state import Current
from paddock.ledger.record import Record
from paddock.ledger.state import iso_time
from paddock.prompts.conversation import Conversation
from paddock.submission.request import Request as SubmissionRequest

router = APIRouter(prefix="/models", tags=["Models"])


class LogLine(BaseModel):
    id: int
    time: str
    text: str


class Log(BaseModel):
    lines: list[LogLine]


class Predictions(BaseModel, protected_namespaces=()):
    predictions: list[str]
    model_input: str


@router.post("/{submission_id}/predict", openapi_extra=documented(Conversation))
async def predict(submission_id: str, request: Request, gateway: Current, _: App) -> Predictions:
    """Sample `best_of` replies to a conversation, and answer with the best."""
    model = await gateway.deployed.get(submission_id)
    conversation = Conversation.parse(await read_json(request))
    result = await calls.while_connected(request, calls.answer(gateway, model, conversation))
    return Predictions(predictions=[result.replies[0].text], model_input=result.prompt)


@router.post("/submit", status_code=202, openapi_extra=documented(SubmissionRequest))
def submit(gateway: Current, caller: Developer, body: Body) -> Record:
    """Register a request as the next version of its repo, and start its run."""
    return record(gateway, caller, actions.submit(gateway, caller, body))


@router.get("")
def list_models(gateway: Current, caller: Developer, paging: Paging) -> Page:
    """Records, the newest first."""
    found, total = gateway.ledger.submissions.page(paging.status, paging.limit, paging.offset)
    return Page(models=records(gateway, caller, found), total=total)


@router.get("/{submission_id}")
def show(submission_id: str, gateway: Current, caller: Developer) -> Record:
    """One record."""
    return record(gateway, caller, submission_id)


@router.get("/{submission_id}/logs")
def logs(
    submission_id: str,
    gateway: Current,
    caller: Developer,
    after: Annotated[int, Query(ge=0, lt=2**63)] = 0,
) -> Log:
    """Up to 5,000 lines of your own submission's log, from past the id `after`."""
    managed(gateway, caller, submission_id)
    lines = gateway.ledger.logs.read(submission_id, after)
    return Log(lines=[LogLine(id=x.id, time=iso_time(x.time), text=x.text) for x in lines])


@router.post("/{submission_id}/resubmit", status_code=202)
def resubmit(submission_id: str, gateway: Current, caller: Developer, body: Body) -> Record:
    """Submit the same request as a new version. A body of request fields is laid over it."""
    return record(gateway, caller, actions.resubmit(gateway, caller, submission_id, body))


@router.post("/{submission_id}/deactivate")
def deactivate(submission_id: str, gateway: Current, caller: Developer) -> Record:
    """Take the model out of traffic. Its service goes once its running requests have finished."""
    actions.deactivate(gateway, caller, submission_id)
    return record(gateway, caller, submission_id)


@router.post("/{submission_id}/redeploy")
def redeploy(submission_id: str, gateway: Current, caller: Developer) -> Record:
    """Deploy an inactive or failed model again, with the same id and commit."""
    actions.redeploy(gateway, caller, submission_id)
    return record(gateway, caller, submission_id)


@router.post("/{submission_id}/teardown")
def teardown(submission_id: str, gateway: Current, caller: Developer) -> Record:
    """Start to delete the model's service and weights, for good."""
    actions.tear_down(gateway, caller, submission_id)
    return record(gateway, caller, submission_id)
