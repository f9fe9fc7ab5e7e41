"""Each check's state and result, and which checks are loading a service just now."""

import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Connection, delete, or_, select, update

from paddock.ledger.database import Database
from paddock.ledger.entries import read_blends
from paddock.ledger.schema import blend_members, reports, submissions
from paddock.ledger.state import Change, Json, changing, fetch

# The checks on a service that keep each one from starting there. The others start at once.
_WAITS_FOR = {
    "stress": {"stress"},
    "safety": {"safety"},
    "profile": {"profile", "safety", "stress", "fluency"},
}


@dataclass(frozen=True)
class CheckRun:
    """One run of a check. Its retries are the same run."""

    submission_id: str
    name: str
    id: str

    @property
    def row(self) -> tuple[ColumnElement[bool], ...]:
        return (*_row(self.submission_id, self.name), reports.c.run_id == self.id)


def _row(submission_id: str, name: str) -> tuple[ColumnElement[bool], ...]:
    return reports.c.submission_id == submission_id, reports.c.name == name


def _running_beside(connection: Connection, submission_id: str) -> list[CheckRun]:
    own = fetch(connection, submission_id)
    members = (
        [fetch(connection, name) for name in own.request.blend.weights]
        if own.request.blend
        else [own]
    )
    ids = {name for each in members if each.service for name in each.service.holders}
    ids |= {
        blend for name, blends in read_blends(connection).items() if name in ids for blend in blends
    }
    query = select(*reports.c["submission_id", "name", "run_id"]).where(
        or_(reports.c.submission_id == submission_id, reports.c.submission_id.in_(ids)),
        reports.c.held_until > time.time(),
    )
    return [CheckRun(*row) for row in connection.execute(query)]


@dataclass(frozen=True)
class Reports:
    database: Database

    def _put(self, change: Change, name: str, **columns: Any) -> None:
        row = {"submission_id": change.submission.id, "name": name, "run_id": ""} | columns
        statement = self.database.upsert(reports).values(row)
        change.connection.execute(
            statement.on_conflict_do_update(index_elements=["submission_id", "name"], set_=columns)
        )

    def expect(self, change: Change, names: Iterable[str]) -> None:
        for name in names:
            self._put(change, name, state="waiting")

    def forget(self, change: Change, name: str) -> None:
        """Drop an earlier deployment's report of a check that this one skips."""
        change.connection.execute(delete(reports).where(*_row(change.submission.id, name)))

    def write(self, change: Change, name: str, result: Json, *, passed: bool) -> None:
        self._put(change, name, state="passed" if passed else "failed", result=result)
        if name == "stress":
            change.set(median_latency=result.get("percentiles", {}).get("50"))
        if name == "safety":
            change.set(safety_score=result.get("score"))

    def store(self, submission_id: str, name: str, result: Json, *, passed: bool = True) -> None:
        with changing(self.database, submission_id) as change:
            self.write(change, name, result, passed=passed)

    def noisy(self) -> set[str]:
        """The submissions that give noise, whose safety scores mean nothing."""
        is_noise = reports.c.name == "fluency", reports.c.result["is_noise"].as_boolean()
        with self.database.read() as connection:
            return set(connection.scalars(select(reports.c.submission_id).where(*is_noise)))

    def being_profiled(self) -> dict[str, str]:
        """The submission, by the name of each service that it loads."""
        running = (reports.c.name == "profile", reports.c.held_until > time.time())
        service, profiled = submissions.c.service_reference, reports.c.submission_id
        own = select(service, profiled).join(reports).where(*running, service.is_not(None))
        of_members = (
            select(service, profiled)
            .join(blend_members, blend_members.c.member_id == submissions.c.id)
            .join(reports, profiled == blend_members.c.blend_id)
            .where(*running, service.is_not(None))
        )
        with self.database.read() as connection:
            return dict(connection.execute(own.union(of_members)).all())

    def interrupt_profile(self, submission_id: str) -> None:
        """Live traffic needs this model's service, so its profile has to step aside."""
        statement = update(reports).where(*_row(submission_id, "profile"))
        with self.database.write() as connection:
            connection.execute(statement.values(interrupted_at=time.time()))

    def running_beside(self, submission_id: str) -> list[CheckRun]:
        """The runs that hold a lease on this submission, or on another of its service."""
        with self.database.read() as connection:
            return _running_beside(connection, submission_id)

    def take(self, run: CheckRun, seconds: float) -> bool:
        """A profile that is under way keeps nobody out. It sees the new lease, and steps aside."""

        def must_wait(connection: Connection) -> bool:
            others = (
                each for each in _running_beside(connection, run.submission_id) if each != run
            )
            return any(each.name in _WAITS_FOR.get(run.name, ()) for each in others)

        with self.database.read() as connection:
            if must_wait(connection):
                return False
        with changing(self.database, run.submission_id, exclusive=True) as change:
            if must_wait(change.connection):
                return False
            lease = {"run_id": run.id, "held_until": time.time() + seconds}
            if not change.connection.execute(
                update(reports).where(*run.row).values(lease)
            ).rowcount:
                self._put(change, run.name, **lease, progress=None)
            return True

    def renew(self, run: CheckRun, seconds: float) -> None:
        """A lease that has run out stays so, since another check may have used the gap."""
        now = time.time()
        statement = update(reports).where(*run.row, reports.c.held_until > now)
        with self.database.write() as connection:
            connection.execute(statement.values(held_until=now + seconds))

    def release(self, run: CheckRun) -> None:
        self._set(run, held_until=None)

    def save_progress(self, run: CheckRun, progress: Json | None) -> None:
        self._set(run, progress=progress)

    def progress(self, run: CheckRun) -> Json:
        with self.database.read() as connection:
            return connection.scalar(select(reports.c.progress).where(*run.row)) or {}

    def interrupted_at(self, run: CheckRun) -> float | None:
        with self.database.read() as connection:
            moment: float | None = connection.scalar(
                select(reports.c.interrupted_at).where(*run.row)
            )
        return moment

    def _set(self, run: CheckRun, **columns: Any) -> None:
        with self.database.write() as connection:
            connection.execute(update(reports).where(*run.row).values(columns))
