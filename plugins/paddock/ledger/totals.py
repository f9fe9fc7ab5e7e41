"""Running totals of the votes that count, so that nothing has to read the history."""

import itertools
from array import array
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Literal

from sqlalchemy import ColumnElement, Connection, Table, delete, or_, select, true

from paddock.ledger.database import Database
from paddock.ledger.schema import pairs, players, vote_sources

Winner = Literal["a", "b", "tie"]
# How many votes there are for each two players and winner. Below zero, they are taken away.
Counts = Mapping[tuple[int, int, Winner], int]
_ROWS = 10_000


@dataclass(frozen=True)
class Totals:
    # Id, name and trial, in the order of their ids.
    players: list[tuple[int, str, int]]
    # Five numbers for each pair and source: two players' ids, and the first one's wins, losses
    # and ties.
    pairs: "array[int]"
    sources: dict[str, dict[str, int]]


def from_source(column: ColumnElement[str], source: str | None) -> ColumnElement[bool]:
    """`judge` stands for every `judge:NAME`."""
    if source is None:
        return true()
    return or_(column == source, column.startswith(f"{source}:", autoescape=True))


def add_to_totals(database: Database, connection: Connection, counts: Counts, source: str) -> None:
    scores: dict[tuple[int, int], dict[str, int]] = {}
    played: dict[int, int] = defaultdict(int)
    for (a, b, winner), count in counts.items():
        column = "ties" if winner == "tie" else "wins" if (winner == "a") == (a < b) else "losses"
        score = scores.setdefault((min(a, b), max(a, b)), {"wins": 0, "losses": 0, "ties": 0})
        score[column] += count
        played[a] += count
        played[b] += count
    if not scores:
        return
    # Every transaction locks these rows in the same order, so none can deadlock.
    rows = [{"a": a, "b": b, "source": source, **scores[a, b]} for a, b in sorted(scores)]
    _add(database, connection, pairs, rows)
    sums = [{"player": p, "source": source, "battles": played[p]} for p in sorted(played)]
    _add(database, connection, vote_sources, sums)
    if min(counts.values()) < 0:
        connection.execute(delete(pairs).where(pairs.c.wins + pairs.c.losses + pairs.c.ties == 0))
        connection.execute(delete(vote_sources).where(vote_sources.c.battles == 0))


def _add(
    database: Database, connection: Connection, table: Table, rows: Collection[object]
) -> None:
    statement = database.upsert(table)
    sums = {c.name: c + statement.excluded[c.name] for c in table.c if not c.primary_key}
    keys = list(table.primary_key)
    connection.execute(statement.on_conflict_do_update(index_elements=keys, set_=sums), rows)  # type: ignore[call-overload]


def read_totals(connection: Connection, source: str | None) -> Totals:
    query = select(*pairs.c["a", "b", "wins", "losses", "ties"])
    result = connection.execute(query.where(from_source(pairs.c.source, source)))
    numbers = array("q")
    # The driver's own tuples, because there can be millions.
    while rows := result.cursor.fetchmany(_ROWS):
        numbers.extend(itertools.chain.from_iterable(rows))
    result.close()
    wanted = from_source(vote_sources.c.source, source)
    counts = connection.execute(select(vote_sources).where(wanted)).all()
    # Read last, so that it has every player that the others mention.
    found = connection.execute(select(players).order_by(players.c.id)).all()
    names = {row.id: row.name for row in found}
    sources: dict[str, Counter[str]] = defaultdict(Counter)
    for player, name, count in counts:
        sources[names[player]][name] += count
    return Totals([(*row,) for row in found], numbers, {k: dict(v) for k, v in sources.items()})
