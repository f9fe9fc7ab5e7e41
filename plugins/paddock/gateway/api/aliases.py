"""Read and move aliases."""

import time
from typing import Annotated

from fastapi import APIRouter
from pydantic import BaseModel, Field

from paddock.gateway.api.bodies import Body, documented
from paddock.gateway.auth import Admin, Viewer
from paddock.gateway.state import Current, Gateway
from paddock.ledger.aliases import Move
from paddock.ledger.entries import Alias
from paddock.ledger.state import iso_time
from paddock.submission.request import Label, Real
from paddock.submission.schema import Document

router = APIRouter(prefix="/aliases", tags=["Aliases"])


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


def _moved(gateway: Gateway, alias: Alias) -> AliasRecord:
    gateway.aliases.clear()
    return describe(gateway, alias)


@router.put("/{name}", openapi_extra=documented(Promotion))
def promote(name: str, gateway: Current, caller: Admin, body: Body) -> AliasRecord:
    """Point the alias at a deployed model, or with `share` send it a part of the traffic."""
    wanted, aliases = Promotion.parse(body), gateway.ledger.aliases
    if wanted.share < 1:
        aliases.share(name, wanted.submission_id, wanted.share, caller.name, wanted.reason)
    else:
        hours = gateway.settings.rollback_hours
        aliases.promote(
            name, wanted.submission_id, caller.name, wanted.reason, rollback_hours=hours
        )
    return _moved(gateway, aliases.require(name))


@router.post("/{name}/rollback", openapi_extra=documented(Reasoned, required=False))
def roll_back(name: str, gateway: Current, caller: Admin, body: Body) -> AliasRecord:
    """Take out the alias's candidate, or else return it to its previous holder."""
    gateway.ledger.aliases.roll_back(name, caller.name, Reasoned.parse(body).reason)
    return _moved(gateway, gateway.ledger.aliases.require(name))


@router.delete("/{name}", openapi_extra=documented(Reasoned, required=False))
def delete_alias(name: str, gateway: Current, caller: Admin, body: Body) -> dict[str, str]:
    """Remove the name, which frees its models. Its history is kept."""
    gateway.ledger.aliases.delete(name, caller.name, Reasoned.parse(body).reason)
    gateway.aliases.clear()
    return {"deleted": name}
