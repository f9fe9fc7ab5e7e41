"""Chat and blind battles. Their scripts post to the API's own handlers, let in by the cookie."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from paddock.errors import NotFoundError
from paddock.gateway.api import battles, models
from paddock.gateway.api.bodies import Body
from paddock.gateway.pages.rendering import render
from paddock.gateway.pages.session import App
from paddock.gateway.state import Current
from paddock.ledger.schema import submissions

router = APIRouter()


@router.get("/chat")
def chat_page(request: Request, gateway: Current, _: App, model: str = "") -> Response:
    deployed = gateway.board.ranked(gateway.ledger.submissions.summaries("deployed"))
    down = gateway.down()
    deployed = [each for each in deployed if each.id not in down]
    aliases = {each.name: each.submission_id for each in gateway.ledger.aliases.all()}
    is_missing = bool(model) and model not in aliases and all(each.id != model for each in deployed)
    choices = {"deployed": deployed, "aliases": aliases, "chosen": model, "is_missing": is_missing}
    return render(request, "chat.html", **choices)


@router.get("/waking")
def waking(
    gateway: Current, _: App, model: Annotated[list[str], Query(max_length=2)]
) -> dict[str, float | None]:
    """Whether any of these models is not awake yet, and how long its wake took last time."""
    found = gateway.ledger.submissions.where(
        submissions.c.id.in_(n.replace("\0", "") for n in model)
    )
    sleepers = [e.service for e in found if e.service and e.service.phase in ("asleep", "waking")]
    return {"seconds": max(each.wake_seconds or 0 for each in sleepers) if sleepers else None}


@router.post("/chat/completions")
def without_v1() -> None:
    raise NotFoundError("OpenAI's protocol is at /v1/chat/completions.", "End the base URL in /v1.")


@router.post("/chat/{submission_id}")
async def reply(
    submission_id: str, request: Request, response: Response, gateway: Current, caller: App
) -> dict[str, object]:
    answer = await models.predict(submission_id, request, response, gateway, caller)
    names = [answer.model, *filter(None, [answer.member])]
    found = await asyncio.to_thread(gateway.ledger.submissions.named, names)
    author = found[-1].request.model_name or found[-1].id
    return {
        **dict(answer),
        "author": author + " (an outside model)" * bool(found[-1].request.endpoint),
    }


@router.get("/battle")
def battle_page(request: Request, gateway: Current, _: App) -> Response:
    deployed = gateway.ledger.submissions.summaries("deployed")
    return render(request, "battle.html", deployed=len(deployed))


@router.post("/battle")
async def battle(
    request: Request, response: Response, gateway: Current, caller: App
) -> battles.OpenBattle:
    return await battles.battle(request, response, gateway, caller)


@router.post("/battle/{battle_id}")
def vote(battle_id: str, gateway: Current, caller: App, body: Body) -> dict[str, object]:
    cast = battles.vote(battle_id, gateway, caller, body)
    sides = zip(cast.models, gateway.ledger.submissions.named([*cast.models.values()]), strict=True)
    names = {side: each.request.model_name or each.id for side, each in sides}
    return {**vars(cast), "names": names}
