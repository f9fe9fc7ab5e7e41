"""Chat and blind battles. Their scripts post to the API's own handlers, let in by the cookie."""

from fastapi import APIRouter, Request, Response

from paddock.errors import NotFoundError
from paddock.gateway.api import battles, models
from paddock.gateway.api.bodies import Body
from paddock.gateway.pages.rendering import render
from paddock.gateway.pages.session import App
from paddock.gateway.state import Current

router = APIRouter()


@router.get("/chat")
def chat_page(request: Request, gateway: Current, _: App, model: str = "") -> Response:
    deployed = gateway.board.ranked(gateway.ledger.submissions.summaries("deployed"))
    down = gateway.down()
    deployed = [each for each in deployed if each.id not in down]
    is_missing = bool(model) and all(each.id != model for each in deployed)
    return render(request, "chat.html", deployed=deployed, chosen=model, is_missing=is_missing)


@router.post("/chat/completions")
def without_v1() -> None:
    raise NotFoundError("OpenAI's protocol is at /v1/chat/completions.", "End the base URL in /v1.")


@router.post("/chat/{submission_id}")
async def reply(
    submission_id: str, request: Request, response: Response, gateway: Current, caller: App
) -> models.Predictions:
    return await models.predict(submission_id, request, response, gateway, caller)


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
