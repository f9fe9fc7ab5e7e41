"""Blind battles, their votes, and the leaderboard that follows from them."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, Field

from paddock.gateway import battles
from paddock.gateway.api.bodies import Body, documented, read_as
from paddock.gateway.api.notices import notice_headers
from paddock.gateway.auth import App, Viewer
from paddock.gateway.records import Page, PageWanted, records
from paddock.gateway.state import Current
from paddock.gateway.traffic import calls
from paddock.ledger.battles import Vote
from paddock.ledger.totals import Winner
from paddock.prompts.conversation import Conversation
from paddock.responders.clients.protocol import Completion
from paddock.submission.schema import Document

router = APIRouter(tags=["Battles"])


class Sides(BaseModel):
    a: str
    b: str


class OpenBattle(BaseModel):
    battle_id: str
    replies: Sides


class _LeaderboardQuery(PageWanted):
    source: str | None = Field(
        None, description="Rate on only `live`, `import`, `judge` or `judge:NAME` votes."
    )
    set: str | None = Field(None, description="Order by the scores on this set.")


class Leaderboard(Page):
    # It follows from all votes, whatever the source.
    champion: str | None
    source: str | None


class Ballot(Document):
    winner: Winner


@router.post("/battles", openapi_extra=documented(Conversation))
async def battle(request: Request, response: Response, gateway: Current, _: App) -> OpenBattle:
    """Ask two deployed models, and answer with their replies, unnamed and in random order."""
    conversation = await read_as(request, Conversation.parse)
    held = await calls.while_connected(request, battles.hold(gateway, conversation))
    response.headers.update(notice_headers(Completion([], was_cut=held.was_cut)))
    return OpenBattle(battle_id=held.key, replies=Sides(a=held.replies[0], b=held.replies[1]))


@router.post("/battles/{battle_id}/vote", openapi_extra=documented(Ballot))
def vote(battle_id: str, gateway: Current, caller: App, body: Body) -> Vote:
    """Cast a battle's one vote, and learn the models. A developer's on its own is not counted."""
    return gateway.ledger.battles.vote(battle_id, Ballot.parse(body).winner, caller)


@router.get("/leaderboard")
def leaderboard(
    gateway: Current, caller: Viewer, view: Annotated[_LeaderboardQuery, Query()]
) -> Leaderboard:
    """Records, the best first. Provisional models follow, and then unrated ones."""
    submissions, board = gateway.ledger.submissions, gateway.board
    ranked = board.ranked(submissions.summaries(view.status), view.source)
    if view.set:
        ranked = board.by_score(ranked, view.set)
    names = [each.id for each in ranked[view.offset :][: view.limit]]
    return Leaderboard(
        models=records(gateway, caller, submissions.named(names), view.source),
        total=len(ranked),
        champion=next(iter(board.champions()), None),
        source=view.source,
    )
