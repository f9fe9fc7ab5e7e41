"""Votes in bulk: import them, list and void their batches, and read them back."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request
from pydantic import BaseModel

from paddock.arena.battle_files import read_identified_battles
from paddock.arena.names import join_spellings
from paddock.errors import ConflictError, ForbiddenError
from paddock.gateway.api.bodies import read_bytes
from paddock.gateway.auth import Admin, Developer, managed
from paddock.gateway.state import Current, Gateway
from paddock.ledger.batches import Batch
from paddock.ledger.retention import erase_battle_texts
from paddock.ledger.totals import Winner
from paddock.ledger.votes import CastVote, VotePage

router = APIRouter(tags=["Votes"])

_MAX_IMPORT_MIB = 64
_WINNERS: dict[float, Winner] = {1: "a", 0: "b", 0.5: "tie"}
_FILE = {"requestBody": {"required": True, "content": {"text/csv": {}, "application/jsonl": {}}}}
_PRINTABLE = r"^[^\x00-\x1f]*$"
Limit = Annotated[int, Query(ge=0, le=1000)]
Source = Annotated[
    str | None,
    Query(pattern=_PRINTABLE, description="`live`, `import`, `judge` or `judge:NAME`."),
]


class Imported(BaseModel):
    battles: int
    imported: int
    # The batch of the new rows or, if there are none, the earlier one.
    batch: str
    # The last batch of the rows that were imported before.
    earlier_batch: str | None
    earlier_batch_is_void: bool
    # Names that are no submission's id. They are rated, and are not on the leaderboard.
    outside_models: list[str]
    # From each stray spelling to the name that it was counted for.
    joined_names: dict[str, str]


class BatchList(BaseModel):
    batches: list[Batch]
    total: int


class ChangedBatch(BaseModel):
    batch: str
    votes: int
    voided: bool
    # Its models that were deactivated after it began. Voiding does not bring them back.
    retired_since: list[str]


class VoteList(BaseModel):
    votes: list[CastVote]


def _vote_page(after: Annotated[int, Query(ge=0, lt=2**63)] = 0, limit: Limit = 100) -> VotePage:
    return VotePage(after, limit)


Paged = Annotated[VotePage, Depends(_vote_page)]


def _standings_changed(gateway: Gateway) -> None:
    gateway.board.refresh()
    gateway.matchmaker.clear()
    gateway.champions.clear()


def _import(
    gateway: Gateway, data: bytes, name: str, encoding: str | None, voter: str, all_rows: bool
) -> Imported:
    ledger, read = gateway.ledger, read_identified_battles(data, name, encoding)
    results = [(each.left, each.right, _WINNERS[each.score]) for each, _ in read]
    pairs = dict.fromkeys((a, b) for a, b, _ in results)
    ids = [each.id for each in ledger.submissions.summaries()]
    joined = join_spellings(pairs, ids, ledger.battles.rated_names())
    added = ledger.battles.add_imported(
        results,
        voter,
        name,
        joined,
        identities=[identity for _, identity in read],
        all_rows=all_rows,
    )
    _standings_changed(gateway)
    earlier = added.earlier.batch if added.earlier else None
    return Imported(
        battles=len(results),
        imported=added.votes,
        batch=added.batch or earlier,
        earlier_batch=earlier,
        earlier_batch_is_void=bool(added.earlier and added.earlier.voided),
        outside_models=sorted({joined.get(n, n) for pair in pairs for n in pair} - set(ids)),
        joined_names=joined,
    )


@router.post("/admin/battles/import", openapi_extra=_FILE)
async def import_battles(
    request: Request,
    gateway: Current,
    caller: Admin,
    name: Annotated[str, Query(max_length=300, description="The file's name.")] = "The file",
    encoding: Annotated[str | None, Query(pattern=r"^[\w -]{1,40}$")] = None,
    all_rows: Annotated[bool, Query(description="Also rows that were imported before.")] = False,
) -> Imported:
    """Add a file of battles, of up to 64 MiB, as one batch. Rows imported before are left out."""
    data, name = await read_bytes(request, _MAX_IMPORT_MIB), name.replace("\0", "")
    return await asyncio.to_thread(_import, gateway, data, name, encoding, caller.name, all_rows)


@router.get("/admin/batches")
def list_batches(
    gateway: Current,
    _: Admin,
    limit: Limit = 100,
    offset: Annotated[int, Query(ge=0, lt=2**31)] = 0,
) -> BatchList:
    """Batches of votes, the newest first."""
    batches, total = gateway.ledger.batches.page(limit, offset)
    return BatchList(batches=batches, total=total)


def _set_voided(gateway: Gateway, name: str, voided: bool, by: str) -> ChangedBatch:
    batches = gateway.ledger.batches
    batches.set_voided(name, voided, by)
    _standings_changed(gateway)
    batch = batches.get(name)
    return ChangedBatch(**vars(batch), retired_since=batches.retired_since(name) if voided else [])


@router.post("/admin/batches/{batch}/void")
def void_batch(batch: str, gateway: Current, caller: Admin) -> ChangedBatch:
    """Take a batch's votes out of the ratings. They stay stored."""
    return _set_voided(gateway, batch, True, caller.name)


@router.post("/admin/batches/{batch}/restore")
def restore_batch(batch: str, gateway: Current, caller: Admin) -> ChangedBatch:
    """Let a void batch count again."""
    return _set_voided(gateway, batch, False, caller.name)


@router.get("/batches/{batch}/votes")
def votes_of_batch(batch: str, gateway: Current, caller: Developer, page: Paged) -> VoteList:
    """A batch's votes with the judge's reasons, for its voter and for admins."""
    found = gateway.ledger.batches.get(batch)
    if not caller.manages(found.voter):
        raise ForbiddenError(f"The batch {found.batch} belongs to {found.voter}.")
    return VoteList(votes=gateway.ledger.votes.of_batch(found.batch, page))


def _with_text(gateway: Gateway, votes: list[CastVote], page: VotePage) -> VoteList:
    if not (votes or page.after or gateway.settings.keep_battle_text_days):
        hint = "An admin can set PADDOCK_KEEP_BATTLE_TEXT_DAYS."
        raise ConflictError("Battles do not keep their text here.", hint)
    return VoteList(votes=votes)


@router.get("/models/{submission_id}/losses")
def losses(submission_id: str, gateway: Current, caller: Developer, page: Paged) -> VoteList:
    """The battles that your model lost, with their text, the oldest first."""
    submission = managed(gateway, caller, submission_id)
    return _with_text(gateway, gateway.ledger.votes.lost_by(submission.id, caller.name, page), page)


@router.get("/admin/battles")
def preferences(gateway: Current, _: Admin, page: Paged, source: Source = None) -> VoteList:
    """The battles that count and have a winner, with their text, the oldest first."""
    return _with_text(gateway, gateway.ledger.votes.preferences(source, page), page)


@router.delete("/admin/battles/text")
def erase_text(
    gateway: Current, _: Admin, older_than_days: Annotated[float, Query(ge=0, le=1e5)] = 0
) -> dict[str, int]:
    """Erase battles' conversations and replies before they expire. The votes stay."""
    return {"erased": erase_battle_texts(gateway.ledger.database, older_than_days)}
