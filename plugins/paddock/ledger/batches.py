"""Batches: the votes of one import, one run, or one voter's day, which can be voided together."""

import contextlib
import json
import secrets
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, func, select, update

from paddock.errors import NotFoundError
from paddock.ledger.database import Database
from paddock.ledger.ratings import rewind_published
from paddock.ledger.schema import batches, battles, players, submissions
from paddock.ledger.state import iso_time
from paddock.ledger.totals import add_to_totals

LIVE, IMPORT = "live", "import"
# A batch that is void though nobody has voided it is still being imported, and is not shown.
_IS_ARRIVING = batches.c.voided & (batches.c.changes == 0)


@dataclass(frozen=True)
class Origin:
    """Votes with one origin share a batch. Without a `run`, each day has its own."""

    source: str
    voter: str
    run: str | None = None
    # Such as a file's name.
    label: str | None = None
    # Otherwise its votes never reach the ratings.
    is_public: bool = True


@dataclass(frozen=True)
class Batch:
    batch: str
    source: str
    voter: str
    label: str | None
    time: str
    votes: int
    public: bool
    voided: bool
    # Who last voided or restored it, and when.
    changed_by: str | None
    changed_at: str | None


def join_batch(database: Database, connection: Connection, origin: Origin) -> Row[Any]:
    """The batch, made if need be. Nobody can void it until this transaction ends."""
    now = time.time()
    when = f"run {origin.run}" if origin.run else f"day {now // 86400:.0f}"
    key = f"{when} {json.dumps([origin.source, origin.voter, origin.is_public])}"
    query = select(batches).where(batches.c.key == key).with_for_update(read=True)
    while (row := connection.execute(query).first()) is None:
        statement = database.upsert(batches).values(
            name=f"{origin.source.partition(':')[0]}-{secrets.token_hex(4)}",
            key=key,
            source=origin.source,
            voter=origin.voter,
            label=origin.label,
            time=now,
            public=origin.is_public,
            voided=False,
            changes=0,
        )
        connection.execute(statement.on_conflict_do_nothing())
    return row


@contextlib.contextmanager
def arriving_batch(database: Database, origin: Origin) -> Iterator[Row[Any]]:
    """A new batch that is void. If it still is after the block, it goes with its votes."""
    with database.write() as connection:
        batch = join_batch(database, connection, origin)
        connection.execute(update(batches).filter_by(id=batch.id).values(voided=True))
    try:
        yield batch
    finally:
        discard_arriving(database, batches.c.id == batch.id)


def discard_arriving(database: Database, which: ColumnElement[bool]) -> int:
    """Returns how many votes they had."""
    ids = select(batches.c.id).where(_IS_ARRIVING, which)
    count = database.delete_rows(battles, select(battles.c.id).where(battles.c.batch.in_(ids)))
    database.delete_rows(batches, ids)
    return count


def _named(name: str) -> ColumnElement[bool]:
    return (batches.c.name == name.strip().replace("\0", "")) & ~_IS_ARRIVING


def _missing(name: str) -> NotFoundError:
    return NotFoundError(f"There is no batch {name}.", "`paddock battles batches` lists them.")


def _players_of(batch: int) -> ColumnElement[bool]:
    sides = (select(battles.c[side]).where(battles.c.batch == batch) for side in "ab")
    return players.c.id.in_(next(sides).union(next(sides)))


@dataclass(frozen=True)
class Batches:
    database: Database

    def _read(self, *conditions: ColumnElement[bool], limit: int, offset: int = 0) -> list[Batch]:
        query = select(batches).where(*conditions).order_by(batches.c.id.desc())
        with self.database.read() as connection:
            rows = connection.execute(query.limit(limit).offset(offset)).all()
            counts = select(battles.c.batch, func.count()).group_by(battles.c.batch)
            counts = counts.where(battles.c.batch.in_([row.id for row in rows]))
            votes = dict(connection.execute(counts).all())
        return [
            Batch(
                *(row.name, row.source, row.voter, row.label, iso_time(row.time)),
                *(votes.get(row.id, 0), row.public, row.voided, row.changed_by),
                changed_at=row.changed_at and iso_time(row.changed_at),
            )
            for row in rows
        ]

    def page(self, limit: int, offset: int) -> tuple[list[Batch], int]:
        """The newest first, and how many there are."""
        with self.database.read() as connection:
            total = connection.execute(select(func.count()).where(~_IS_ARRIVING)).scalar_one()
        return self._read(~_IS_ARRIVING, limit=limit, offset=offset), total

    def get(self, name: str) -> Batch:
        if not (found := self._read(_named(name), limit=1)):
            raise _missing(name)
        return found[0]

    def set_voided(self, name: str, voided: bool, by: str) -> None:
        """Take its votes out of the totals, or put them back. A second time does nothing."""
        with self.database.write(exclusive=True) as connection:
            query = select(batches).where(_named(name)).with_for_update()
            if (batch := connection.execute(query).first()) is None:
                raise _missing(name)
            if batch.voided == voided:
                return
            changes = {"voided": voided, "changed_by": by, "changed_at": time.time()}
            # What the voter casts later that day starts a new batch. The rest of a run does not.
            key = batch.key if batch.key and batch.key.startswith("run ") else None
            statement = update(batches).where(batches.c.id == batch.id)
            connection.execute(statement.values(**changes, key=key, changes=batch.changes + 1))
            result = battles.c.a, battles.c.b, battles.c.winner
            votes = select(*result, func.count()).group_by(*result)
            rows = connection.execute(votes.where(battles.c.batch == batch.id, battles.c.counted))
            counts = {(a, b, winner): -n if voided else n for a, b, winner, n in rows}
            add_to_totals(self.database, connection, counts, batch.source)
            if voided and counts:
                names = select(players.c.name).where(_players_of(batch.id))
                rewind_published(connection, names, batch.time)

    def retired_since(self, name: str) -> list[str]:
        """Its submissions that have been deactivated since it began, perhaps on its votes."""
        with self.database.read() as connection:
            batch = connection.execute(select(batches).where(_named(name))).one()
            query = select(submissions.c.id).where(
                submissions.c.id.in_(select(players.c.name).where(_players_of(batch.id))),
                submissions.c.status.in_(("inactive", "torndown")),
                submissions.c.status_at >= batch.time,
            )
            return sorted(connection.scalars(query)) if batch.public else []
