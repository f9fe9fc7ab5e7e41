"""What a scorer has said of each reply, or pair of replies."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel
from sqlalchemy import ColumnElement, Select, and_, func, or_, select, tuple_

from paddock.ledger.database import Database
from paddock.ledger.evaluations import Evaluation
from paddock.ledger.schema import marks, replies, set_rows
from paddock.ledger.sets import PAGE
from paddock.ledger.state import Json
from paddock.prompts.evaluation_set import Example

Grade = Literal["passed", "failed", "cut_off", "no_reply"]
# A flip is a verdict that changed with the replies' order. `skipped` is a row with no result.
Outcome = Literal["won", "lost", "tied", "flipped", "skipped"]
_ORDER = marks.c.number, marks.c.submission_id, marks.c.rival_id
# Within one evaluation, a row's number and the two sides.
Place = tuple[int, str, str]


@dataclass(frozen=True)
class Mark:
    grade: Grade | None = None
    rival_grade: Grade | None = None
    outcome: Outcome | None = None
    reason: str = ""
    # How far apart the replies are, on the scorer's own scale.
    margin: float = 0
    is_identical: bool = False


_FIELDS = marks.c[*Mark.__dataclass_fields__]


class RowFilter(BaseModel):
    category: str | None = None
    outcome: Grade | Outcome | Literal["identical", "different"] | None = None
    submission_id: str | None = None

    def conditions(self) -> Iterator[ColumnElement[bool]]:
        if self.category:
            yield set_rows.c.category == self.category.replace("\0", "")
        if name := (self.submission_id or "").replace("\0", ""):
            yield or_(marks.c.submission_id == name, marks.c.rival_id == name)
        if self.outcome in ("identical", "different"):
            yield marks.c.is_identical == (self.outcome == "identical")
        elif self.outcome:
            columns = marks.c["grade", "rival_grade", "outcome"]
            yield or_(*(column == self.outcome for column in columns))


class Row(BaseModel):
    """One row of a report, whole."""

    number: int
    category: str
    messages: list[Json]
    expected: str
    assertions: list[Json]
    submission_id: str
    reply: str | None
    grade: Grade | None
    rival_id: str | None
    rival_reply: str | None
    rival_grade: Grade | None
    outcome: Outcome | None
    is_identical: bool
    reason: str
    margin: float


def _row(found: Any) -> Row:
    example = Example.model_validate(found.example)
    texts = {side: found._mapping[side] for side in ("reply", "rival_reply")}
    return Row.model_validate(
        {**found._mapping, **example.model_dump(), "category": found.category}
        | {side: None if turns is None else "\n\n".join(turns) for side, turns in texts.items()}
        | {"messages": example.as_messages(), "rival_id": found.rival_id or None}
    )


@dataclass(frozen=True)
class Marks:
    database: Database

    def known(self, keys: Collection[str]) -> dict[str, Mark]:
        """The verdicts that a judge has given under these keys, in any evaluation."""
        with self.database.read() as connection:
            rows = connection.execute(select(marks.c.key, *_FIELDS).where(marks.c.key.in_(keys)))
            return {key: Mark(*fields) for key, *fields in rows}

    def add(self, evaluation_id: str, new: Collection[tuple[Place, str | None, Mark]]) -> None:
        """Store marks, each with its place and its key. They replace those of an earlier try."""
        rows = [
            dict(zip((each.name for each in _ORDER), place, strict=True))
            | vars(mark)
            | {"key": key}
            for place, key, mark in new
        ]
        statement = self.database.upsert(marks).values(evaluation_id=evaluation_id)
        changes = {each.name: statement.excluded[each.name] for each in (marks.c.key, *_FIELDS)}
        statement = statement.on_conflict_do_update(index_elements=marks.primary_key, set_=changes)
        with self.database.write() as connection:
            connection.execute(statement, rows)

    def _matching(self, evaluation: Evaluation, wanted: RowFilter) -> Select[Any]:
        same_row = and_(set_rows.c.set_id == evaluation.set_id, set_rows.c.number == marks.c.number)
        query = select(marks, set_rows.c.category, set_rows.c.example).join(set_rows, same_row)
        is_own = marks.c.evaluation_id == evaluation.evaluation_id
        return query.where(is_own & evaluation.has_texts, *wanted.conditions())

    def _read(self, evaluation: Evaluation, query: Select[Any]) -> list[Row]:
        for label, side in (("reply", marks.c.submission_id), ("rival_reply", marks.c.rival_id)):
            texts = select(replies.c.texts).filter_by(greedy=evaluation.greedy, submission_id=side)
            texts = texts.where(replies.c.question == set_rows.c.question)
            query = query.add_columns(texts.scalar_subquery().label(label))
        with self.database.read() as connection:
            return list(map(_row, connection.execute(query.order_by(*_ORDER))))

    def rows(
        self, evaluation: Evaluation, wanted: RowFilter, limit: int, offset: int = 0
    ) -> tuple[list[Row], int]:
        """A page of the matching rows, by number, and how many match. None once texts expire."""
        query = self._matching(evaluation, wanted)
        with self.database.read() as connection:
            total = connection.execute(query.with_only_columns(func.count())).scalar_one()
        return self._read(evaluation, query.limit(limit).offset(offset)), total

    def walk(self, evaluation: Evaluation, wanted: RowFilter) -> Iterator[Row]:
        """Every matching row, read a page at a time."""
        query, last = self._matching(evaluation, wanted).limit(PAGE), (0, "", "")
        while page := self._read(evaluation, query.where(tuple_(*_ORDER) > last)):
            yield from page
            last = page[-1].number, page[-1].submission_id, page[-1].rival_id or ""

    def worst_losses(self, evaluation: Evaluation, limit: int) -> list[Row]:
        """Rows with no reply come first, and then the widest margins."""
        order = func.coalesce(marks.c.grade, "") != "no_reply", marks.c.margin.desc()
        lost = self._matching(evaluation, RowFilter(outcome="lost"))
        return self._read(evaluation, lost.order_by(*order).limit(limit))
