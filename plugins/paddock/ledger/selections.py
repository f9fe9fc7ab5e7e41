"""Selections: candidates, the rounds that narrow them, and the winner."""

import time
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel, Field
from sqlalchemy import insert, select, update

from paddock.errors import NotFoundError
from paddock.ledger.database import Database
from paddock.ledger.evaluations import Counts, EvaluationStatus
from paddock.ledger.schema import selections
from paddock.ledger.state import Json

# Of the winner, on rows that did not choose it. `alone` is one that had no rival.
Verdict = Literal["better", "no_worse", "undecided", "no_better", "alone"]


class Candidate(Counts):
    """Its counts are those of all the rounds that it was in."""

    submission_id: str
    source: str
    # The training step, from a folder named `checkpoint-N`.
    step: int | None = None
    # The selection made it, and so may tear it down.
    is_own: bool = True
    # It runs beside the others, and cannot win.
    is_baseline: bool = False
    # Its counts after each round.
    rounds: list[Counts] = Field(default_factory=list)
    is_out: bool = False
    error: str | None = None


class Selection(BaseModel):
    selection_id: str
    run_id: str
    status: EvaluationStatus = "pending"
    reason: str = "Waiting for Airflow to start it."
    time: str
    started_by: str
    by_admin: bool
    request: Json
    set: str
    set_version: int
    set_id: int
    # The rival's id. The request has the name by which it was asked for.
    against: str | None = None
    # The best first, once a round is over.
    ranking: list[Candidate] = []
    evaluation_ids: list[str] = []
    winner: str | None = None
    verdict: Verdict | None = None
    gpu_hours: float = 0


@dataclass(frozen=True)
class Selections:
    database: Database

    def where(self, limit: int | None = None, **columns: Any) -> list[Selection]:
        """Those with the given values, the newest first."""
        query = select(selections.c.document).filter_by(**columns).limit(limit)
        with self.database.read() as connection:
            found = connection.scalars(query.order_by(selections.c.time.desc()))
            return list(map(Selection.model_validate, found))

    def get(self, selection_id: str) -> Selection:
        if not (found := self.where(id=selection_id.replace("\0", ""))):
            hint = "`paddock selections list` shows all."
            raise NotFoundError(f"There is no selection {selection_id}.", hint)
        return found[0]

    def add(self, selection: Selection) -> None:
        row = {name: getattr(selection, name) for name in ("run_id", "status", "set_id")}
        row |= {"id": selection.selection_id, "max_gpus": selection.request.get("max_gpus")}
        with self.database.write() as connection:
            document = selection.model_dump(mode="json")
            connection.execute(
                insert(selections).values(**row, time=time.time(), document=document)
            )

    def save(self, selection: Selection) -> bool:
        """Store its progress or its end. False if it has ended meanwhile, as by a cancel."""
        pending = update(selections).filter_by(id=selection.selection_id, status="pending")
        columns = {"status": selection.status, "document": selection.model_dump(mode="json")}
        with self.database.write() as connection:
            return bool(connection.execute(pending.values(columns)).rowcount)

    def end(self, selection_id: str, status: EvaluationStatus, reason: str) -> Selection:
        """End it with no winner, unless it has ended already."""
        ended = {"status": status, "reason": reason, "winner": None, "verdict": None}
        self.save(self.get(selection_id).model_copy(update=ended))
        return self.get(selection_id)
