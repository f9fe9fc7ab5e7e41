"""Sets: conversations to test with, stored under a name, in versions that never change."""

import hashlib
import itertools
import json
import re
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel
from sqlalchemy import ColumnElement, Connection, distinct, func, insert, or_, select, update

from paddock.errors import ConflictError, InputError, NotFoundError
from paddock.ledger.database import Database
from paddock.ledger.retention import erase_sets
from paddock.ledger.schema import evaluations, selections, set_rows, sets
from paddock.ledger.state import iso_time
from paddock.prompts.evaluation_set import Example

MAX_ROWS, MAX_CATEGORIES, MAX_SET_BYTES = 1_000_000, 1000, 256 * 2**20
UNCATEGORIZED = "uncategorized"
# Rows that are in memory at once.
PAGE = 250
_UPLOAD_SECONDS = 24 * 3600
# A slice of a set's distinct rows, in the order in which they are asked.
Span = tuple[int, int]


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


def question_key(example: Example) -> str:
    """Names what a model is asked, whatever its reply is then held against."""
    return digest(example.conversation.model_dump(exclude_defaults=True), example.later_turns)


class SetContents(BaseModel):
    rows: int = 0
    # Rows that differ in more than their category. Only these are asked.
    distinct_rows: int = 0
    with_assert: int = 0
    with_expected: int = 0
    # Rows with either.
    with_answer: int = 0
    with_rubric: int = 0
    categories: dict[str, int] = {}

    def count(self, example: Example) -> None:
        self.rows += 1
        self.with_assert += bool(example.assertions)
        self.with_expected += bool(example.expected)
        self.with_answer += bool(example.assertions or example.expected)
        self.with_rubric += bool(example.rubric)
        category = example.category or UNCATEGORIZED
        self.categories[category] = self.categories.get(category, 0) + 1
        if self.rows > MAX_ROWS or len(self.categories) > MAX_CATEGORIES:
            raise InputError(f"A set may have {MAX_ROWS:,} rows, in {MAX_CATEGORIES:,} categories.")


class StoredSet(SetContents):
    id: int
    name: str
    version: int
    owner: str
    time: str
    # Only a file that was given in place of a set expires. It is its owner's alone.
    expires_at: float | None


@dataclass(frozen=True)
class SetRow:
    # In the file, from 1, and in the order of asking, from 0.
    number: int
    position: int
    key: str
    question: str
    example: Example


def _read(connection: Connection, *conditions: ColumnElement[bool]) -> list[StoredSet]:
    """The newest version of each name comes last."""
    is_kept = or_(sets.c.expires_at.is_(None), sets.c.expires_at > time.time())
    query = select(sets).where(sets.c.version.is_not(None), is_kept, *conditions)
    rows = connection.execute(query.order_by(sets.c.name, sets.c.version)).mappings()
    return [StoredSet(**{**row, **row.contents, "time": iso_time(row.time)}) for row in rows]


def _named(connection: Connection, reference: str) -> list[StoredSet]:
    parts = re.fullmatch(r"([^@\0]+)(?:@(\d{1,9}))?", reference.strip())
    version = [sets.c.version == int(parts[2])] if parts and parts[2] else []
    if not (parts and (found := _read(connection, sets.c.name == parts[1], *version))):
        raise NotFoundError(f"There is no set {reference}.", "`paddock sets list` shows all.")
    return found


@dataclass(frozen=True)
class Sets:
    database: Database

    def add(
        self, name: str, owner: str, examples: Iterable[Example], expires_at: float | None = None
    ) -> StoredSet:
        """Store the rows as the name's next version, unless its latest has just these.

        A set that expires gets its digest added to its name, so that it replaces no other.
        """
        now = time.time()
        # It has no version until its last row is in, and the sweep erases it if that never comes.
        draft = {"name": name, "owner": owner, "time": now, "expires_at": now + _UPLOAD_SECONDS}
        with self.database.write() as connection:
            set_id = connection.execute(insert(sets).returning(sets.c.id), draft).scalar_one()
        try:
            contents, content_digest = self._write_rows(set_id, examples)
            name += f"~{digest(owner, content_digest)[:12]}" if expires_at else ""
            with self.database.write(exclusive=True) as connection:
                same = _read(connection, sets.c.name == name, sets.c.digest == content_digest)
                if same and same[-1] == _named(connection, name)[-1]:
                    row, columns = sets.c.id == same[-1].id, dict[str, Any]()
                else:
                    last = select(func.max(sets.c.version)).where(sets.c.name == name)
                    row, version = sets.c.id == set_id, (connection.scalar(last) or 0) + 1
                    columns = {"name": name, "version": version, "digest": content_digest}
                    columns["contents"] = contents.model_dump()
                connection.execute(update(sets).where(row).values(**columns, expires_at=expires_at))
                return _read(connection, row)[0]
        finally:
            erase_sets(self.database, sets.c.id == set_id, sets.c.version.is_(None))

    def _write_rows(self, set_id: int, examples: Iterable[Example]) -> tuple[SetContents, str]:
        contents, whole, remaining = SetContents(), hashlib.sha256(), iter(examples)
        while page := list(itertools.islice(remaining, PAGE)):
            rows = []
            for example in page:
                contents.count(example)
                fields = example.model_dump(mode="json", exclude_defaults=True)
                key, category = digest(fields | {"category": ""}), example.category or UNCATEGORIZED
                whole.update(f"{key}{category}\n".encode())
                row = {"number": contents.rows, "key": key, "question": question_key(example)}
                rows.append(row | {"set_id": set_id, "category": category, "example": fields})
            with self.database.write() as connection:
                connection.execute(insert(set_rows), rows)
        keys = select(func.count(distinct(set_rows.c.key))).where(set_rows.c.set_id == set_id)
        with self.database.read() as connection:
            contents.distinct_rows = connection.execute(keys).scalar_one()
        return contents, whole.hexdigest()

    def get(self, reference: str) -> StoredSet:
        """The latest version of `NAME`, or the one that `NAME@3` names."""
        with self.database.read() as connection:
            return _named(connection, reference)[-1]

    def by_id(self, set_id: int) -> StoredSet:
        with self.database.read() as connection:
            if not (found := _read(connection, sets.c.id == set_id)):
                raise NotFoundError("The set has been removed.")
        return found[0]

    def latest(self) -> list[StoredSet]:
        """The latest version of each named set."""
        with self.database.read() as connection:
            return list(
                {e.name: e for e in _read(connection, sets.c.expires_at.is_(None))}.values()
            )

    def remove(self, reference: str) -> list[StoredSet]:
        """Erase every version of `NAME`, or only `NAME@3`. Their numbers are not used again."""
        with self.database.write(exclusive=True) as connection:
            ids = [each.id for each in _named(connection, reference)]
            for kind, table in (("evaluation", evaluations), ("selection", selections)):
                users = (
                    select(table.c.id).filter_by(status="pending").where(table.c.set_id.in_(ids))
                )
                if user := connection.scalar(users):
                    hint = f"Wait for it, or run `paddock {kind}s cancel {user}`."
                    raise ConflictError(f"The {kind} {user} is using {reference}.", hint)
            removed = _read(connection, sets.c.id.in_(ids))
            connection.execute(update(sets).where(sets.c.id.in_(ids)).values(expires_at=0))
        erase_sets(self.database, sets.c.id.in_(ids))
        return removed

    def examples(self, set_id: int, limit: int, offset: int) -> list[Example]:
        """Rows in the order of their file."""
        query = (
            select(set_rows.c.example).filter_by(set_id=set_id).where(set_rows.c.number > offset)
        )
        with self.database.read() as connection:
            found = connection.scalars(query.order_by(set_rows.c.number).limit(limit))
            return list(map(Example.model_validate, found))

    def walk(self, set_id: int, span: Span) -> Iterator[list[SetRow]]:
        """Pages of distinct rows, ordered by digest, so that no category comes first."""
        key, (position, stop) = set_rows.c.key, span
        keys = select(key).filter_by(set_id=set_id).distinct().order_by(key)
        with self.database.read() as connection:
            last = connection.scalar(keys.offset(position - 1).limit(1)) if position else ""
        while position < stop and last is not None:
            first = select(func.min(set_rows.c.number)).filter_by(set_id=set_id).where(key > last)
            numbers = first.group_by(key).order_by(key).limit(min(PAGE, stop - position))
            query = select(set_rows).filter_by(set_id=set_id)
            with self.database.read() as connection:
                wanted = set_rows.c.number.in_(connection.scalars(numbers).all())
                rows = sorted(connection.execute(query.where(wanted)), key=lambda row: row.key)
            if not rows:
                return
            yield [
                SetRow(
                    row.number, place, row.key, row.question, Example.model_validate(row.example)
                )
                for place, row in enumerate(rows, position)
            ]
            position, last = position + len(rows), rows[-1].key
