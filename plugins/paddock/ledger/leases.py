"""Who may write, start or delete a thing just now. A lease runs out if its holder is killed."""

import contextlib
import logging
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from sqlalchemy import Column, exists, or_, select, update

from paddock.errors import PaddockError
from paddock.ledger.database import Database

logger = logging.getLogger(__name__)

# How long the others wait for a holder that was killed.
LEASE_SECONDS = 20.0


@dataclass(frozen=True)
class Leases:
    """One for each row of the table whose key is `key`."""

    database: Database
    key: Column[str]

    def take(self, name: str, owner: str, seconds: float) -> bool:
        """Take the lease if it is free or expired, or extend it."""
        now, column = time.time(), self.key.table.c
        free = or_(column.lease_owner.is_(None), column.lease_expires_at < now)
        statement = (
            update(self.key.table)
            .where(self.key == name, or_(free, column.lease_owner == owner))
            .values(lease_owner=owner, lease_expires_at=now + seconds)
        )
        with self.database.write() as connection:
            return connection.execute(statement).rowcount == 1

    def end(self, name: str, owner: str, expires_at: float | None = None) -> None:
        """With `expires_at`, a lease that has been renewed since it was read stays."""
        column = self.key.table.c
        statement = update(self.key.table).where(self.key == name, column.lease_owner == owner)
        if expires_at is not None:
            statement = statement.where(column.lease_expires_at == expires_at)
        with self.database.write() as connection:
            connection.execute(statement.values(lease_owner=None, lease_expires_at=None))

    def is_held(self, name: str) -> bool:
        held = exists().where(self.key == name, self.key.table.c.lease_expires_at > time.time())
        with self.database.read() as connection:
            return bool(connection.scalar(select(held)))


@contextlib.contextmanager
def renewing(
    renew: Callable[[], object], release: Callable[[], object], seconds: float
) -> Iterator[None]:
    """Keep a lease of that length for the block. If the ledger is down, it just runs out."""
    released = threading.Event()

    def keep() -> None:
        while not released.wait(seconds / 8):
            with contextlib.suppress(PaddockError):
                renew()

    renewer = threading.Thread(target=keep, daemon=True)
    renewer.start()
    try:
        yield
    finally:
        released.set()
        renewer.join()
        with contextlib.suppress(PaddockError):
            release()


class Lease:
    def __init__(self, leases: Leases, name: str) -> None:
        self._leases, self._name = leases, name
        self._owner = uuid.uuid4().hex
        self._expires = 0.0

    def take(self) -> bool:
        asked = time.monotonic()
        if taken := self._leases.take(self._name, self._owner, LEASE_SECONDS):
            self._expires = asked + LEASE_SECONDS
        return taken

    def check(self) -> None:
        """Call between pieces of work, to stop before another holder can start."""
        if time.monotonic() > self._expires:
            raise PaddockError(f"The lease on {self._name} ran out, so the work was stopped.")

    def renew(self) -> None:
        """One that has run out stays so, since another run may have used the gap."""
        if time.monotonic() < self._expires:
            self.take()

    def release(self) -> None:
        self._leases.end(self._name, self._owner)


@contextlib.contextmanager
def leasing(
    leases: Leases, name: str, keep_waiting: Callable[[], object]
) -> Iterator[Lease | None]:
    """Wait for the lease. Gives None if `keep_waiting` turns false first."""
    lease, has_waited = Lease(leases, name), False
    while not lease.take():
        if not keep_waiting():
            yield None
            return
        if not has_waited:
            logger.info("Waiting for another run to finish with %s", name)
        has_waited = True
        time.sleep(0.2)
    with renewing(lease.renew, lease.release, LEASE_SECONDS):
        yield lease
