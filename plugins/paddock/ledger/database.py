"""Connections and transactions that behave alike on SQLite and PostgreSQL."""

import contextlib
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sqlalchemy import (
    ColumnElement,
    Connection,
    Engine,
    Executable,
    Table,
    create_engine,
    delete,
    make_url,
    select,
)
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import ArgumentError, DatabaseError, InterfaceError, OperationalError

from paddock.errors import InputError, PaddockError
from paddock.ledger import schema
from paddock.ledger.migrations import upgrade
from paddock.ledger.webhook import Webhook
from paddock.settings import Settings

# PostgreSQL lists each connection under this name, so a restore can tell that Paddock runs.
APPLICATION = "paddock"
SHORT_WRITE_ROWS = 4000


class LedgerUnavailableError(PaddockError):
    pass


def ledger_url(settings: Settings) -> str:
    secret = settings.database_url
    return secret.get_secret_value() if secret else f"sqlite:///{settings.home / 'ledger.db'}"


def place_of(engine: Engine) -> str:
    """The database's URL, without its secrets."""
    return engine.url.set(query={}).render_as_string(hide_password=True)


@contextlib.contextmanager
def explaining(engine: Engine, kind: type[DatabaseError] = OperationalError) -> Iterator[None]:
    """Turn the driver's errors of that kind into one that says which ledger failed."""
    try:
        yield
    except (kind, InterfaceError) as error:
        cause = str(error.orig).strip().partition("\n")[0]
        raise LedgerUnavailableError(
            f"The ledger at {place_of(engine)} is unavailable: {cause}",
            "Check PADDOCK_DATABASE_URL, and that the database is up.",
        ) from None


def open_engine(text: str) -> Engine:
    hint = "Write it as postgresql://user:password@host/name, or sqlite:////path/ledger.db."
    try:
        url = make_url(text)
    except (ArgumentError, ValueError):
        raise InputError("PADDOCK_DATABASE_URL is not a URL.", hint) from None
    if url.get_backend_name() in ("postgres", "postgresql"):
        return create_engine(
            url.set(drivername="postgresql+psycopg"),
            pool_pre_ping=True,
            connect_args={
                "connect_timeout": 10,
                "tcp_user_timeout": 30_000,
                "application_name": APPLICATION,
            },
            hide_parameters=True,
        )
    if url.get_backend_name() != "sqlite" or url.database in (None, "", ":memory:"):
        raise InputError("PADDOCK_DATABASE_URL must name PostgreSQL or a SQLite file.", hint)
    Path(str(url.database)).parent.mkdir(parents=True, exist_ok=True)
    # With no isolation level the driver starts no transaction, and `write` starts its own.
    arguments = {"timeout": 60, "isolation_level": None}
    return create_engine(url, connect_args=arguments, hide_parameters=True)


class Database:
    def __init__(self, url: str, webhook_url: str | None = None) -> None:
        self.webhook = Webhook(webhook_url)
        self.engine = open_engine(url)
        self.is_sqlite = self.engine.dialect.name == "sqlite"
        with explaining(self.engine, DatabaseError):
            upgrade(self.engine)
        with self.read() as connection:
            self.installation: str = connection.execute(
                select(schema.installation.c.id)
            ).scalar_one()

    @contextlib.contextmanager
    def read(self) -> Iterator[Connection]:
        with explaining(self.engine), self.engine.connect() as connection:
            yield connection

    @contextlib.contextmanager
    def write(self, *, exclusive: bool = False) -> Iterator[Connection]:
        """One transaction. Exclusive ones run in turn, for decisions that span many rows."""
        with explaining(self.engine), self.engine.begin() as connection:
            if self.is_sqlite:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            elif exclusive:
                connection.execute(select(schema.installation).with_for_update())
            yield connection

    @contextlib.contextmanager
    def short_write(self) -> Iterator[Connection]:
        """One of many in a row. SQLite's writers do not queue, so it leaves them a gap after it."""
        with self.write() as connection:
            started = time.monotonic()
            yield connection
        if self.is_sqlite:
            time.sleep(time.monotonic() - started)

    def delete_rows(self, table: Table, ids: Executable, *still: ColumnElement[bool]) -> int:
        """Found by a read and deleted in short writes, so that votes need not wait for a scan."""
        with self.read() as connection:
            found = list(connection.scalars(ids))
        count = 0
        for start in range(0, len(found), SHORT_WRITE_ROWS):
            part = table.c.id.in_(found[start : start + SHORT_WRITE_ROWS])
            with self.short_write() as connection:
                count += connection.execute(delete(table).where(part, *still)).rowcount
        return count

    def upsert(self, table: Table) -> Any:
        """An insert that has the `on_conflict_*` clauses."""
        return (sqlite.insert if self.is_sqlite else postgresql.insert)(table)

    def empty_write_ahead_log(self) -> None:
        """Leave a SQLite ledger whole in its one file, so that copying it in or out is safe."""
        if self.is_sqlite:
            with self.read() as connection:
                connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")
