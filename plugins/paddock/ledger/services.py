"""Which submissions hold each service, and whose turn it is for GPUs."""

import time
from dataclasses import dataclass
from functools import cached_property

from sqlalchemy import Connection, func, select, update

from paddock.ledger.database import Database
from paddock.ledger.entries import Json, ServiceEntry, read_services
from paddock.ledger.leases import Leases
from paddock.ledger.runs import Run
from paddock.ledger.schema import installation, services, submissions
from paddock.ledger.state import QUEUED, Change, Submission, changing, fetch
from paddock.submission import names


@dataclass(frozen=True)
class Need:
    """What a submission asks of a service, and the one that it starts if none will do."""

    artifact_uri: str
    engine: str
    context_tokens: int
    gpus: int
    definition: Json
    adapter_rank: int = 0
    max_adapter_rank: int = 0
    # Its developer chose the number.
    insists_on_gpus: bool = False
    is_dedicated: bool = False

    def is_met_by(self, service: ServiceEntry) -> bool:
        return (
            not self.is_dedicated
            and (service.artifact_uri, service.engine) == (self.artifact_uri, self.engine)
            and service.definition.get("fingerprint") == self.definition.get("fingerprint")
            and service.context_tokens >= self.context_tokens
            and service.max_adapter_rank >= self.adapter_rank
            and (service.gpus == self.gpus or not self.insists_on_gpus)
        )


def _joinable(connection: Connection, need: Need, max_holders: int) -> ServiceEntry | None:
    """The fullest, so that the others empty sooner."""
    same = (services.c.state == "open", services.c.artifact_uri == need.artifact_uri)
    fitting = filter(need.is_met_by, read_services(connection, *same))
    with_room = [each for each in fitting if len(each.holders) < max_holders]
    return max(with_room, key=lambda each: len(each.holders), default=None)


def _must_queue(connection: Connection, waiter: Submission, gpus: int, ceiling: int | None) -> bool:
    if ceiling is None:
        return False
    ahead = select(func.count()).where(submissions.c.queued_at < (waiter.queued_at or time.time()))
    held = select(func.sum(services.c.gpus)).where(services.c.state != "gone")
    return bool(connection.scalar(ahead)) or gpus > ceiling - (connection.scalar(held) or 0)


def _set(connection: Connection, service: ServiceEntry, **columns: object) -> None:
    same = (services.c.name == service.name, services.c.attempt == service.attempt)
    connection.execute(update(services).where(*same, services.c.state != "gone").values(columns))


def _settle(connection: Connection, service: ServiceEntry) -> None:
    """Call before its holders change, since they share its GPUs equally."""
    now, column = time.time(), submissions.c
    holders = update(submissions).where(column.service_reference == service.name)
    connection.execute(
        holders.values(gpu_seconds=column.gpu_seconds + service.unsettled_share(now))
    )
    _set(connection, service, settled_at=now)


def _let_go(change: Change, service: ServiceEntry) -> None:
    _settle(change.connection, service)
    change.set(service_reference=None, service_attempt=None)


def _held(submission: Submission, attempt: int) -> ServiceEntry | None:
    """Unless it was a redeploy that took it."""
    return submission.service if (submission.service_attempt or 0) <= attempt else None


@dataclass(frozen=True)
class Services:
    """Holders change in exclusive transactions, so the last one to go knows that it is."""

    database: Database

    @cached_property
    def leases(self) -> Leases:
        return Leases(self.database, services.c.name)

    def running(self) -> list[ServiceEntry]:
        with self.database.read() as connection:
            return read_services(connection, services.c.state != "gone")

    def named(self, *wanted: str) -> dict[str, ServiceEntry]:
        """With those that are gone."""
        with self.database.read() as connection:
            found = read_services(connection, services.c.name.in_(wanted))
        return {each.name: each for each in found}

    def is_wanted(self, service: ServiceEntry) -> bool:
        now = self.named(service.name)[service.name]
        return now.attempt == service.attempt and now.state in ("open", "closed")

    def claim(self, run: Run, need: Need, *, ceiling: int | None, max_holders: int) -> bool:
        """Join a service, or record the one that is about to exist, or else queue for GPUs."""
        with self.database.read() as connection:
            current = run.check(fetch(connection, run.submission_id))
            # A waiter asks twice a second, so the usual answer takes no lock.
            if (
                current.queued_at
                and _must_queue(connection, current, need.gpus, ceiling)
                and not _joinable(connection, need, max_holders)
            ):
                return False
        with changing(self.database, run.submission_id, exclusive=True) as change:
            current, connection = run.check(change.submission), change.connection
            if current.service_reference:
                assert current.service_attempt == run.attempt, "It still holds an earlier service."
                return True
            if service := _joinable(connection, need, max_holders):
                _settle(connection, service)
            elif _must_queue(connection, current, need.gpus, ceiling):
                change.set(stage=QUEUED, queued_at=current.queued_at or time.time())
                return False
            name = service.name if service else self._record(change, need)
            change.set(
                stage="deploy", queued_at=None, service_reference=name, service_attempt=run.attempt
            )
            return True

    def _record(self, change: Change, need: Need) -> str:
        current, now = change.submission, time.time()
        name = current.service_name
        restore_id = change.connection.scalar(select(installation.c.restore_id)) or ""
        # Others may still hold its earlier service, or a restore may have forgotten one.
        if restore_id or read_services(
            change.connection, services.c.name == name, services.c.state != "gone"
        ):
            name = names.later_service_name(current.id, current.attempt, restore_id)
        row = {
            **{key: value for key, value in vars(need).items() if key in services.c},
            "attempt": current.attempt,
            "state": "closed" if need.is_dedicated else "open",
            "definition": need.definition | {"name": name},
            "endpoint": None,
            "created_at": now,
            "settled_at": now,
            "left_at": 0,
        }
        statement = self.database.upsert(services).values(name=name, **row)
        change.connection.execute(
            statement.on_conflict_do_update(index_elements=["name"], set_=row)
        )
        return name

    def found_at(self, service: ServiceEntry, endpoint: str) -> None:
        with self.database.write() as connection:
            _set(connection, service, endpoint=endpoint)

    def close(self, service: ServiceEntry) -> None:
        with self.database.write(exclusive=True) as connection:
            if read_services(
                connection, services.c.name == service.name, services.c.state == "open"
            ):
                _set(connection, service, state="closed")

    def leave_if_shared(self, submission_id: str, attempt: int) -> ServiceEntry | None:
        """The last holder is given the service to delete, and stays until `forget`."""
        with changing(self.database, submission_id, exclusive=True) as change:
            current = change.submission
            if (service := _held(current, attempt)) is None:
                return None
            left_at = max(service.left_at, current.status_at if current.status == "inactive" else 0)
            if service.holders != [submission_id]:
                _set(change.connection, service, left_at=left_at)
                _let_go(change, service)
                return None
            _set(change.connection, service, left_at=left_at, state="deleting")
            return service.model_copy(update={"left_at": left_at})

    def forget(self, submission_id: str, attempt: int) -> None:
        """The service that `leave_if_shared` gave is gone."""
        with changing(self.database, submission_id, exclusive=True) as change:
            if (service := _held(change.submission, attempt)) and service.state == "deleting":
                _let_go(change, service)
                _set(change.connection, service, state="gone", endpoint=None, definition={})
