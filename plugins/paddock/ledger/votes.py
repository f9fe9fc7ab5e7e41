"""Read votes one by one: a batch's with their reasons, and those whose text has been kept."""

import time
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, and_, func, or_, select

from paddock.ledger.database import Database
from paddock.ledger.schema import batches, battles, players
from paddock.ledger.state import Json, iso_time
from paddock.ledger.totals import Winner, from_source

_A, _B = players.alias("side_a"), players.alias("side_b")
_COUNTS = and_(battles.c.counted, ~batches.c.voided)


@dataclass(frozen=True)
class CastVote:
    # Pass the last one as `after`, for the next page.
    id: int
    time: str
    batch: str
    source: str
    models: dict[str, str]
    winner: Winner
    category: str | None
    reason: str | None
    conversation: Json | None = None
    replies: dict[str, str] | None = None


@dataclass(frozen=True)
class VotePage:
    after: int
    limit: int


def _has_text() -> ColumnElement[bool]:
    """Text that has expired is left out, though no sweep has erased it yet."""
    return and_(battles.c.text.is_not(None), battles.c.text_expires_at > time.time())


def _vote(row: Any) -> CastVote:
    return CastVote(
        *(row.id, iso_time(row.time), row.batch_name, row.source),
        *({"a": row.name_a, "b": row.name_b}, row.winner, row.category, row.reason),
        **(row.text if row.has_text else {}),
    )


@dataclass(frozen=True)
class Votes:
    database: Database

    def _read(self, page: VotePage, *conditions: ColumnElement[bool]) -> list[CastVote]:
        names = _A.c.name.label("name_a"), _B.c.name.label("name_b")
        query = (
            select(battles, *names, batches.c.name.label("batch_name"))
            .add_columns(_has_text().label("has_text"))
            .join(batches, batches.c.id == battles.c.batch)
            .join(_A, _A.c.id == battles.c.a)
            .join(_B, _B.c.id == battles.c.b)
            .where(battles.c.id > page.after, *conditions)
        )
        with self.database.read() as connection:
            rows = connection.execute(query.order_by(battles.c.id).limit(page.limit))
            return list(map(_vote, rows))

    def of_batch(self, name: str, page: VotePage) -> list[CastVote]:
        return self._read(page, batches.c.name == name)

    def lost_by(self, submission_id: str, reader: str, page: VotePage) -> list[CastVote]:
        """Those that count, and those of the reader's own evaluations."""
        lost = or_(
            and_(_A.c.name == submission_id, battles.c.winner == "b"),
            and_(_B.c.name == submission_id, battles.c.winner == "a"),
        )
        is_own = and_(~batches.c.public, batches.c.voter == reader)
        return self._read(page, _has_text(), lost, or_(_COUNTS, is_own))

    def between(self, first: str, second: str) -> dict[str, Counter[str]]:
        """By category, how often each of the two has won, and `tie`. Only votes that count."""
        names = (first, second)
        query = (
            select(battles.c.category, _A.c.name, _B.c.name, battles.c.winner, func.count())
            .join(batches, batches.c.id == battles.c.batch)
            .join(_A, _A.c.id == battles.c.a)
            .join(_B, _B.c.id == battles.c.b)
            .where(_A.c.name.in_(names), _B.c.name.in_(names), _COUNTS)
            .group_by(battles.c.category, _A.c.name, _B.c.name, battles.c.winner)
        )
        found: dict[str, Counter[str]] = defaultdict(Counter)
        with self.database.read() as connection:
            for category, a, b, winner, count in connection.execute(query):
                found[category or "uncategorized"][{"a": a, "b": b}.get(winner, "tie")] += count
        return found

    def preferences(self, source: str | None, page: VotePage) -> list[CastVote]:
        """Those that count, and have a winner."""
        wanted = from_source(battles.c.source, source)
        return self._read(page, _has_text(), _COUNTS, battles.c.winner != "tie", wanted)
