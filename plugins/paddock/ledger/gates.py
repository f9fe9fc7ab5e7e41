"""Gates, each with its report, which grows round by round."""

import time
from dataclasses import dataclass

from sqlalchemy import insert, select, update

from paddock.errors import NotFoundError
from paddock.ledger.database import Database
from paddock.ledger.schema import gates
from paddock.ledger.state import Json


@dataclass(frozen=True)
class Gates:
    database: Database

    def add(self, gate_id: str, submission_id: str, report: Json) -> None:
        row = {"id": gate_id, "submission_id": submission_id, "time": time.time(), "report": report}
        with self.database.write() as connection:
            connection.execute(insert(gates).values(row))

    def get(self, gate_id: str) -> Json:
        query = select(gates.c.report).where(gates.c.id == gate_id.replace("\0", ""))
        with self.database.read() as connection:
            report: Json | None = connection.scalar(query)
        if report is None:
            raise NotFoundError(f"There is no gate {gate_id}.")
        return report

    def replace(self, gate_id: str, before: Json, after: Json) -> Json:
        """Unless the report has changed meanwhile. Returns the one that stands."""
        query = select(gates.c.report).where(gates.c.id == gate_id).with_for_update()
        with self.database.write() as connection:
            current: Json = connection.execute(query).scalar_one()
            if current != before:
                return current
            connection.execute(update(gates).where(gates.c.id == gate_id).values(report=after))
        return after

    def of_submission(self, submission_id: str, limit: int = 20) -> list[Json]:
        """The newest first."""
        query = select(gates.c.report).where(gates.c.submission_id == submission_id)
        with self.database.read() as connection:
            return list(connection.scalars(query.order_by(gates.c.time.desc()).limit(limit)))
