"""Which judge a caller may use, on which models, and how its vote is recorded."""

import asyncio
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from paddock.errors import InputError
from paddock.gateway.auth import ForbiddenError
from paddock.gateway.battles import HeldBattle
from paddock.gateway.state import Gateway
from paddock.ledger.aliases import ALIAS_NAME, CHAMPION
from paddock.ledger.batches import Origin
from paddock.ledger.battles import Vote
from paddock.ledger.tokens import Caller
from paddock.prompts.evaluation_set import MAX_RUBRIC, Example
from paddock.responders.clients.protocol import Target
from paddock.responders.judges import BattleJudge, EndpointJudge, RewardJudge, Ruling
from paddock.submission.request import RepoName
from paddock.submission.schema import Document, FieldError

Rubric = Annotated[str, Field(min_length=1, max_length=MAX_RUBRIC)]


class _RewardName(Document):
    judge: RepoName


@dataclass(frozen=True)
class ChosenJudge:
    name: str
    model: BattleJudge

    @property
    def source(self) -> str:
        return f"judge:{self.name}"


def choose_judge(
    gateway: Gateway,
    caller: Caller,
    name: str | None,
    rubric: str | None,
    target: Target | None = None,
) -> ChosenJudge:
    """Only an admin may make the gateway call or load what no setting lists."""
    settings = gateway.settings
    listed = [*settings.endpoints, *settings.reward_models]
    hint = f"The listed judges are: {', '.join(listed)}." if listed else None
    if not (name := name or next(iter(settings.reward_models), None)):
        raise FieldError({"judge": "name one, since PADDOCK_REWARD_MODELS lists none"}, hint)
    if target is None and name not in listed and "/" not in name:
        reason = f"`{name}` is not in PADDOCK_ENDPOINTS, and is no reward model's repo"
        raise FieldError({"judge": reason}, hint)
    if caller.role != "admin" and (target or name not in listed):
        message = "A developer's judge must be in PADDOCK_ENDPOINTS or PADDOCK_REWARD_MODELS."
        raise ForbiddenError(message, hint)
    if target is None and (endpoint := settings.endpoints.get(name)):
        target = Target.declared(endpoint)
    if target:
        return ChosenJudge(name, EndpointJudge(gateway.client, target, rubric))
    if rubric:
        raise FieldError({"rubric": f"{name} is a reward model, which cannot read one"}, hint)
    repo = _RewardName.parse({"judge": name}).judge
    return ChosenJudge(name, RewardJudge(gateway.client, gateway.responders.reward(repo)))


def submission_named(gateway: Gateway, name: str) -> str:
    """The id that an id, an alias or `champion` stands for just now."""
    if name == CHAMPION:
        if not (champions := gateway.board.champions()):
            raise InputError("There is no champion yet.", "Name a submission by its id.")
        return champions[0]
    if ALIAS_NAME.fullmatch(name):
        return gateway.ledger.aliases.require(name).submission_id
    return gateway.ledger.submissions.get(name).id


async def record_ruling(
    gateway: Gateway,
    caller: Caller,
    battle: HeldBattle,
    example: Example,
    ruling: Ruling,
    origin: Origin,
) -> Vote:
    notes = {"reason": ruling.reason or None, "category": example.category or None}
    cast = gateway.ledger.battles.vote
    return await asyncio.to_thread(cast, battle.key, ruling.winner, caller, origin, **notes)
