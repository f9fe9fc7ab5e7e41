"""Blind battles, their votes, and the leaderboard that follows from them."""

from fastapi import APIRouter, Request
from pydantic import BaseModel

from paddock.gateway import battles, calls
from paddock.gateway.auth import App, Developer
from paddock.gateway.bodies import Body, documented
from paddock.gateway.records import Page, Paging, records
from paddock.gateway.state import Current
from paddock.ledger.battles import Vote, Winner
from paddock.prompts.conversation import Conversation
from paddock.submission.schema import Document

router = APIRouter(tags=["Battles"])


class Sides(BaseModel):
    a: str
    b: str


class OpenBattle(BaseModel):
    battle_id: str
    replies: Sides


class Ballot(Document):
    winner: Winner


@router.post("/battles", openapi_extra=documented(Conversation))
async def battle(request: Request, gateway: Current, _: App, body: Body) -> OpenBattle:
    """Ask two deployed models, and answer with their replies, unnamed and in random order."""
    held = await calls.while_connected(request, battles.hold(gateway, Conversation.parse(body)))
    return OpenBattle(battle_id=held.key, replies=Sides(a=held.replies[0], b=held.replies[1]))


@router.post("/battles/{battle_id}/vote", openapi_extra=documented(Ballot))
def vote(battle_id: str, gateway: Current, caller: App, body: Body) -> Vote:
    """Cast a battle's one vote, and learn the models. A developer's on its own is not counted."""
    return gateway.ledger.battles.vote(battle_id, Ballot.parse(body).winner, caller)


@router.get("/leaderboard")
def leaderboard(gateway: Current, caller: Developer, paging: Paging) -> Page:
    """Records, the best first. Unrated models follow, the newest first."""
    submissions = gateway.ledger.submissions
    ranked = gateway.board.ranked(submissions.summaries(paging.status))
    names = [each.id for each in ranked[paging.offset :][: paging.limit]]
    return Page(models=records(gateway, caller, submissions.named(names)), total=len(ranked))
