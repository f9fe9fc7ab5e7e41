"""Who refers to each artifact, and who may write or delete it just now."""

import time
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, get_args

from sqlalchemy import Connection, delete, exists, insert, or_, select, update

from paddock.ledger.database import Database
from paddock.ledger.leases import Leases
from paddock.ledger.runs import Run
from paddock.ledger.schema import artifacts, submissions
from paddock.ledger.state import changing


@dataclass(frozen=True)
class Artifact:
    uri: str
    store: str
    key: str
    created_at: float
    complete: bool
    lease_owner: str | None
    lease_expires_at: float | None


Reference = Literal["artifact_reference", "adapter_reference"]
_REFERENCES = [submissions.c[name] for name in get_args(Reference)]


def _is_referenced(connection: Connection, uri: str, besides: str | None) -> bool:
    refers = or_(*(column == uri for column in _REFERENCES))
    return bool(connection.scalar(select(exists().where(refers, submissions.c.id != besides))))


def _drop_reference(connection: Connection, uri: str, holder: str | None) -> None:
    for column in _REFERENCES:
        mine = update(submissions).where(submissions.c.id == holder, column == uri)
        connection.execute(mine.values({column: None}))


@dataclass(frozen=True)
class Artifacts:
    """References change in exclusive transactions, so the last one to go knows that it is."""

    database: Database

    @cached_property
    def leases(self) -> Leases:
        return Leases(self.database, artifacts.c.uri)

    def all(self) -> list[Artifact]:
        with self.database.read() as connection:
            return [Artifact(**row) for row in connection.execute(select(artifacts)).mappings()]

    def get(self, uri: str) -> Artifact | None:
        with self.database.read() as connection:
            row = connection.execute(select(artifacts).where(artifacts.c.uri == uri)).first()
        return Artifact(*row) if row else None

    def locate(self, store: str, key: str) -> str | None:
        query = select(artifacts.c.uri).where(artifacts.c.store == store, artifacts.c.key == key)
        with self.database.read() as connection:
            uri: str | None = connection.scalar(query)
        return uri

    def refer(
        self, run: Run, store: str, key: str, uri: str, by: Reference = "artifact_reference"
    ) -> str:
        """Refer to the artifact with this key, and record it at `uri` if there is none yet."""
        query = select(artifacts.c.uri).where(artifacts.c.store == store, artifacts.c.key == key)
        with changing(self.database, run.submission_id, exclusive=True) as change:
            run.check(change.submission)
            recorded: str | None = change.connection.scalar(query)
            if recorded is None:
                row = {"uri": uri, "store": store, "key": key, "created_at": time.time()}
                change.connection.execute(insert(artifacts).values(**row, complete=False))
            change.set(**{by: recorded or uri})
        return recorded or uri

    def mark_complete(self, uri: str) -> None:
        with self.database.write() as connection:
            connection.execute(
                update(artifacts).where(artifacts.c.uri == uri).values(complete=True)
            )

    def leave_if_shared(self, uri: str, holder: str | None) -> bool:
        """Drop `holder`'s reference if others remain. The last one stays until `forget`."""
        with self.database.write(exclusive=True) as connection:
            if shared := _is_referenced(connection, uri, holder):
                _drop_reference(connection, uri, holder)
            return shared

    def forget(self, uri: str, holder: str | None) -> None:
        """The files are gone. A submission that has just referred to them will write them anew."""
        with self.database.write(exclusive=True) as connection:
            _drop_reference(connection, uri, holder)
            row = artifacts.c.uri == uri
            if _is_referenced(connection, uri, None):
                connection.execute(update(artifacts).where(row).values(complete=False))
            else:
                connection.execute(delete(artifacts).where(row))
