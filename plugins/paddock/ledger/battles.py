"""Battles and their votes."""

import secrets
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

from sqlalchemy import Connection, Row, func, insert, select, update

from paddock.errors import ConflictError, NotFoundError
from paddock.ledger import imports
from paddock.ledger.batches import IMPORT, LIVE, Origin, arriving_batch, join_batch
from paddock.ledger.database import SHORT_WRITE_ROWS, Database
from paddock.ledger.schema import batches, battles, players, submissions, vote_sources
from paddock.ledger.state import Json, Submission
from paddock.ledger.tokens import Caller
from paddock.ledger.totals import Counts, Totals, Winner, add_to_totals, read_totals

_ROWS = 10_000


@dataclass(frozen=True)
class Vote:
    models: dict[str, str]
    counted: bool
    batch: str


@dataclass(frozen=True)
class JudgedVote:
    # The same judge, models and row give the same key.
    key: str
    a: Submission
    b: Submission
    winner: Winner
    reason: str | None
    category: str | None
    text: Json


@dataclass(frozen=True)
class Addition:
    """What an import has added: nothing, if `batch` is None."""

    batch: str | None
    votes: int
    earlier: imports.Earlier | None


@dataclass(frozen=True)
class Battles:
    database: Database

    def _players(self, connection: Connection, trials: dict[str, int]) -> dict[str, int]:
        ids: dict[str, int] = {}
        names = sorted(trials)
        for start in range(0, len(names), _ROWS):
            batch = names[start : start + _ROWS]
            query = select(players).where(players.c.name.in_(batch))
            for is_first_look in (True, False):
                ids |= {
                    r.name: r.id for r in connection.execute(query) if r.trial == trials[r.name]
                }
                # Only the missing are inserted, since PostgreSQL spends an id on each conflict.
                rows = [{"name": name, "trial": trials[name]} for name in batch if name not in ids]
                if not (rows and is_first_look):
                    break
                connection.execute(self.database.upsert(players).on_conflict_do_nothing(), rows)
        return ids

    def open(self, a: Submission, b: Submission, text: Json | None = None, days: float = 0) -> str:
        """Record a battle that waits for its vote, and return its key. Keep `text` for `days`."""
        key, now = secrets.token_hex(16), time.time()
        with self.database.write() as connection:
            ids = self._players(connection, {a.id: a.attempt, b.id: b.attempt})
            row = {"key": key, "time": now, "a": ids[a.id], "b": ids[b.id]}
            row |= {"text": text, "text_expires_at": now + days * 86400} if days else {}
            connection.execute(insert(battles).values(**row, counted=False))
        return key

    def vote(
        self,
        key: str,
        winner: Winner,
        voter: Caller,
        origin: Origin | None = None,
        *,
        reason: str | None = None,
        category: str | None = None,
    ) -> Vote:
        """Without an origin, it is a live vote."""
        query = select(battles).where(battles.c.key == key.replace("\0", "")).with_for_update()
        with self.database.write() as connection:
            if (battle := connection.execute(query).first()) is None:
                raise NotFoundError(f"There is no battle {key}.")
            sides = (
                select(players.c.id, players.c.name, submissions.c.developer_uid)
                .join(submissions, submissions.c.id == players.c.name)
                .where(players.c.id.in_((battle.a, battle.b)))
            )
            rows = {row.id: row for row in connection.execute(sides)}
            models = {"a": rows[battle.a].name, "b": rows[battle.b].name}
            if battle.winner == winner:
                batch = connection.execute(select(batches).filter_by(id=battle.batch)).one()
                return Vote(models, battle.counted and not batch.voided, batch.name)
            if battle.winner is not None:
                raise ConflictError(f"This battle has its vote already: {battle.winner}.")
            batch = join_batch(self.database, connection, origin or Origin(LIVE, voter.name))
            owners = {row.developer_uid for row in rows.values()}
            counted = batch.public and not (voter.role == "developer" and voter.name in owners)
            vote = {"winner": winner, "source": batch.source, "voter": voter.name}
            vote |= {"batch": batch.id, "counted": counted, "reason": reason, "category": category}
            connection.execute(update(battles).where(battles.c.id == battle.id).values(vote))
            if counts := counted and not batch.voided:
                result = {(battle.a, battle.b, winner): 1}
                add_to_totals(self.database, connection, result, batch.source)
        return Vote(models, counts, batch.name)

    def add_judged(
        self, origin: Origin, votes: Sequence[JudgedVote], days: float
    ) -> tuple[str, int]:
        """Cast the votes that were not cast before. Returns the batch, and how many are in it."""
        with self.database.write(exclusive=True) as connection:
            batch, now = join_batch(self.database, connection, origin), time.time()
            earlier = select(battles.c.key, battles.c.batch)
            cast = dict(
                connection.execute(earlier.where(battles.c.key.in_(v.key for v in votes))).all()
            )
            new = [each for each in votes if each.key not in cast]
            ids = self._players(connection, {s.id: s.attempt for v in new for s in (v.a, v.b)})
            shared = {"time": now, "source": batch.source, "voter": batch.voter, "batch": batch.id}
            shared |= {"counted": batch.public, "text_expires_at": now + days * 86400}
            rows = [
                vars(each)
                | {"a": ids[each.a.id], "b": ids[each.b.id]}
                | ({} if days else {"text": None})
                for each in new
            ]
            if rows:
                connection.execute(insert(battles).values(shared), rows)
            if batch.public and not batch.voided:
                results = Counter((ids[each.a.id], ids[each.b.id], each.winner) for each in new)
                add_to_totals(self.database, connection, results, batch.source)
        return batch.name, len(new) + sum(each == batch.id for each in cast.values())

    def add_imported(
        self,
        results: imports.Results,
        voter: str,
        label: str | None = None,
        spellings: Mapping[str, str] = MappingProxyType({}),
        *,
        identities: Sequence[str] = (),
        all_rows: bool = False,
    ) -> Addition:
        """In one batch, all the rows that no earlier import has added.

        They are stored in short writes, and the last one makes them all count.
        """
        while True:
            with self.database.read() as connection:
                known = imports.count(connection)
                earlier = (
                    None
                    if all_rows
                    else imports.find_earlier(connection, results, identities, label)
                )
            if not (new := earlier.left_over(results) if earlier else results):
                return Addition(None, 0, earlier)
            digests = imports.digests_of(results, identities)
            origin = Origin(IMPORT, voter, secrets.token_hex(16), label)
            with arriving_batch(self.database, origin) as batch:
                counts = self._store_imported(new, spellings, batch)
                with self.database.write(exclusive=True) as connection:
                    # Another import has ended meanwhile, and may have had the same rows.
                    if not all_rows and imports.count(connection) != known:
                        continue
                    imports.remember(self.database, connection, digests, batch.id)
                    add_to_totals(self.database, connection, counts, IMPORT)
                    connection.execute(update(batches).filter_by(id=batch.id).values(voided=False))
                return Addition(batch.name, len(new), earlier)

    def _store_imported(
        self, results: imports.Results, spellings: Mapping[str, str], batch: Row[Any]
    ) -> Counts:
        with self.database.read() as connection:
            query = select(submissions.c.id, submissions.c.attempt)
            attempts = dict(connection.execute(query).all())
        shared = {"time": batch.time, "source": IMPORT, "voter": batch.voter, "batch": batch.id}
        counts: Counter[tuple[int, int, Winner]] = Counter()
        for start in range(0, len(results), SHORT_WRITE_ROWS):
            part = results[start : start + SHORT_WRITE_ROWS]
            names = {name: spellings.get(name, name) for a, b, _ in part for name in (a, b)}
            with self.database.short_write() as connection:
                ids = self._players(connection, {n: attempts.get(n, 1) for n in names.values()})
                votes = [(ids[names[a]], ids[names[b]], winner) for a, b, winner in part]
                rows = [{"a": a, "b": b, "winner": winner} for a, b, winner in votes]
                connection.execute(insert(battles).values(**shared, counted=True), rows)
            counts.update(votes)
        return counts

    def count(self) -> int:
        """How many battles have a vote that counts."""
        return self.version()[0]

    def version(self) -> tuple[int, int]:
        """It changes whenever the totals do, even if as many votes are voided as are added."""
        sums = (func.sum(vote_sources.c.battles), func.sum(batches.c.changes))
        query = select(*(select(each).scalar_subquery() for each in sums))
        with self.database.read() as connection:
            sides, changes = connection.execute(query).one()
        return int(sides or 0) // 2, int(changes or 0)

    def latest_time(self) -> float:
        """When the last battle was held for a voter, or 0."""
        last = select(battles.c.source, battles.c.time).order_by(battles.c.id.desc()).limit(1)
        with self.database.read() as connection:
            row = connection.execute(last).first()
        return row.time if row and row.source in (None, LIVE) else 0

    def sources(self) -> list[str]:
        with self.database.read() as connection:
            return sorted(connection.scalars(select(vote_sources.c.source).distinct()))

    def rated_names(self) -> list[str]:
        """The earliest first."""
        query = select(players.c.name).where(players.c.id.in_(select(vote_sources.c.player)))
        with self.database.read() as connection:
            return list(connection.scalars(query.order_by(players.c.id)))

    def totals(self, source: str | None = None) -> Totals:
        with self.database.read() as connection:
            return read_totals(connection, source)
