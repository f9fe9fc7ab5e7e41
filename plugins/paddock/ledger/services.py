"""Which submissions hold each service, and whose turn it is for GPUs."""

import time
from dataclasses import dataclass
from functools import cached_property

from sqlalchemy import Connection, func, select, union, update

from paddock.ledger.database import Database
from paddock.ledger.entries import Json, ServiceEntry, read_services
from paddock.ledger.gpu_hours import book_gpu_time
from paddock.ledger.leases import Leases
from paddock.ledger.pool import NO_ARTIFACT, Pool
from paddock.ledger.runs import Run
from paddock.ledger.schema import installation, selections, services, submissions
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

    @property
    def replicas(self) -> int:
        return int(self.definition.get("replicas", 1))

    @property
    def replica_gpus(self) -> int:
        return self.gpus // self.replicas

    def is_met_by(self, service: ServiceEntry) -> bool:
        return (
            not self.is_dedicated
            and service.phase != "down"
            and (service.artifact_uri, service.engine) == (self.artifact_uri, self.engine)
            and service.definition.get("fingerprint") == self.definition.get("fingerprint")
            and service.context_tokens >= self.context_tokens
            and service.max_adapter_rank >= self.adapter_rank
            and (service.replica_gpus == self.replica_gpus or not self.insists_on_gpus)
        )


def _joinable(connection: Connection, need: Need, max_holders: int) -> ServiceEntry | None:
    """The fullest, so that the others empty sooner."""
    same = (services.c.state == "open", services.c.artifact_uri == need.artifact_uri)
    fitting = filter(need.is_met_by, read_services(connection, *same))
    with_room = [each for each in fitting if len(each.holders) < max_holders]
    return max(with_room, key=lambda each: len(each.holders), default=None)


def fits_its_selection(connection: Connection, selection_id: str | None, gpus: int) -> bool:
    """Whether a selection's candidates may have that many more GPUs. One alone always may."""
    if not (most := connection.scalar(select(selections.c.max_gpus).filter_by(id=selection_id))):
        return True
    own = select(submissions.c.service_reference).filter_by(selection_id=selection_id)
    shared = select(submissions.c.service_reference).filter_by(selection_id=None, status="deployed")
    held = select(func.sum(services.c.gpus)).where(services.c.name.in_(own.except_(shared)))
    return not (count := connection.scalar(held)) or bool(count + gpus <= most)


def _must_queue(connection: Connection, waiter: Submission, need: Need, pool: Pool) -> bool:
    """Submissions and sleepers get their room in the order in which they began to wait."""
    if not fits_its_selection(connection, waiter.selection_id, need.gpus):
        return True
    if pool.ceiling(need.replica_gpus) is None:
        return False
    since = waiter.queued_at or time.time()
    ahead = (
        select(submissions.c.gpus).where(submissions.c.queued_at < since),
        select(services.c.replica_gpus).where(services.c.waiting_since < since),
    )
    kinds = map(pool.takes_gpus, connection.scalars(union(*ahead)))
    cost = need.replicas * pool.cost(need.replica_gpus, need.artifact_uri)
    return pool.takes_gpus(need.replica_gpus) in kinds or not pool.has_room(
        connection, need.replica_gpus, cost
    )


def update_service(connection: Connection, service: ServiceEntry, **columns: object) -> None:
    """Change it, unless it is gone or has been made anew."""
    same = (services.c.name == service.name, services.c.attempt == service.attempt)
    connection.execute(update(services).where(*same, services.c.state != "gone").values(columns))


def settle(connection: Connection, service: ServiceEntry) -> None:
    """Book its GPU time until now. Call before its GPUs or its holders change."""
    now, column = time.time(), submissions.c
    seconds = service.unsettled_share(now)
    holders = update(submissions).where(column.service_reference == service.name)
    connection.execute(holders.values(gpu_seconds=column.gpu_seconds + seconds))
    busy_share = min(service.busy_seconds / max(now - service.settled_at, 1e-9), 1)
    for holder in (service.holders or [service.name]) if seconds else ():
        book_gpu_time(connection, holder, seconds, seconds * busy_share)
    unbooked = services.c.busy_seconds - service.busy_seconds
    update_service(connection, service, settled_at=now, busy_seconds=unbooked)


def _let_go(change: Change, service: ServiceEntry) -> None:
    settle(change.connection, service)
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

    def current(self, service: ServiceEntry) -> ServiceEntry | None:
        """The service as it is now, or None if it is being deleted or has been made anew."""
        now = self.named(service.name)[service.name]
        return now if now.attempt == service.attempt and now.is_wanted else None

    def claim(self, run: Run, need: Need, *, pool: Pool, max_holders: int) -> bool:
        """Join a service, or record the one that is about to exist, or else queue for GPUs."""
        with self.database.read() as connection:
            current = run.check(fetch(connection, run.submission_id))
            # A waiter asks twice a second, so the usual answer takes no lock.
            if (
                current.stage == QUEUED
                and bool(current.queued_at)
                == fits_its_selection(connection, current.selection_id, need.gpus)
                and _must_queue(connection, current, need, pool)
                and not _joinable(connection, need, max_holders)
            ):
                return False
        with changing(self.database, run.submission_id, exclusive=True) as change:
            current, connection = run.check(change.submission), change.connection
            if current.service_reference:
                assert current.service_attempt == run.attempt, "It still holds an earlier service."
                return True
            service = _joinable(connection, need, max_holders)
            if service and (
                service.replicas or fits_its_selection(connection, current.selection_id, need.gpus)
            ):
                settle(connection, service)
            elif service or _must_queue(connection, current, need, pool):
                # One that only waits for its selection's GPUs holds up nobody else.
                is_in_line = fits_its_selection(connection, current.selection_id, need.gpus)
                since = (current.queued_at or time.time()) if is_in_line else None
                change.set(stage=QUEUED, queued_at=since, gpus=need.gpus)
                return False
            name = service.name if service else self._record(change, need)
            change.set(
                stage="deploy", queued_at=None, service_reference=name, service_attempt=run.attempt
            )
            return True

    def _record(self, change: Change, need: Need) -> str:
        current = change.submission
        name = current.service_name
        restore_id = change.connection.scalar(select(installation.c.restore_id)) or ""
        # Others may still hold its earlier service, or a restore may have forgotten one.
        if restore_id or read_services(
            change.connection, services.c.name == name, services.c.state != "gone"
        ):
            name = names.later_service_name(current.id, current.attempt, restore_id)
        self._insert(change.connection, name, need, attempt=current.attempt)
        return name

    def _insert(self, connection: Connection, name: str, need: Need, **columns: object) -> None:
        row = {
            **{key: value for key, value in vars(need).items() if key in services.c},
            **dict.fromkeys(("created_at", "settled_at", "phase_at"), time.time()),
            **dict.fromkeys(("usual_replicas", "replicas", "held_replicas"), need.replicas),
            **dict.fromkeys(("endpoint", "addresses", "fault", "wake_seconds", "waiting_since")),
            "state": "closed" if need.is_dedicated else "open",
            "definition": need.definition | {"name": name},
            "replica_gpus": need.replica_gpus,
            "phase": "starting",
            "left_at": 0,
            **columns,
        }
        statement = self.database.upsert(services).values(name=name, **row)
        connection.execute(statement.on_conflict_do_update(index_elements=["name"], set_=row))

    def add_asleep(self, name: str, need: Need) -> None:
        """Record a service that no submission holds, unless it is there. A request wakes it."""
        with self.database.write(exclusive=True) as connection:
            if not read_services(connection, services.c.name == name, services.c.state != "gone"):
                nothing = dict.fromkeys(("gpus", "replicas", "held_replicas"), 0)
                self._insert(connection, name, need, attempt=1, phase="asleep", **nothing)

    def forget_unused(self, asleep_before: float) -> None:
        """Give up the services that no submission holds, once they have slept that long."""
        column = services.c
        unused = column.artifact_uri == NO_ARTIFACT, column.held_replicas == 0
        gone = update(services).where(*unused, column.phase_at < asleep_before)
        with self.database.write(exclusive=True) as connection:
            connection.execute(gone.values(state="gone", waiting_since=None))

    def found_at(self, service: ServiceEntry, endpoint: str) -> None:
        """End its first start. From here on, the reconciler looks after it."""
        now = time.time()
        first = update(services).filter_by(name=service.name, attempt=service.attempt)
        awake = {"phase": "awake", "phase_at": now, "wake_seconds": now - service.phase_at}
        with self.database.write() as connection:
            connection.execute(
                first.filter_by(phase="starting").values(
                    endpoint=endpoint, addresses=[endpoint], **awake
                )
            )

    def close(self, service: ServiceEntry) -> None:
        with self.database.write(exclusive=True) as connection:
            if read_services(
                connection, services.c.name == service.name, services.c.state == "open"
            ):
                update_service(connection, service, state="closed")

    def leave_if_shared(self, submission_id: str, attempt: int) -> ServiceEntry | None:
        """The last holder is given the service to delete, and stays until `forget`."""
        with changing(self.database, submission_id, exclusive=True) as change:
            current = change.submission
            if (service := _held(current, attempt)) is None:
                return None
            left_at = max(service.left_at, current.status_at if current.status == "inactive" else 0)
            if service.holders != [submission_id]:
                update_service(change.connection, service, left_at=left_at)
                _let_go(change, service)
                return None
            update_service(
                change.connection, service, left_at=left_at, state="deleting", waiting_since=None
            )
            return service.model_copy(update={"left_at": left_at})

    def forget(self, submission_id: str, attempt: int) -> None:
        """The service that `leave_if_shared` gave is gone."""
        with changing(self.database, submission_id, exclusive=True) as change:
            if (service := _held(change.submission, attempt)) and service.state == "deleting":
                _let_go(change, service)
                empty: Json = dict.fromkeys(("gpus", "replicas", "held_replicas"), 0)
                empty |= dict.fromkeys(("endpoint", "waiting_since"))
                update_service(change.connection, service, state="gone", definition={}, **empty)
