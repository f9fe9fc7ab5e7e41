"""What admins do to the arena: pins, sweeps, imported battles and judged ones."""

import asyncio
from typing import Annotated, Self

from fastapi import APIRouter, Query, Request
from pydantic import BaseModel, Field, model_validator

from paddock.arena.battle_files import read_battles
from paddock.gateway import battles, calls
from paddock.gateway.auth import Admin
from paddock.gateway.bodies import Body, documented, read_bytes
from paddock.gateway.records import record
from paddock.gateway.state import Current, Gateway
from paddock.ledger.battles import Winner
from paddock.ledger.record import Record
from paddock.lifecycle.sweep.plan import SweepPlan
from paddock.prompts.conversation import Conversation
from paddock.responders.clients.protocol import Target
from paddock.responders.judges import BattleJudge, EndpointJudge, RewardJudge
from paddock.submission.request import Label, RepoName
from paddock.submission.schema import Document, FieldError

router = APIRouter(prefix="/admin", tags=["Arena"])

_MAX_IMPORT_MIB = 64
_WINNERS: dict[float, Winner] = {1: "a", 0: "b", 0.5: "tie"}
_FILE = {"requestBody": {"required": True, "content": {"text/csv": {}, "application/jsonl": {}}}}


class SweepRequest(Document):
    dry_run: bool = False


class Sweep(BaseModel):
    run_id: str
    # The run's state in Airflow.
    state: str
    plan: SweepPlan | None = None


class Imported(BaseModel):
    battles: int
    imported: int
    # Names that are no submission's id. They are rated, and are not on the leaderboard.
    outside_models: list[str]


class JudgedBattle(Document):
    conversation: Conversation
    judge: Label | None = Field(None, description="A reward model, or the model at `judge_url`.")
    judge_url: Label | None = None
    judge_api_key: str | None = Field(None, pattern=r"^[!-~]+$")
    between: tuple[str, str] | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.judge_url and not self.judge:
            raise ValueError("`judge` must name the model at `judge_url`")
        if self.between and self.between[0] == self.between[1]:
            raise ValueError("`between` must name two different models")
        return self


class _RewardName(Document):
    judge: RepoName


class Judged(BaseModel):
    battle_id: str
    models: dict[str, str]
    replies: dict[str, str]
    winner: Winner
    source: str


@router.post("/models/{submission_id}/pin")
def pin(submission_id: str, gateway: Current, caller: Admin) -> Record:
    """Keep the sweep from deactivating this model, and from tearing it down."""
    gateway.ledger.submissions.pin(submission_id, True)
    return record(gateway, caller, submission_id)


@router.post("/models/{submission_id}/unpin")
def unpin(submission_id: str, gateway: Current, caller: Admin) -> Record:
    """Leave this model to the sweep again."""
    gateway.ledger.submissions.pin(submission_id, False)
    return record(gateway, caller, submission_id)


@router.post("/sweeps", status_code=202, openapi_extra=documented(SweepRequest, required=False))
def start_sweep(gateway: Current, _: Admin, body: Body) -> Sweep:
    """Trigger `paddock_sweep`."""
    run_id = gateway.airflow.trigger("paddock_sweep", SweepRequest.parse(body).model_dump())
    return Sweep(run_id=run_id, state="queued")


@router.get("/sweeps/{run_id}")
def show_sweep(run_id: str, gateway: Current, _: Admin) -> Sweep:
    """A sweep of the last week: its state, its plan, and each action's outcome."""
    state = gateway.airflow.run_state("paddock_sweep", run_id)
    stored = gateway.ledger.sweeps.get(run_id)
    return Sweep(
        run_id=run_id, state=state, plan=SweepPlan.model_validate(stored) if stored else None
    )


def _import(gateway: Gateway, data: bytes, name: str, voter: str) -> Imported:
    results = [(each.left, each.right, _WINNERS[each.score]) for each in read_battles(data, name)]
    is_new = gateway.ledger.battles.add_imported(results, voter)
    gateway.board.refresh()
    known = {each.id for each in gateway.ledger.submissions.summaries()}
    outside = sorted({model for a, b, _ in results for model in (a, b)} - known)
    return Imported(battles=len(results), imported=len(results) * is_new, outside_models=outside)


@router.post("/battles/import", openapi_extra=_FILE)
async def import_battles(
    request: Request,
    gateway: Current,
    caller: Admin,
    name: Annotated[str, Query(max_length=300, description="For errors.")] = "The file",
) -> Imported:
    """Add a file of battles, of up to 64 MiB: all of it, or nothing. A second time adds nothing."""
    data = await read_bytes(request, _MAX_IMPORT_MIB)
    return await asyncio.to_thread(_import, gateway, data, name, caller.name)


def _judge(gateway: Gateway, wanted: JudgedBattle) -> tuple[str, BattleJudge]:
    if wanted.judge_url and wanted.judge:
        target = Target.parse(wanted.judge_url, wanted.judge, wanted.judge_api_key)
        return wanted.judge, EndpointJudge(gateway.client, target)
    name = wanted.judge or next(iter(gateway.settings.reward_models), None)
    if name is None:
        raise FieldError({"judge": "name one, since PADDOCK_REWARD_MODELS lists none"})
    return name, RewardJudge(gateway.responders.reward(_RewardName.parse({"judge": name}).judge))


@router.post("/battles/judge", openapi_extra=documented(JudgedBattle))
async def judge_battle(request: Request, gateway: Current, caller: Admin, body: Body) -> Judged:
    """Hold one battle, and let a model vote on it."""
    wanted = JudgedBattle.parse(body)
    name, judge = _judge(gateway, wanted)

    async def decide() -> Judged:
        held = await battles.hold(gateway, wanted.conversation, wanted.between)
        winner, source = await judge.vote(wanted.conversation, *held.replies), f"judge:{name}"
        cast = gateway.ledger.battles.vote
        vote = await asyncio.to_thread(cast, held.key, winner, caller, source)
        replies = dict(zip("ab", held.replies, strict=True))
        return Judged(
            battle_id=held.key, models=vote.models, replies=replies, winner=winner, source=source
        )

    return await calls.while_connected(request, decide())
