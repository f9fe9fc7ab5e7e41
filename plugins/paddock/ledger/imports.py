"""Recognize the rows of a battle file that an earlier import has added."""

import hashlib
import json
import time
import zlib
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import product

from sqlalchemy import Connection, func, select

from paddock.ledger.database import Database
from paddock.ledger.schema import batches, imports
from paddock.ledger.state import Json
from paddock.ledger.totals import Winner

Results = Sequence[tuple[str, str, Winner]]
# Results that take more bytes than this when compressed, as about 40 mixed votes do, are too
# irregular to come again by chance.
_IRREGULAR_BYTES = 32


@dataclass(frozen=True)
class Earlier:
    """An imported file that a new one begins or ends with."""

    batch: str
    voided: bool
    length: int
    is_at_start: bool

    def left_over(self, results: Results) -> Results:
        return results[self.length :] if self.is_at_start else results[: -self.length]


def _digests(results: Sequence[object], lengths: Collection[int]) -> set[str]:
    """Of the first rows as a JSON array, for each of these lengths, in one pass."""
    running, found, done = hashlib.sha256(), set(), 0
    # In parts, since no other thread runs while JSON is written.
    for length in sorted({*lengths, *range(10_000, max(lengths, default=0), 10_000)}):
        rows = json.dumps(results[done:length])[1:-1]
        running.update(f"{', ' if done else '['}{rows}".encode())
        closed, done = running.copy(), length
        closed.update(b"]")
        if length in lengths:
            found.add(closed.hexdigest())
    return found


def _forms(results: Results, identities: Sequence[str]) -> list[Sequence[object]]:
    """Give the rows as results alone and, if the file identifies its votes, also with that."""
    return [results, list(zip(results, identities, strict=True))] if any(identities) else [results]


def _is_irregular(results: Results) -> bool:
    codes: dict[object, int] = {}
    coded = bytes(codes.setdefault(row, len(codes)) % 256 for row in results[:2000])
    return len(zlib.compress(coded)) > _IRREGULAR_BYTES


def find_earlier(
    connection: Connection, results: Results, identities: Sequence[str], label: str | None
) -> Earlier | None:
    """Find the longest earlier file whose own votes begin or end this one.

    A few equal results prove nothing. They are the same votes if their ids and times are the
    same. Where there are none to compare, they are if they make up the file, or it has one name.
    """
    query = select(imports, batches.c.name, batches.c.voided, batches.c.label).join(batches)
    query = query.where(imports.c.length <= len(results)).order_by(imports.c.length.desc())
    rows = connection.execute(query).all()
    lengths, forms_of = {row.length for row in rows}, Counter(row.batch for row in rows)
    forms = _forms(results, identities)
    digests = [(_digests(form, lengths), _digests(form[::-1], lengths)) for form in forms]
    for row, (is_identified, (starts, ends)) in product(rows, enumerate(digests)):
        if row.digest not in starts and row.reverse_digest not in ends:
            continue
        shared = slice(row.length) if row.digest in starts else slice(-row.length, None)
        is_same_file = row.length == len(results) or _file_name(row.label) == _file_name(label)
        if is_identified:
            is_same = is_same_file or len(set(identities)) == len(identities)
        else:
            is_same = is_same_file and (len(forms) == 1 or forms_of[row.batch] == 1)
        if is_same or _is_irregular(results[shared]):
            return Earlier(row.name, row.voided, row.length, row.digest in starts)
    return None


def _file_name(label: str | None) -> str:
    return (label or "").rpartition("/")[2]


def count(connection: Connection) -> int:
    return connection.execute(select(func.count()).select_from(imports)).scalar_one()


def digests_of(results: Results, identities: Sequence[str]) -> list[Json]:
    """What a later import knows these rows by."""
    found = []
    for form in _forms(results, identities):
        [digest], [reverse] = (_digests(rows, [len(form)]) for rows in (form, form[::-1]))
        found.append({"digest": digest, "reverse_digest": reverse, "length": len(form)})
    return found


def remember(database: Database, connection: Connection, digests: list[Json], batch: int) -> None:
    statement = database.upsert(imports).values(batch=batch, time=time.time())
    connection.execute(statement.on_conflict_do_nothing(), digests)
