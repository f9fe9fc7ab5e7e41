"""Who may write, start or delete a thing just now. A lease runs out if its holder is killed."""

import time
from dataclasses import dataclass

from sqlalchemy import Column, exists, or_, select, update

from paddock.ledger.database import Database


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
