"""Read and move aliases."""

import asyncio
import contextlib
import time
from typing import Annotated

from fastapi import APIRouter
from pydantic import BaseModel, Field

from paddock.checks.lengths import short_reply
from paddock.errors import ConflictError, NotFoundError, ReplyError
from paddock.gateway.api.bodies import Body, documented
from paddock.gateway.auth import Admin, Viewer
from paddock.gateway.state import Current, Gateway
from paddock.ledger.aliases import Move
from paddock.ledger.entries import Alias
from paddock.ledger.state import iso_time
from paddock.prompts.conversation import Conversation, Message
from paddock.submission.check_states import failed_checks
from paddock.submission.request import Label, Real
from paddock.submission.schema import Document

router = APIRouter(prefix="/aliases", tags=["Aliases"])
_GREETING = Conversation(chat_history=[Message(sender="user", message="Hello.")])


class Reasoned(Document):
    reason: Label | None = None


class Promotion(Reasoned):
    submission_id: Label
    share: Annotated[Real, Field(gt=0, le=1, description="Its part of the traffic.")] = 1


class AliasRecord(BaseModel):
    name: str
    submission_id: str
    candidate: str | None
    share: float | None
    # Where a rollback leads once there is no candidate, and how long that model stays deployed.
    previous: str | None
    previous_kept_until: str | None
    history: list[Move]


class AliasList(BaseModel):
    aliases: list[AliasRecord]


def describe(gateway: Gateway, alias: Alias) -> AliasRecord:
    is_kept = alias.previous and alias.previous_until > time.time()
    return AliasRecord(
        **alias.model_dump(include=set(AliasRecord.model_fields)),
        previous=alias.previous,
        previous_kept_until=iso_time(alias.previous_until) if is_kept else None,
        history=gateway.ledger.aliases.history(alias.name),
    )


@router.get("")
def list_aliases(gateway: Current, _: Viewer) -> AliasList:
    """Each alias with its holder, its candidate and its moves."""
    return AliasList(aliases=[describe(gateway, each) for each in gateway.ledger.aliases.all()])


@router.get("/{name}")
def history(name: str, gateway: Current, _: Viewer) -> list[Move]:
    """An alias's moves, the oldest first, even if it has been removed."""
    if not (moves := gateway.ledger.aliases.history(name.replace("\0", ""))):
        raise NotFoundError(f"There has never been an alias {name}.")
    return moves


def _moved(gateway: Gateway, alias: Alias) -> AliasRecord:
    gateway.aliases.clear()
    return describe(gateway, alias)


async def _require_fit_to_promote(gateway: Gateway, name: str) -> None:
    """Wake a deployed model. Refuse one that failed a check, or that does not answer."""
    submission = await asyncio.to_thread(gateway.ledger.submissions.get, name)
    if submission.status != "deployed":
        # The move refuses it, and says how to deploy it.
        return
    states = {check: report.state for check, report in submission.reports.items()}
    hint = f"`paddock logs {name}` says why."
    if failed := [check for check in failed_checks(states) if gateway.settings.runs_check(check)]:
        raise ConflictError(f"{name} failed a check: {', '.join(failed)}.", hint)
    try:
        model = await gateway.deployed.get(name)
        async with gateway.calling(model):
            await model.answer(gateway.client, _GREETING, short_reply(model))
    except ReplyError as error:
        raise ConflictError(f"{name} cannot answer: {error.message}", error.hint or hint) from None


@router.put("/{name}", openapi_extra=documented(Promotion))
async def promote(name: str, gateway: Current, caller: Admin, body: Body) -> AliasRecord:
    """Point the alias at a deployed model, or with `share` send it a part of the traffic."""
    wanted = Promotion.parse(body)
    await _require_fit_to_promote(gateway, wanted.submission_id)
    return await asyncio.to_thread(_promote, gateway, name, wanted, caller.name)


def _promote(gateway: Gateway, name: str, wanted: Promotion, by: str) -> AliasRecord:
    aliases = gateway.ledger.aliases
    if wanted.share < 1:
        aliases.share(name, wanted.submission_id, wanted.share, by, wanted.reason)
    else:
        hours = gateway.settings.rollback_hours
        aliases.promote(name, wanted.submission_id, by, wanted.reason, rollback_hours=hours)
    return _moved(gateway, aliases.require(name))


@router.post("/{name}/rollback", openapi_extra=documented(Reasoned, required=False))
async def roll_back(name: str, gateway: Current, caller: Admin, body: Body) -> AliasRecord:
    """Take out the alias's candidate, or else wake its previous holder and return to that."""
    aliases, reason = gateway.ledger.aliases, Reasoned.parse(body).reason
    alias = await asyncio.to_thread(aliases.require, name)
    if alias.previous and not alias.candidate:
        # The move refuses one that is not deployed, and says how to deploy it.
        with contextlib.suppress(ConflictError):
            for each in (await gateway.deployed.get(alias.previous)).answerers:
                if each.service:
                    await gateway.responders.router.wake(each.service.name, each.id)
    await asyncio.to_thread(aliases.roll_back, name, caller.name, reason)
    return await asyncio.to_thread(lambda: _moved(gateway, aliases.require(name)))


@router.delete("/{name}", openapi_extra=documented(Reasoned, required=False))
def delete_alias(name: str, gateway: Current, caller: Admin, body: Body) -> dict[str, str]:
    """Remove the name, which frees its models. Its history is kept."""
    gateway.ledger.aliases.delete(name, caller.name, Reasoned.parse(body).reason)
    gateway.aliases.clear()
    return {"deleted": name}
