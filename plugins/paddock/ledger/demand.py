"""What callers ask of each service, and how their calls have ended."""

import time
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from sqlalchemy import delete, func, insert, or_, select, update

from paddock.ledger.database import Database
from paddock.ledger.schema import demand, outcomes, services

# A request wakes its service, and keeps it awake. A battle does neither. A check also keeps it
# from being put to sleep for another.
Kind = Literal["request", "battle", "check"]
# How long the demand of a process that was killed still counts.
DEMAND_SECONDS = 8.0
_OUTCOME_SECONDS = 600


@dataclass
class Activity:
    """What one process has seen of a service since its last report."""

    busy_seconds: float = 0
    used_at: float | None = None
    failed_at: float | None = None


class Calls(NamedTuple):
    answered: int = 0
    failed: int = 0


@dataclass(frozen=True)
class Demand:
    database: Database

    def report(
        self,
        source: str,
        requests: Mapping[tuple[str, Kind], int],
        activity: Mapping[str, Activity],
    ) -> None:
        """Replace the open requests of one process, which are given by service and kind."""
        now, column = time.time(), services.c
        rows = [
            {"source": source, "service": name, "kind": kind, "requests": count}
            for (name, kind), count in requests.items()
            if count
        ]
        with self.database.write(exclusive=True) as connection:
            connection.execute(
                delete(demand).where(or_(demand.c.source == source, demand.c.expires_at < now))
            )
            if rows:
                connection.execute(insert(demand).values(expires_at=now + DEMAND_SECONDS), rows)
            for name, seen in activity.items():
                times = {k: v for k in ("used_at", "failed_at") if (v := getattr(seen, k))}
                connection.execute(
                    update(services)
                    .where(column.name == name)
                    .values(busy_seconds=column.busy_seconds + seen.busy_seconds, **times)
                )

    def open_requests(self) -> dict[str, Counter[Kind]]:
        """By service and kind, summed over all processes."""
        found: dict[str, Counter[Kind]] = defaultdict(Counter)
        with self.database.read() as connection:
            for row in connection.execute(select(demand).where(demand.c.expires_at > time.time())):
                found[row.service][row.kind] += row.requests
        return found

    def add_outcomes(self, calls: Mapping[str, Calls]) -> None:
        now = time.time()
        rows = [{"submission_id": name, **each._asdict()} for name, each in calls.items()]
        with self.database.write() as connection:
            connection.execute(insert(outcomes).values(time=now), rows)
            connection.execute(delete(outcomes).where(outcomes.c.time < now - _OUTCOME_SECONDS))

    def calls_since(self, since: float) -> dict[str, Calls]:
        """By submission. Only the last ten minutes count."""
        column = outcomes.c
        query = select(column.submission_id, func.sum(column.answered), func.sum(column.failed))
        query = query.where(column.time >= max(since, time.time() - _OUTCOME_SECONDS))
        with self.database.read() as connection:
            rows = connection.execute(query.group_by(column.submission_id))
            return {name: Calls(answered, failed) for name, answered, failed in rows}

    def failing(self) -> set[str]:
        """The submissions whose latest calls have all failed."""
        query = select(outcomes).where(outcomes.c.time > time.time() - _OUTCOME_SECONDS)
        latest = select(func.max(outcomes.c.id)).group_by(outcomes.c.submission_id)
        with self.database.read() as connection:
            rows = connection.execute(query.where(outcomes.c.id.in_(latest)))
            return {row.submission_id for row in rows if not row.answered}
