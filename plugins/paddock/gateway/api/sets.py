"""Store and read sets."""

import asyncio
import contextlib
import re
import tempfile
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Query, Request
from pydantic import BaseModel

from paddock.errors import ForbiddenError, InputError, NotFoundError
from paddock.evaluation.starting import expiry, usable_set
from paddock.gateway.api.bodies import chunks_within
from paddock.gateway.auth import Developer, Viewer
from paddock.gateway.state import Current, Gateway
from paddock.ledger.sets import MAX_SET_BYTES, StoredSet
from paddock.ledger.state import Json
from paddock.ledger.tokens import Caller
from paddock.prompts.evaluation_set import iter_examples

router = APIRouter(prefix="/sets", tags=["Evaluation"])
_FILE_BODY = {"requestBody": {"required": True, "content": {"application/octet-stream": {}}}}


class AddedSet(StoredSet):
    unused_fields: list[str]


class SetList(BaseModel):
    sets: list[StoredSet]


class SetPage(StoredSet):
    conversations: list[Json]


def _require_owner(gateway: Gateway, caller: Caller, name: str) -> None:
    if not caller.manages((found := gateway.ledger.sets.get(name)).owner):
        raise ForbiddenError(f"The set {found.name} belongs to {found.owner}.")


def store_file(
    gateway: Gateway, caller: Caller, name: str | None, path: Path, encoding: str | None
) -> AddedSet:
    """With no name, it is kept only for as long as an evaluation's texts are."""
    unused: set[str] = set()
    if name is not None:
        if not re.fullmatch(r"\w[\w.-]{0,62}", name):
            raise InputError("A set's name is up to 63 letters, digits and `_.-`.")
        with contextlib.suppress(NotFoundError):
            _require_owner(gateway, caller, name)
    expires_at = None if name else expiry(gateway.settings)
    try:
        rows = iter_examples(path, encoding, unused)
        label = name or re.sub(r"[^\w.-]", "-", path.name)
        stored = gateway.ledger.sets.add(label, caller.name, rows, expires_at)
    except InputError as error:
        raise InputError(error.message.replace(f"{path.parent}/", ""), error.hint) from None
    return AddedSet(**dict(stored), unused_fields=sorted(unused))


def safe_file_name(typed: str | None) -> str:
    return re.sub(r"^.*[/\\]|[\x00-\x1f]|^\.+$", "", typed or "")[-60:].strip(".") or "set"


@router.post("", status_code=201, openapi_extra=_FILE_BODY)
async def add_set(
    request: Request,
    gateway: Current,
    caller: Developer,
    name: str | None = None,
    file: Annotated[str | None, Query(description="The file's name, for its kind.")] = None,
    encoding: str | None = None,
) -> AddedSet:
    """Store a file as the next version of a set. One with no `name` is yours alone, and expires."""
    with tempfile.TemporaryDirectory() as folder:
        with (path := Path(folder, safe_file_name(file))).open("wb") as spooled:
            async for chunk in chunks_within(request, MAX_SET_BYTES >> 20):
                spooled.write(chunk)
        return await asyncio.to_thread(store_file, gateway, caller, name, path, encoding)


@router.get("")
def list_sets(gateway: Current, _: Viewer) -> SetList:
    """The latest version of each set."""
    return SetList(sets=gateway.ledger.sets.latest())


@router.get("/{name}")
def show_set(
    name: str,
    gateway: Current,
    caller: Developer,
    limit: Annotated[int, Query(ge=0, le=10_000)] = 1000,
    offset: Annotated[int, Query(ge=0, lt=2**31)] = 0,
) -> SetPage:
    """A set's rows, as they were read. `NAME@3` is one version."""
    found = usable_set(gateway.ledger, name, caller)
    rows = [
        each.model_dump(include={"expected", "category", "rubric"})
        | {"messages": each.as_messages(), "assert": each.model_dump()["assertions"]}
        for each in gateway.ledger.sets.examples(found.id, limit, offset)
    ]
    return SetPage(**dict(found), conversations=rows)


@router.delete("/{name}")
def remove_set(name: str, gateway: Current, caller: Developer) -> SetList:
    """Erase a set, with the replies to it. The scores of its evaluations stay."""
    _require_owner(gateway, caller, name)
    return SetList(sets=gateway.ledger.sets.remove(name))
