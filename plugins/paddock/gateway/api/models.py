"""Submit, read, manage and ask models."""

import re
import socket
from typing import Annotated, Any

from fastapi import APIRouter, Header, Query, Request, Response
from pydantic import BaseModel, Field, field_validator

from paddock.gateway import actions
from paddock.gateway.api.bodies import Body, documented, read_as
from paddock.gateway.api.notices import notice_headers
from paddock.gateway.auth import App, Developer, Viewer, managed
from paddock.gateway.records import Page, PageWanted, record, records
from paddock.gateway.state import Current, Gateway
from paddock.gateway.traffic import calls
from paddock.gateway.traffic.routing import with_model
from paddock.ledger.record import Record
from paddock.ledger.state import iso_time
from paddock.ledger.submissions import matching
from paddock.ledger.tokens import Caller
from paddock.prompts.conversation import Conversation
from paddock.responders.responder import Responder
from paddock.submission.grid import MAX_GRID
from paddock.submission.request import TAG_KEY
from paddock.submission.request import Request as SubmissionRequest
from paddock.submission.schema import Document, FieldError

router = APIRouter(prefix="/models", tags=["Models"])
IdempotencyKey = Annotated[str | None, Header(max_length=255)]


class LogLine(BaseModel):
    id: int
    time: str
    text: str


class Log(BaseModel):
    lines: list[LogLine]


class Predictions(BaseModel, protected_namespaces=()):
    predictions: list[str]
    model_input: str
    # The submission that answered.
    model: str
    # The member through which a blend answered.
    member: str | None = None


class UsersConversation(Conversation):
    user: str | None = Field(None, description="One user stays with one of an alias's models.")


class ManyRequests(Document):
    requests: list[dict[str, Any]] = Field(min_length=1, max_length=MAX_GRID)


class ManyIds(Document):
    submission_ids: list[str] = Field(min_length=1, max_length=10_000)


class Teardown(ManyIds):
    delete_last_copy: bool = Field(False, description="Even if the weights' source has gone.")


class Sources(BaseModel):
    reads_folders_on: str | None = Field(description="The host whose folders you may submit.")
    upload_prefix: str | None = Field(description="Where in S3 to upload any other folder.")


_Text = Annotated[str, Field(pattern=r"^[^\x00]*$")]


class ModelFilters(PageWanted, extra="forbid", protected_namespaces=()):
    tag: list[_Text] = Field([], description="`key:value`, or `key` for any value.")
    model_repo: _Text | None = None
    developer_uid: _Text | None = None
    run_id: _Text | None = None

    @field_validator("tag")
    @classmethod
    def _check_tags(cls, tags: list[str]) -> list[str]:
        if not all(re.fullmatch(f"{TAG_KEY}(:.*)?", tag) for tag in tags):
            raise ValueError("must be `key:value`, or a key alone")
        return tags


@router.post("/{submission_id}/predict", openapi_extra=documented(UsersConversation))
async def predict(
    submission_id: str, request: Request, response: Response, gateway: Current, _: App
) -> Predictions:
    """Sample `best_of` replies to a conversation, and answer with the best."""
    conversation = await read_as(request, UsersConversation.parse)

    async def ask(model: Responder) -> Predictions:
        result = await calls.answer(gateway, model, conversation)
        response.headers.update(notice_headers(result))
        return Predictions(
            predictions=[result.replies[0].text],
            model_input=result.prompt,
            model=model.submission.id,
            member=result.member,
        )

    return await calls.while_connected(
        request, with_model(gateway, submission_id, conversation.user, ask)
    )


@router.post("/submit", status_code=202, openapi_extra=documented(SubmissionRequest))
def submit(
    gateway: Current, caller: Developer, body: Body, idempotency_key: IdempotencyKey = None
) -> Record:
    """Register a request as the next version of its repo, and start its run.

    An `Idempotency-Key` that you have sent before gives that first submission, or a 422 if the
    request differs.
    """
    return record(gateway, caller, actions.submit(gateway, caller, body, idempotency_key))


@router.post("/submit-many", status_code=202, openapi_extra=documented(ManyRequests))
def submit_many(gateway: Current, caller: Developer, body: Body) -> Page:
    """Submit up to 64 requests. None starts unless all are sound, and all are within your limit."""
    ids = actions.submit_many(gateway, caller, ManyRequests.parse(body).requests)
    return _page_of(gateway, caller, ids)


@router.post("/deactivate", openapi_extra=documented(ManyIds))
def deactivate_many(gateway: Current, caller: Developer, body: Body) -> Page:
    """Deactivate several models, or none: a refusal has a line for each id that is at fault."""
    ids = ManyIds.parse(body).submission_ids
    actions.deactivate(gateway, caller, ids)
    return _page_of(gateway, caller, ids)


@router.post("/teardown", openapi_extra=documented(Teardown))
def teardown_many(gateway: Current, caller: Developer, body: Body) -> Page:
    """Tear down several models, or none: a refusal has a line for each id that is at fault."""
    wanted = Teardown.parse(body)
    actions.tear_down(gateway, caller, wanted.submission_ids, wanted.delete_last_copy)
    return _page_of(gateway, caller, wanted.submission_ids)


def _page_of(gateway: Gateway, caller: Caller, ids: list[str]) -> Page:
    found = gateway.ledger.submissions.named(dict.fromkeys(ids))
    return Page(models=records(gateway, caller, found), total=len(found))


@router.get("/sources")
def sources(gateway: Current, caller: Developer) -> Sources:
    """How you can submit a checkpoint that lies in a folder."""
    settings = gateway.settings.acting_for(admin=caller.role == "admin")
    return Sources(
        reads_folders_on=socket.gethostname() if settings.reads_folders else None,
        upload_prefix=next(iter(settings.source_prefixes), None),
    )


@router.get("")
def list_models(gateway: Current, caller: Viewer, wanted: Annotated[ModelFilters, Query()]) -> Page:
    """Records that pass every filter, the newest first."""
    tags = [
        (key, value if colon else None)
        for key, colon, value in (tag.partition(":") for tag in wanted.tag)
    ]
    conditions = matching(
        tags, wanted.run_id, model_repo=wanted.model_repo, developer_uid=wanted.developer_uid
    )
    found, total = gateway.ledger.submissions.page(
        wanted.status, wanted.limit, wanted.offset, *conditions
    )
    return Page(models=records(gateway, caller, found), total=total)


@router.get("/{submission_id}")
def show(submission_id: str, gateway: Current, caller: Viewer) -> Record:
    """One record."""
    return record(gateway, caller, submission_id)


@router.patch("/{submission_id}/tags")
def tag(submission_id: str, gateway: Current, caller: Developer, body: Body) -> Record:
    """Lay an object of tags over the submission's own. A null removes one."""
    if not isinstance(body, dict):
        raise FieldError({"": "the tags must be an object"})
    gateway.ledger.submissions.tag(managed(gateway, caller, submission_id).id, body)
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
def resubmit(
    submission_id: str,
    gateway: Current,
    caller: Developer,
    body: Body,
    idempotency_key: IdempotencyKey = None,
) -> Record:
    """Submit the same request as a new version. A body of request fields is laid over it."""
    return record(
        gateway, caller, actions.resubmit(gateway, caller, submission_id, body, idempotency_key)
    )


@router.post("/{submission_id}/deactivate")
def deactivate(submission_id: str, gateway: Current, caller: Developer) -> Record:
    """Take the model out of traffic. Its service goes once its running requests have finished."""
    actions.deactivate(gateway, caller, [submission_id])
    return record(gateway, caller, submission_id)


@router.post("/{submission_id}/redeploy")
def redeploy(submission_id: str, gateway: Current, caller: Developer) -> Record:
    """Deploy an inactive or failed model again, with the same id and commit."""
    actions.redeploy(gateway, caller, submission_id)
    return record(gateway, caller, submission_id)


@router.post("/{submission_id}/teardown")
def teardown(
    submission_id: str, gateway: Current, caller: Developer, delete_last_copy: bool = False
) -> Record:
    """Start to delete the model's service and weights, for good."""
    actions.tear_down(gateway, caller, [submission_id], delete_last_copy)
    return record(gateway, caller, submission_id)
