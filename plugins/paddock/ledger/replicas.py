"""How many replicas each service should have, and how it fares. The reconciler writes both."""

import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property

from sqlalchemy import Connection, select, update

from paddock.errors import ConflictError
from paddock.ledger.database import Database
from paddock.ledger.entries import Json, Phase, ServiceEntry, read_services
from paddock.ledger.leases import Leases
from paddock.ledger.pool import Pool
from paddock.ledger.schema import installation, services
from paddock.ledger.services import settle, update_service

_WANTED = services.c.state.in_(("open", "closed"))


def _hold(connection: Connection, service: ServiceEntry, replicas: int) -> None:
    settle(connection, service)
    gpus = replicas * service.replica_gpus
    update_service(connection, service, held_replicas=replicas, gpus=gpus)


def _scale(connection: Connection, service: ServiceEntry, replicas: int) -> None:
    now, phase = time.time(), {}
    if not (replicas and service.replicas):
        phase = {"phase": "waking" if replicas else "asleep", "phase_at": now}
    left_at = now if replicas < service.replicas else service.left_at
    update_service(
        connection, service, replicas=replicas, left_at=left_at, waiting_since=None, **phase
    )


@dataclass(frozen=True)
class Replicas:
    database: Database

    @cached_property
    def leases(self) -> Leases:
        """The reconciler's own lease, under the installation's id."""
        return Leases(self.database, installation.c.id)

    def is_reconciled(self) -> bool:
        return self.leases.is_held(self.database.installation)

    def running(self) -> list[ServiceEntry]:
        """The services that have replicas, or are about to."""
        with self.database.read() as connection:
            return read_services(connection, services.c.held_replicas > 0)

    def scale(self, owner: str, changes: Mapping[str, tuple[int, int]], pool: Pool) -> None:
        """Change services from one count of replicas to another, for the holder of the lease.

        One that has changed meanwhile, or that would pass the ceiling, stays as it is.
        """
        with self.database.write(exclusive=True) as connection:
            if connection.scalar(select(installation.c.lease_owner)) != owner:
                raise ConflictError("Another reconciler has taken over.")
            for service in read_services(connection, services.c.name.in_(changes), _WANTED):
                before, after = changes[service.name]
                more = (after - before) * pool.cost(service.replica_gpus, service.artifact_uri)
                if (service.replicas, service.held_replicas) != (before, before):
                    continue
                if after > before:
                    if not pool.has_room(connection, service.replica_gpus, more):
                        continue
                    _hold(connection, service, after)
                _scale(connection, service, after)

    def note_waiting(self, names: Collection[str]) -> None:
        """Record which sleepers wait for room. Each keeps the time at which it began."""
        since, is_named = services.c.waiting_since, services.c.name.in_(names)
        began = update(services).where(is_named, _WANTED, since.is_(None))
        ended = update(services).where(~is_named, since.is_not(None))
        with self.database.write(exclusive=True) as connection:
            connection.execute(began.values(waiting_since=time.time()))
            connection.execute(ended.values(waiting_since=None))

    def release(self, service: ServiceEntry) -> None:
        """Give back the room of the replicas that it had too many, which have now ended."""
        same = services.c.name == service.name, services.c.replicas == service.replicas
        with self.database.write(exclusive=True) as connection:
            for now in read_services(connection, *same, _WANTED):
                _hold(connection, now, now.replicas)
                update_service(connection, now, addresses=(now.addresses or [])[: now.replicas])

    def note_health(self, service: ServiceEntry, phase: Phase, **columns: object) -> bool:
        """Record what was seen of it, unless it has been scaled since. True if that was done."""
        now, changed = time.time(), dict[str, object]()
        if phase != service.phase:
            changed = {"phase": phase, "phase_at": now}
        if (service.phase, phase) == ("waking", "awake"):
            changed["wake_seconds"] = now - service.phase_at
        same: Json = {key: getattr(service, key) for key in ("name", "replicas", "phase_at")}
        statement = update(services).filter_by(**same).where(_WANTED).values(columns | changed)
        with self.database.write() as connection:
            return bool(connection.execute(statement).rowcount)

    def ask_to_sleep(self, name: str) -> None:
        statement = update(services).filter_by(name=name).values(sleep_asked_at=time.time())
        with self.database.write() as connection:
            connection.execute(statement)

    def all_have_stopped(self) -> None:
        """Record every service as asleep, since its servers have been stopped from outside."""
        running = services.c.held_replicas > 0, services.c.phase != "starting", _WANTED
        with self.database.write(exclusive=True) as connection:
            for service in read_services(connection, *running):
                _hold(connection, service, 0)
                _scale(connection, service, 0)

    def settle_all(self) -> None:
        """Book every service's GPU time until now."""
        with self.database.write(exclusive=True) as connection:
            for service in read_services(connection, services.c.gpus > 0, _WANTED):
                settle(connection, service)
