"""The submit form, and its preview of the prompt."""

import asyncio
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response

from paddock.errors import PaddockError
from paddock.gateway import actions
from paddock.gateway.api.failures import status_of
from paddock.gateway.auth import managed
from paddock.gateway.pages import form
from paddock.gateway.pages.preview import Previews
from paddock.gateway.pages.rendering import redirect, render
from paddock.gateway.pages.session import Developer, Posted
from paddock.gateway.state import Current, Gateway
from paddock.lifecycle.submit.admission import admit, without_defaults
from paddock.prompts.conversation import Conversation
from paddock.redaction import redact
from paddock.submission.request import Request as SubmissionRequest
from paddock.submission.schema import FieldError
from paddock.weights.source.hub_refusals import RepoUnavailableError, RevisionMissingError
from paddock.weights.source.subfolder import SubfolderError

router = APIRouter(prefix="/submit")

_SAMPLE = {
    "bot_name": "Mara",
    "user_name": "Sam",
    "memory": "Mara keeps a lighthouse.",
    "prompt": "A storm is coming.",
    "greeting": "Who is out there in this weather?",
    "message": "May I come in?",
}


def _page(
    request: Request, gateway: Gateway, fields: dict[str, str], status: int = 200, **more: Any
) -> Response:
    settings = gateway.settings
    values = form.blank_fields(settings) | _SAMPLE | {"from": ""} | fields
    context = {"errors": {}, "prompt": None, "budget": None, "no_preview": None, **more}
    context["is_returned"] = request.method == "POST"
    return render(
        request, "submit.html", status, values=values, sections=form.sections(settings), **context
    )


def _explain(error: PaddockError) -> str:
    return redact(error.with_hint)


def _errors(error: PaddockError) -> dict[str, str]:
    if isinstance(error, RepoUnavailableError | RevisionMissingError):
        return {
            "revision" if isinstance(error, RevisionMissingError) else "model_repo": _explain(error)
        }
    if isinstance(error, SubfolderError):
        return {"subfolder": _explain(error)}
    if not isinstance(error, FieldError):
        return {"": _explain(error)}
    placed = form.beside_fields(error.problems)
    return {name: f"{why}. {error.hint}" if error.hint else why for name, why in placed.items()}


def _conversation(fields: dict[str, str]) -> Conversation:
    sample = {name: fields.get(name, default) for name, default in _SAMPLE.items()}
    turns = (("bot", sample.pop("greeting")), ("", sample.pop("message")))
    history = [{"sender": sender, "message": text} for sender, text in turns if text]
    # An empty name is the default one.
    return Conversation.parse(
        {name: text for name, text in sample.items() if text} | {"chat_history": history}
    )


@router.get("")
def show(
    request: Request,
    gateway: Current,
    caller: Developer,
    source: Annotated[str, Query(alias="from")] = "",
) -> Response:
    fields = {}
    if source:
        old = managed(gateway, caller, source)
        fields = form.fields_of(without_defaults(old, gateway.settings))
    return _page(request, gateway, fields | {"from": source})


@router.post("")
def submit(request: Request, gateway: Current, caller: Developer, fields: Posted) -> Response:
    try:
        owner = (
            managed(gateway, caller, fields["from"]).developer_uid if fields.get("from") else None
        )
        name = actions.submit(gateway, caller, form.request_of(fields), owner=owner)
        return redirect(f"/submissions/{name}")
    except PaddockError as error:
        return _page(request, gateway, fields, status_of(error), errors=_errors(error))


async def _preview(
    previews: Previews, wanted: SubmissionRequest, fields: dict[str, str], admin: bool
) -> dict[str, Any]:
    prompt, budget = await previews.prompt(wanted, _conversation(fields), admin=admin)
    outcome: dict[str, Any] = {"prompt": prompt, "budget": budget}
    try:
        return outcome | {"weights": await previews.weights(wanted, admin=admin)}
    except (FieldError, SubfolderError) as error:
        return outcome | {"errors": _errors(error)}
    except PaddockError as error:
        return outcome | {"no_weights": _explain(error)}


@router.post("/preview")
async def preview(
    request: Request, gateway: Current, caller: Developer, fields: Posted
) -> Response:
    previews, admin = request.app.state.previews, caller.role == "admin"
    try:
        settings = gateway.settings.acting_for(admin=admin)
        wanted = await asyncio.to_thread(admit, form.request_of(fields), settings)
        outcome = await _preview(previews, wanted, fields, admin) if wanted.is_hosted else {}
    except PaddockError as error:
        is_marked = isinstance(error, FieldError) or "" not in _errors(error)
        outcome = {"errors": _errors(error)} if is_marked else {"no_preview": _explain(error)}
    return await asyncio.to_thread(_page, request, gateway, fields, **outcome)
