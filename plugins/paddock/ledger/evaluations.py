"""Evaluations: what was asked of which models, how far it is, and what came of it."""

import time
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, Self

from pydantic import BaseModel, computed_field
from sqlalchemy import ColumnElement, Connection, func, insert, select, update

from paddock.errors import NotFoundError
from paddock.intervals import wilson_interval
from paddock.ledger.database import Database
from paddock.ledger.schema import evaluation_models, evaluations
from paddock.ledger.sets import Span
from paddock.ledger.state import Json

Kind = Literal["evaluate", "gate", "battles"]
EvaluationStatus = Literal["pending", "done", "failed", "cancelled"]
GateResult = Literal["waiting", "running", "passed", "failed", "undecided"]
ASSERTIONS = "assertions"
# The fields that hold a team's own words. They expire, and others do not see them.
_TEXTS = {"judge_url", "rubric", "errors", "worst_losses"}


class Counts(BaseModel):
    # Rows with a result, and the sum of their scores. A skipped row has no result.
    rows: int = 0
    points: float = 0
    skipped: int = 0
    # Of its own replies. One that was cut off is not among the failed.
    passed: int = 0
    failed: int = 0
    cut_off: int = 0
    no_reply: int = 0
    # Against its rival. A flip is a verdict that changed with the replies' order, and is no tie.
    wins: int = 0
    losses: int = 0
    ties: int = 0
    flips: int = 0
    identical: int = 0

    @computed_field  # type: ignore[prop-decorator]
    @property
    def score(self) -> float | None:
        """The share that passed where rows are graded, and else the win rate."""
        return self.points / self.rows if self.rows else None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def interval(self) -> tuple[float, float] | None:
        return wilson_interval(self.points / self.rows, self.rows) if self.rows else None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def win_rate(self) -> float | None:
        """A tie or a flip counts as half a win."""
        pairs = self.wins + self.losses + self.ties + self.flips
        return (self.wins + (self.ties + self.flips) / 2) / pairs if pairs else None


class Result(Counts):
    submission_id: str
    categories: dict[str, Counts] = {}
    length_controlled_win_rate: float | None = None


class Score(BaseModel):
    """A model's result on a set, as its record shows it."""

    score: float | None
    interval: tuple[float, float] | None
    rows: int
    set_version: int
    judge: str
    evaluation_id: str


class Evaluation(BaseModel):
    evaluation_id: str
    kind: Kind = "evaluate"
    status: EvaluationStatus = "pending"
    # One sentence on its progress, its verdict or its error.
    reason: str = "Waiting for Airflow to start it."
    hint: str | None = None
    progress: float = 0
    notes: list[str] = []
    time: str
    started_by: str
    run_id: str
    selection_id: str | None = None
    submission_ids: list[str] = []
    # The rival's id, and the name by which it was asked for.
    against: str | None = None
    against_name: str | None = None
    # Null for a gate from before sets were stored.
    set: str | None = None
    set_version: int | None = None
    set_id: int | None = None
    span: Span = (0, 0)
    # The scorer: `assertions`, a judge or a reward model.
    judge: str = ""
    judge_url: str | None = None
    rubric: str | None = None
    # Each reply passes or fails by itself. Otherwise it is only compared with its rival's.
    is_graded: bool = False
    greedy: bool = False
    margin: float | None = None
    timeout: float = 0
    concurrency: int = 1
    # Of `battles`: the pairs to draw from, how many battles to hold, and whether they are rated.
    pairs: list[tuple[str, str]] = []
    battles: int = 0
    is_public: bool = False
    # How many of those battles had been voted on before, and so gave no new vote.
    repeated: int = 0
    results: list[Result] = []
    batch: str | None = None
    errors: list[str] = []
    # Of a gate.
    result: GateResult | None = None
    checks: dict[str, str] = {}
    worst_losses: list[Json] = []
    texts_expire_at: float = 0

    @property
    def models(self) -> list[str]:
        """All that are asked, the rival too."""
        return list(dict.fromkeys([*self.submission_ids, *filter(None, [self.against])]))

    @property
    def age_seconds(self) -> float:
        return time.time() - datetime.fromisoformat(self.time).timestamp()

    @property
    def has_texts(self) -> bool:
        return self.status == "pending" or self.texts_expire_at > time.time()

    def without_texts(self) -> Self:
        return self.model_validate(self.model_dump(exclude=_TEXTS))

    def end(self, status: EvaluationStatus, reason: str, hint: str | None = None) -> None:
        self.status, self.reason, self.hint = status, reason, hint
        if self.result and (status != "done" or self.result in ("waiting", "running")):
            self.result = "undecided"


def _columns(evaluation: Evaluation) -> Json:
    document = evaluation.model_dump(mode="json", exclude={"texts_expire_at"})
    texts = {name: document.pop(name) for name in _TEXTS}
    ended = {} if evaluation.status == "pending" else {"key_half": None}
    return {"status": evaluation.status, "document": document, "texts": texts, **ended}


def _evaluation(row: Any) -> Evaluation:
    found = Evaluation(**row.document, **(row.texts or {}), texts_expire_at=row.texts_expire_at)
    return found if found.has_texts else found.without_texts()


def _find(connection: Connection, condition: ColumnElement[bool]) -> Evaluation | None:
    row = connection.execute(select(evaluations).where(condition)).first()
    return _evaluation(row) if row else None


@dataclass(frozen=True)
class Evaluations:
    database: Database

    def add(self, evaluation: Evaluation, key_half: bytes | None = None) -> Evaluation:
        """Store it, unless its run has one already. Returns the one that is stored."""
        names = ("run_id", "kind", "set_id", "selection_id", "texts_expire_at")
        row = {name: getattr(evaluation, name) for name in names}
        row |= {"id": evaluation.evaluation_id, "time": time.time(), "key_half": key_half}
        with self.database.write(exclusive=True) as connection:
            if first := _find(connection, evaluations.c.run_id == evaluation.run_id):
                return first
            connection.execute(insert(evaluations).values(row | _columns(evaluation)))
            for name in evaluation.submission_ids:
                link = {"submission_id": name, "evaluation_id": evaluation.evaluation_id}
                connection.execute(insert(evaluation_models).values(link))
        return evaluation

    def find(self, run_id: str) -> Evaluation | None:
        with self.database.read() as connection:
            return _find(connection, evaluations.c.run_id == run_id)

    def get(self, evaluation_id: str) -> Evaluation:
        with self.database.read() as connection:
            found = _find(connection, evaluations.c.id == evaluation_id.replace("\0", ""))
        if found is None:
            hint = "`paddock evaluations list` shows all."
            raise NotFoundError(f"There is no evaluation {evaluation_id}.", hint)
        return found

    def key_half(self, evaluation_id: str) -> bytes | None:
        """The ledger's half of the key for `judge_url`. It is erased when the evaluation ends."""
        with self.database.read() as connection:
            query = select(evaluations.c.key_half).filter_by(id=evaluation_id)
            half: bytes | None = connection.scalar(query)
        return half

    def page(
        self, limit: int = 100, offset: int = 0, submission_id: str | None = None, **columns: Any
    ) -> tuple[list[Evaluation], int]:
        """Those with the given values, such as `status="done"`, newest first, and their count."""
        conditions = [evaluations.c[name] == value for name, value in columns.items()]
        if submission_id:
            own = select(evaluation_models.c.evaluation_id).filter_by(submission_id=submission_id)
            conditions.append(evaluations.c.id.in_(own))
        query = select(evaluations).where(*conditions).order_by(evaluations.c.time.desc())
        count = select(func.count()).select_from(evaluations).where(*conditions)
        with self.database.read() as connection:
            found = list(map(_evaluation, connection.execute(query.limit(limit).offset(offset))))
            return found, connection.execute(count).scalar_one()

    def save(self, evaluation: Evaluation) -> bool:
        """Store its progress or its end. False if it has ended meanwhile, as by a cancel."""
        pending = update(evaluations).filter_by(id=evaluation.evaluation_id, status="pending")
        with self.database.write() as connection:
            return bool(connection.execute(pending.values(_columns(evaluation))).rowcount)

    def end(self, evaluation_id: str, status: EvaluationStatus, reason: str) -> Evaluation:
        """End it, unless it has ended already."""
        evaluation = self.get(evaluation_id)
        evaluation.end(status, reason)
        self.save(evaluation)
        return self.get(evaluation_id)

    def scores(self, submission_ids: Collection[str] | None = None) -> dict[str, dict[str, Score]]:
        """Each model's score on each named set, from its latest finished `evaluate`."""
        query = select(evaluations.c.document).filter_by(kind="evaluate", status="done")
        if submission_ids is not None:
            link = evaluation_models.c
            own = select(link.evaluation_id).where(link.submission_id.in_(submission_ids))
            query = query.where(evaluations.c.id.in_(own))
        query = query.where(evaluations.c.selection_id.is_(None)).order_by(evaluations.c.time)
        found: dict[str, dict[str, Score]] = defaultdict(dict)
        with self.database.read() as connection:
            for document in connection.scalars(query):
                for result in document["results"] if "~" not in document["set"] else ():
                    found[result["submission_id"]][document["set"]] = Score(**document | result)
        return found
