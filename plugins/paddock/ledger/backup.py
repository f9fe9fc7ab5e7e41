"""Back up the ledger. A backup is one SQLite file, whichever database it came from."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from sqlalchemy import JSON, URL, Connection, MetaData, NullPool, Table, create_engine
from sqlalchemy.exc import DatabaseError

from paddock.errors import InputError
from paddock.ledger.database import explaining, open_engine, place_of
from paddock.ledger.migrations import migrate, revision_of
from paddock.ledger.schema import Json

_ROWS_AT_ONCE = 1000


@contextlib.contextmanager
def opened(file: Path) -> Iterator[Connection]:
    """A transaction on a SQLite file, which is closed at its end."""
    url = URL.create("sqlite", database=str(file))
    with create_engine(url, poolclass=NullPool, hide_parameters=True).begin() as connection:
        yield connection


@contextlib.contextmanager
def scratch_file(folder: Path) -> Iterator[Path]:
    """An empty file that only its owner can read, to be renamed once it is whole."""
    with tempfile.TemporaryDirectory(dir=folder, prefix=".paddock-") as scratch:
        file = Path(scratch, "ledger.db")
        file.touch(0o600)
        yield file


def tables_of(file: Connection) -> list[Table]:
    """A backup's tables, each after those that it refers to. They may be an earlier release's."""
    found = MetaData()
    found.reflect(file)
    for table in found.tables.values():
        for column in table.columns:
            if isinstance(column.type, JSON):
                column.type = Json
    return found.sorted_tables


def copy_rows(tables: list[Table], source: Connection, target: Connection) -> None:
    for table in tables:
        target.execute(table.delete())
        rows = source.execute(table.select().execution_options(yield_per=_ROWS_AT_ONCE))
        for some in rows.mappings().partitions():
            target.execute(table.insert(), list(map(dict, some)))


def damage_of(sqlite: Connection) -> str | None:
    """The first fault in a SQLite file's pages and indexes, if it has one."""
    try:
        found: str = sqlite.exec_driver_sql("PRAGMA integrity_check(1)").scalar_one()
    except DatabaseError as error:
        return str(error.orig)
    return None if found == "ok" else found.splitlines()[-1]


def back_up(url: str, file: Path) -> str:
    """Write the ledger as it is at one moment, and give its format. Writers do not wait for it."""
    engine = open_engine(url)
    is_sqlite = engine.dialect.name == "sqlite"
    absent = InputError(
        f"There is no ledger at {place_of(engine)}.", "Check PADDOCK_HOME and PADDOCK_DATABASE_URL."
    )
    if is_sqlite:
        ledger = Path(str(engine.url.database)).resolve()
        if not ledger.exists():
            raise absent
        if file.resolve() == ledger:
            raise InputError(f"{file} is the ledger itself.", "Name another file.")
    else:
        engine.update_execution_options(isolation_level="REPEATABLE READ")
    with contextlib.ExitStack() as stack:
        stack.callback(engine.dispose)
        stack.enter_context(explaining(engine, DatabaseError))
        source = stack.enter_context(engine.connect())
        if (revision := revision_of(source)) is None:
            raise absent
        partial = stack.enter_context(scratch_file(file.parent))
        if is_sqlite:
            # SQLite's own backup starts again at each write, and so never ends under traffic.
            source.exec_driver_sql("VACUUM INTO ?", (str(partial),))
        else:
            with opened(partial) as target:
                migrate(target, revision)
                copy_rows(tables_of(target), source, target)
        partial.replace(file)
    return revision
