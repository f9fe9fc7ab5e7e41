"""Recognize the rows of a battle file that an earlier import has added."""

import hashlib
import json
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from sqlalchemy import Connection, select

from paddock.ledger.database import Database
from paddock.ledger.schema import batches, imports
from paddock.ledger.totals import Winner

Results = Sequence[tuple[str, str, Winner]]


@dataclass(frozen=True)
class Earlier:
    """An imported file that a new one begins or ends with."""

    batch: str
    voided: bool
    length: int
    is_at_start: bool


def _digests(results: Results, lengths: Collection[int]) -> set[str]:
    """Of the first rows as a JSON array, for each of these lengths, in one pass."""
    running, found, done = hashlib.sha256(), set(), 0
    for length in sorted(lengths):
        rows = json.dumps(results[done:length])[1:-1]
        running.update(f"{', ' if done else '['}{rows}".encode())
        closed, done = running.copy(), length
        closed.update(b"]")
        found.add(closed.hexdigest())
    return found


def find_earlier(connection: Connection, results: Results) -> Earlier | None:
    """The longest. A file grows at its end, or at its start if the newest rows come first."""
    query = select(imports, batches.c.name, batches.c.voided).join(batches)
    query = query.where(imports.c.length <= len(results)).order_by(imports.c.length.desc())
    rows = connection.execute(query).all()
    lengths = {row.length for row in rows}
    starts, ends = _digests(results, lengths), _digests(results[::-1], lengths)
    for row in rows:
        if row.digest in starts or row.reverse_digest in ends:
            return Earlier(row.name, row.voided, row.length, row.digest in starts)
    return None


def remember(database: Database, connection: Connection, results: Results, batch: int) -> None:
    [digest], [reverse] = (_digests(rows, [len(results)]) for rows in (results, results[::-1]))
    row = {"digest": digest, "reverse_digest": reverse, "length": len(results), "batch": batch}
    statement = database.upsert(imports).values(**row, time=time.time())
    connection.execute(statement.on_conflict_do_nothing())
