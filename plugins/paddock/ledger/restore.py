"""Replace the ledger with a backup, and keep the one that it replaces."""

import contextlib
import logging
import secrets
import shutil
import sqlite3
from datetime import UTC, datetime
from pathlib import Path

from sqlalchemy import Connection, Engine, func, inspect, select, text, update
from sqlalchemy.exc import DatabaseError

from paddock.errors import ConflictError, InputError
from paddock.ledger.backup import back_up, copy_rows, damage_of, opened, scratch_file, tables_of
from paddock.ledger.database import APPLICATION, explaining, open_engine
from paddock.ledger.migrations import migrate, revision_of
from paddock.ledger.schema import installation, submissions, tokens

logger = logging.getLogger(__name__)


def in_use_error() -> ConflictError:
    return ConflictError(
        "Paddock is using the ledger, so nothing was restored.",
        "Run `paddock down`. On a cluster, scale its Deployments to zero.",
    )


def restore(url: str, file: Path, home: Path, *, upgrade: bool = True) -> Path | None:
    """Put a backup in the ledger's place, and give the file that holds what was there before."""
    engine = open_engine(url)
    ledger = Path(str(engine.url.database)) if engine.dialect.name == "sqlite" else None
    folder = ledger.parent if ledger else home
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    kept = folder / f"ledger-replaced-{datetime.now(UTC):%Y%m%dT%H%M%S.%f}.db"
    with scratch_file(folder) as copy, explaining(engine, DatabaseError):
        shutil.copyfile(file, copy)
        _require_backup(copy, file)
        if ledger:
            _keep_file(ledger, kept)
        else:
            _keep_database(engine, url, kept)
        if upgrade:
            with opened(copy) as restored:
                migrate(restored)
                _carry_over(kept, restored)
        if ledger:
            _replace_file(ledger, copy)
        else:
            _replace_tables(engine, copy, kept)
    return kept if kept.exists() else None


def _require_backup(copy: Path, file: Path) -> None:
    hint = "Give a file that `paddock backup` wrote. The ledger has not been changed."
    with opened(copy) as backup:
        if damage := damage_of(backup):
            raise InputError(f"{file} is damaged, or is no backup: {damage}.", hint)
        if revision_of(backup) is None:
            raise InputError(f"{file} holds no ledger.", hint)


def _keep_file(ledger: Path, kept: Path) -> None:
    """Copy it byte for byte, with its write-ahead log, since it may be too damaged to read."""
    if not ledger.exists():
        return
    try:
        with contextlib.closing(sqlite3.connect(ledger, timeout=1)) as connection:
            # Any other process that has the file open, even an idle one, blocks this.
            connection.executescript("PRAGMA locking_mode=EXCLUSIVE; BEGIN EXCLUSIVE; COMMIT")
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
            raise in_use_error() from None
    for suffix in ("", "-wal"):
        with contextlib.suppress(FileNotFoundError):
            shutil.copy(f"{ledger}{suffix}", f"{kept}{suffix}")


def _keep_database(engine: Engine, url: str, kept: Path) -> None:
    others = text(
        "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()"
        " AND application_name = :name AND pid <> pg_backend_pid()"
    )
    with contextlib.ExitStack() as stack:
        stack.callback(engine.dispose)
        connection = stack.enter_context(engine.connect())
        if connection.scalar(others, {"name": APPLICATION}):
            raise in_use_error()
        if revision_of(connection):
            back_up(url, kept)


def _carry_over(kept: Path, restored: Connection) -> None:
    """Keep a restore from giving out a name twice, and from bringing a revoked token back."""
    restored.execute(update(installation).values(restore_id=secrets.token_hex(8)))
    if not kept.exists():
        return
    latest = select(submissions.c.model_repo, func.max(submissions.c.version))
    revoked = select(tokens.c.digest, tokens.c.revoked_at).where(tokens.c.revoked_at.is_not(None))
    versions = restored.scalar(select(installation.c.replaced_versions)) or {}
    try:
        with opened(kept) as replaced:
            used = [tuple(row) for row in replaced.execute(latest.group_by("model_repo"))]
            revocations = replaced.execute(revoked).all()
            columns = {each["name"] for each in inspect(replaced).get_columns("installation")}
            if "replaced_versions" in columns:
                used += (replaced.scalar(select(installation.c.replaced_versions)) or {}).items()
    except DatabaseError as error:
        logger.warning(
            "The replaced ledger cannot be read: %s. Ids given out since the backup may be given "
            "again, and tokens revoked since then work again. Check `paddock token list`.",
            error.orig,
        )
        return
    for repo, version in used:
        versions[repo] = max(version, versions.get(repo, 0))
    restored.execute(update(installation).values(replaced_versions=versions))
    for digest, time in revocations:
        restored.execute(update(tokens).where(tokens.c.digest == digest).values(revoked_at=time))


def _replace_file(ledger: Path, copy: Path) -> None:
    with contextlib.closing(sqlite3.connect(copy)) as connection:
        connection.execute("PRAGMA journal_mode=WAL")
    # SQLite would lay the old ledger's write-ahead log over the new file, and corrupt it.
    for suffix in ("-wal", "-shm"):
        Path(f"{ledger}{suffix}").unlink(missing_ok=True)
    copy.replace(ledger)


def _replace_tables(engine: Engine, copy: Path, kept: Path) -> None:
    """In one transaction. Other tables in the database, such as Airflow's, stay."""
    with contextlib.ExitStack() as stack:
        stack.callback(engine.dispose)
        backup, target = stack.enter_context(opened(copy)), stack.enter_context(engine.begin())
        if kept.exists():
            for table in reversed(tables_of(stack.enter_context(opened(kept)))):
                table.drop(target)
        migrate(target, str(revision_of(backup)))
        tables = tables_of(backup)
        copy_rows(tables, backup, target)
        for table in tables:
            if (serial := table.autoincrement_column) is not None:
                sequence = func.pg_get_serial_sequence(table.name, serial.name)
                target.execute(select(func.setval(sequence, func.max(serial))))
