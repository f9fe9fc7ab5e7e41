"""Bring a ledger to this release's schema, also when several processes try at once."""

from pathlib import Path

from filelock import FileLock
from sqlalchemy import Connection, Engine, inspect, text

from paddock.errors import PermanentError

# Not Alembic's default name, which Airflow uses, in case the two share a database.
VERSION_TABLE = "paddock_version"
_FOLDER = Path(__file__).parent
_POSTGRES_LOCK = int.from_bytes(b"paddock")


def _known_revisions() -> list[str]:
    """Read from the file names, because importing Alembic would slow every task."""
    return sorted(path.name[:4] for path in _FOLDER.glob("versions/[0-9]*.py"))


def revision_of(connection: Connection) -> str | None:
    """The ledger's format, or None where there is no ledger. A newer release's is refused."""
    if not inspect(connection).has_table(VERSION_TABLE):
        return None
    found: str = connection.scalar(text(f"SELECT version_num FROM {VERSION_TABLE}"))
    if found not in (known := _known_revisions()):
        raise PermanentError(
            f"The ledger has format {found}, from a newer release of Paddock. "
            f"This release reads up to {known[-1]}.",
            "Upgrade Paddock. The ledger has not been changed.",
        )
    return found


def _is_current(connection: Connection) -> bool:
    return revision_of(connection) == _known_revisions()[-1]


def migrate(connection: Connection, revision: str = "head") -> None:
    if _is_current(connection):
        return
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(_FOLDER).replace("%", "%%"))
    command.upgrade(config, revision)


def upgrade(engine: Engine) -> None:
    if engine.dialect.name == "sqlite":
        # A file lock, because SQLite does not wait for its own when it switches to WAL.
        with FileLock(f"{engine.url.database}.lock"), engine.begin() as connection:
            if not _is_current(connection):
                connection.exec_driver_sql("PRAGMA journal_mode=WAL")
                connection.exec_driver_sql("BEGIN IMMEDIATE")
                migrate(connection)
    else:
        with engine.begin() as connection:
            connection.execute(text("SELECT pg_advisory_xact_lock(:id)"), {"id": _POSTGRES_LOCK})
            migrate(connection)
