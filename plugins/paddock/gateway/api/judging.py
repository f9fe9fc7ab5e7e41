"""Battles on which a model votes."""

import asyncio
from typing import Self

from fastapi import APIRouter, Request
from pydantic import BaseModel, Field, model_validator

from paddock.gateway import battles
from paddock.gateway.api.bodies import Body, documented
from paddock.gateway.auth import Developer, ForbiddenError
from paddock.gateway.judging import choose_judge, record_ruling, submission_named
from paddock.gateway.state import Current, Gateway
from paddock.gateway.traffic import calls
from paddock.ledger.batches import Origin
from paddock.ledger.tokens import Caller
from paddock.ledger.totals import Winner
from paddock.prompts.evaluation_set import Example
from paddock.responders.clients.protocol import Target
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

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.judge_url and not self.judge:
            raise ValueError("`judge` must name the model at `judge_url`")
        return self

    @property
    def target(self) -> Target | None:
        if not (self.judge_url and self.judge):
            return None
        return Target.parse(self.judge_url, self.judge, self.judge_api_key)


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
    ids = [submission_named(gateway, name) for name in between]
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
    wanted = JudgedBattle.parse(body)
    judge = choose_judge(gateway, caller, wanted.judge, wanted.rubric, wanted.target)
    sides = await asyncio.to_thread(_sides, gateway, caller, wanted.between or ())
    is_public = caller.role == "admin" and not wanted.private
    origin = Origin(judge.source, caller.name, wanted.run, wanted.label, is_public)

    async def decide() -> Judged:
        held = await battles.hold(gateway, wanted.conversation, sides)
        ruling = await judge.model.vote(wanted, *held.replies)
        vote = await record_ruling(gateway, caller, held, wanted, ruling, origin)
        return Judged(
            battle_id=held.key,
            replies=dict(zip("ab", held.replies, strict=True)),
            winner=ruling.winner,
            reason=ruling.reason,
            category=wanted.category,
            source=judge.source,
            **vars(vote),
        )

    return await calls.while_connected(request, decide())
