"""Each sweep's plan, and what came of it."""

import time
from dataclasses import dataclass

from sqlalchemy import delete, select

from paddock.ledger.database import Database
from paddock.ledger.schema import sweeps
from paddock.ledger.state import Json

# What a sweep did to a submission stays in that submission's events and log.
_KEPT_SECONDS = 7 * 24 * 3600


@dataclass(frozen=True)
class Sweeps:
    database: Database

    def save(self, run_id: str, plan: Json) -> None:
        now = time.time()
        statement = self.database.upsert(sweeps).values(run_id=run_id, time=now, plan=plan)
        upsert = statement.on_conflict_do_update(index_elements=["run_id"], set_={"plan": plan})
        with self.database.write() as connection:
            connection.execute(delete(sweeps).where(sweeps.c.time < now - _KEPT_SECONDS))
            connection.execute(upsert)

    def latest(self, *, except_run: str = "") -> Json | None:
        query = select(sweeps.c.plan).where(sweeps.c.run_id != except_run)
        with self.database.read() as connection:
            plan: Json | None = connection.scalar(query.order_by(sweeps.c.time.desc()).limit(1))
        return plan

    def get(self, run_id: str) -> Json | None:
        query = select(sweeps.c.plan).where(sweeps.c.run_id == run_id.replace("\0", ""))
        with self.database.read() as connection:
            plan: Json | None = connection.scalar(query)
        return plan
