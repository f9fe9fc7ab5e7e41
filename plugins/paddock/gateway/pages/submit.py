"""The submit form, and its preview of the prompt."""

import asyncio
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response

from paddock.errors import PaddockError
from paddock.gateway import actions
from paddock.gateway.auth import managed
from paddock.gateway.failures import status_of
from paddock.gateway.pages import form
from paddock.gateway.pages.preview import Previews
from paddock.gateway.pages.rendering import redirect, render
from paddock.gateway.pages.session import Developer, Posted
from paddock.gateway.state import Current, Gateway
from paddock.lifecycle.submit.admission import admit
from paddock.prompts.conversation import Conversation
from paddock.redaction import redact
from paddock.submission.schema import FieldError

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
    return render(
        request, "submit.html", status, values=values, sections=form.sections(settings), **context
    )


def _explain(error: PaddockError) -> str:
    return redact(error.with_hint)


def _errors(error: PaddockError) -> dict[str, str]:
    if not isinstance(error, FieldError):
        return {"": _explain(error)}
    placed = form.beside_fields(error.problems)
    return {name: f"{why}. {error.hint}" if error.hint else why for name, why in placed.items()}


def _conversation(fields: dict[str, str]) -> Conversation:
    sample = {name: fields.get(name, default) for name, default in _SAMPLE.items()}
    turns = (("bot", sample.pop("greeting")), ("", sample.pop("message")))
    history = [{"sender": sender, "message": text} for sender, text in turns if text]
    return Conversation.parse(sample | {"chat_history": history})


@router.get("")
def show(
    request: Request,
    gateway: Current,
    caller: Developer,
    source: Annotated[str, Query(alias="from")] = "",
) -> Response:
    fields = form.fields_of(managed(gateway, caller, source).request) if source else {}
    return _page(request, gateway, fields | {"from": source})


@router.post("")
def submit(request: Request, gateway: Current, caller: Developer, fields: Posted) -> Response:
    try:
        return redirect(f"/submissions/{actions.submit(gateway, caller, form.request_of(fields))}")
    except PaddockError as error:
        return _page(request, gateway, fields, status_of(error), errors=_errors(error))


@router.post("/preview")
async def preview(request: Request, gateway: Current, _: Developer, fields: Posted) -> Response:
    previews: Previews = request.app.state.previews
    outcome: dict[str, Any]
    try:
        wanted = await asyncio.to_thread(admit, form.request_of(fields), gateway.settings)
        prompt = await previews.prompt(wanted, _conversation(fields))
        outcome = {"prompt": prompt, "budget": wanted.generation_params.max_input_tokens}
        try:
            outcome["weights"] = await previews.weights(wanted)
        except PaddockError as error:
            outcome["no_weights"] = _explain(error)
    except FieldError as error:
        outcome = {"errors": _errors(error)}
    except PaddockError as error:
        outcome = {"no_preview": _explain(error)}
    return await asyncio.to_thread(_page, request, gateway, fields, **outcome)
