"""Battles on which a model votes."""

import asyncio

from fastapi import APIRouter, Request
from pydantic import BaseModel, Field

from paddock.errors import ForbiddenError
from paddock.evaluation.request import Scoring
from paddock.evaluation.runner import WINNERS
from paddock.evaluation.scorers.choosing import choose_scorer, open_scorer
from paddock.gateway import battles
from paddock.gateway.api.bodies import Body, documented
from paddock.gateway.auth import Developer
from paddock.gateway.state import Current, Gateway
from paddock.gateway.traffic import calls
from paddock.ledger.batches import Origin
from paddock.ledger.replies import KeptReply
from paddock.ledger.sets import SetContents
from paddock.ledger.tokens import Caller
from paddock.ledger.totals import Winner
from paddock.prompts.evaluation_set import Example
from paddock.submission.request import Label
from paddock.submission.schema import FieldError

router = APIRouter(tags=["Evaluation"])


class JudgedBattle(Example):
    judge: Label | None = Field(
        None, description="A name in `PADDOCK_ENDPOINTS`, a reward model, or one at `judge_url`."
    )
    judge_url: Label | None = None
    judge_api_key: str | None = Field(None, pattern=r"^[!-~]+$")
    between: tuple[Label, Label] | None = Field(None, description="Ids, aliases or `champion`.")
    run: Label | None = Field(None, description="Your battles with one `run` form one batch.")
    label: Label | None = Field(None, description="For the list of batches.")
    private: bool = Field(False, description="Keep it out of the ratings, as a developer's is.")


class Judged(BaseModel):
    battle_id: str
    models: dict[str, str]
    replies: dict[str, str]
    winner: Winner
    reason: str
    category: str
    source: str
    batch: str
    counted: bool


def _sides(gateway: Gateway, caller: Caller, between: tuple[str, ...]) -> list[str]:
    ids = list(map(gateway.board.submission_named, between))
    if len(set(ids)) < len(ids):
        raise FieldError({"between": "must name two different models"})
    owners = [each.developer_uid for each in gateway.ledger.submissions.named(ids)]
    if caller.role != "admin" and not any(map(caller.manages, owners)):
        hint = "Name it and one other, with `--between`."
        raise ForbiddenError("A developer can evaluate only a submission of their own.", hint)
    return ids


@router.post("/battles/judge", openapi_extra=documented(JudgedBattle))
async def judge_battle(request: Request, gateway: Current, caller: Developer, body: Body) -> Judged:
    """Hold one battle, and let a model vote on it. Only an admin's moves the ratings."""
    wanted, rows, settings = JudgedBattle.parse(body), SetContents(), gateway.settings
    scoring = Scoring.parse(
        wanted.model_dump(include={"judge", "judge_url"}) | {"rubric": wanted.rubric or None}
    )
    rows.count(wanted)
    name, _ = choose_scorer(scoring, rows, [], settings, is_admin=caller.role == "admin")
    scoring = scoring.model_copy(update={"judge": name})
    scorer = open_scorer(
        scoring, wanted.judge_api_key, gateway.client, gateway.responders, settings
    )
    sides = await asyncio.to_thread(_sides, gateway, caller, wanted.between or ())
    is_public = caller.role == "admin" and not wanted.private
    origin = Origin(f"judge:{name}", caller.name, wanted.run, wanted.label, is_public)

    async def decide() -> Judged:
        held = await battles.hold(gateway, wanted.conversation, sides)
        mark = await scorer.mark(wanted, KeptReply([held.replies[0]]), KeptReply([held.replies[1]]))
        winner = WINNERS[mark.outcome]
        notes = {"reason": mark.reason or None, "category": wanted.category or None}
        vote = await asyncio.to_thread(
            gateway.ledger.battles.vote, held.key, winner, caller, origin, **notes
        )
        return Judged(
            battle_id=held.key,
            replies=dict(zip("ab", held.replies, strict=True)),
            winner=winner,
            reason=mark.reason,
            category=wanted.category,
            source=origin.source,
            **vars(vote),
        )

    return await calls.while_connected(request, decide())
