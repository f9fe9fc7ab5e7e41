import contextlib
import json
import sqlite3
import subprocess
import sys
import threading

import pytest
from sqlalchemy import func, select, text

from paddock.cli.doctor import services as doctor
from paddock.errors import ConflictError, InputError, PermanentError
from paddock.installation import Installation
from paddock.ledger import Ledger, schema
from paddock.ledger.backup import back_up, opened
from paddock.ledger.database import open_engine
from paddock.ledger.migrations import revision_of
from paddock.ledger.restore import restore
from tests.ledger.test_runs import register
from tests.ledger.test_services import holding
from tests.releases import test_releases as releases
from tests.releases.reading import contents
from tests.support.command import paddock, paddock_json
from tests.support.servers import wait_for


def stop(ledger):
    """Close its connections, as the end of its process would."""
    ledger.database.engine.dispose()
    if not ledger.database.is_sqlite:
        engine = open_engine(ledger.database.engine.url.render_as_string(hide_password=False))
        count = text("SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()")

        def is_alone():
            with engine.connect() as connection:
                return connection.scalar(count) == 1

        wait_for(is_alone, "the ledger's connections to close", interval=0.01)
        engine.dispose()


def ids(ledger):
    return sorted(each.id for each in ledger.submissions.where())


def killed_after_writing(url):
    """Leave a write-ahead log behind, as the stack's processes do when they are stopped."""
    code = "import os, sys; from paddock.ledger import Ledger; ledger = Ledger(sys.argv[1]); "
    code += "[ledger.tokens.create(f'late-{n}', 'app') for n in range(100)]; os._exit(0)"
    subprocess.run([sys.executable, "-c", code, url], check=True)


@pytest.mark.slow
def test_a_backup_under_load_is_of_one_moment_and_fails_no_writer(ledger, database_url, tmp_path):
    done, written, errors = threading.Event(), [], []

    def write():
        try:
            while not done.is_set():
                written.append(register(ledger))
        except Exception as error:
            errors.append(error)

    writers = [threading.Thread(target=write) for _ in range(2)]
    for writer in writers:
        writer.start()
    try:
        wait_for(lambda: len(written) > 20, "some submissions")
        before = len(written)
        paddock("backup", tmp_path / "backup", env={"PADDOCK_DATABASE_URL": database_url})
    finally:
        done.set()
        for writer in writers:
            writer.join()

    with opened(tmp_path / "backup") as backup:
        tables = (schema.submissions, schema.runs, schema.events)
        [count] = {backup.scalar(select(func.count()).select_from(each)) for each in tables}
    assert (errors, before <= count <= len(written)) == ([], True)
    assert (tmp_path / "backup").stat().st_mode & 0o077 == 0


@releases.each_release
def test_a_release_comes_back_whole_and_takes_new_rows(release, database_url, tmp_path, home):
    ledger = releases.restore(release, database_url, tmp_path)
    expected, before = json.loads((release / "contents.json").read_text()), ids(ledger)
    back_up(database_url, tmp_path / "backup")
    later = register(ledger).submission_id
    stop(ledger)

    kept = restore(database_url, tmp_path / "backup", home)

    restored = Ledger(database_url)
    assert releases.cut_to(contents(restored), expected) == expected
    assert ids(Ledger(f"sqlite:///{kept}")) == sorted([*before, later])
    assert register(restored).submission_id not in [*before, later]


@pytest.mark.parametrize("upgrade", [True, False])
def test_a_backup_of_an_earlier_release_keeps_its_format(database_url, tmp_path, home, upgrade):
    with contextlib.closing(sqlite3.connect(tmp_path / "old.db")) as connection:
        connection.executescript((releases.RELEASES[1] / "ledger.sql").read_text("utf-8"))
    assert back_up(f"sqlite:///{tmp_path}/old.db", tmp_path / "backup") == "0006"

    assert restore(database_url, tmp_path / "backup", home, upgrade=upgrade) is None

    assert (back_up(database_url, tmp_path / "again") == "0006") != upgrade
    with opened(tmp_path / "old.db") as old:
        assert revision_of(old) == "0006"
    assert len(ids(Ledger(database_url))) == 5


def test_a_restored_ledger_reuses_no_name_even_if_the_old_one_is_lost(tmp_path, home):
    ledger = Ledger(url := f"sqlite:///{home}/ledger.db")
    back_up(url, tmp_path / "backup")
    used = []
    for _ in range(3):
        used.append(holding(ledger).service.name)
        stop(ledger)
        (home / "ledger.db").unlink()
        restore(url, tmp_path / "backup", home)
    assert len(set(used)) == 3


def test_a_restore_brings_back_no_revoked_token(ledger, database_url, tmp_path, home):
    leaked, good = ledger.tokens.create("leaked", "admin"), ledger.tokens.create("good", "app")
    back_up(database_url, tmp_path / "backup")
    ledger.tokens.revoke("leaked")
    stop(ledger)
    restore(database_url, tmp_path / "backup", home)
    assert (ledger.tokens.identify(leaked), ledger.tokens.identify(good).name) == (None, "good")


def test_a_restore_is_refused_while_the_ledger_is_open(ledger, database_url, tmp_path, home):
    back_up(database_url, tmp_path / "backup")
    name = register(ledger).submission_id
    with pytest.raises(ConflictError, match="Paddock is using the ledger"):
        restore(database_url, tmp_path / "backup", home)
    assert ids(ledger) == [name]


@pytest.mark.parametrize("fault", ["text", "empty", "cut short", "newer"])
def test_a_file_that_is_no_whole_backup_changes_nothing(
    ledger, database_url, tmp_path, home, fault
):
    name, file = register(ledger).submission_id, tmp_path / "backup"
    back_up(database_url, file)
    stop(ledger)
    if fault == "newer":
        with opened(file) as backup:
            backup.execute(text("UPDATE paddock_version SET version_num = '9999'"))
    else:
        data = {"text": b"notes " * 100, "empty": b"", "cut short": file.read_bytes()[:-5000]}
        file.write_bytes(data[fault])
    with pytest.raises(PermanentError, match=r"damaged|no ledger|newer release"):
        restore(database_url, file, home)
    assert ids(ledger) == [name]


def test_a_backup_needs_a_ledger_and_never_replaces_it(database_url, tmp_path):
    with pytest.raises(InputError, match="no ledger"):
        back_up(database_url, tmp_path / "backup")
    Ledger(url := f"sqlite:///{tmp_path}/own.db")
    with pytest.raises(InputError, match="the ledger itself"):
        back_up(url, tmp_path / "own.db")


@pytest.mark.slow
def test_the_commands_restore_over_a_leftover_write_ahead_log(tmp_path, home):
    ledger = Ledger(url := f"sqlite:///{home}/ledger.db")
    ledger.tokens.create("early", "app")
    stop(ledger)
    paddock("backup", tmp_path / "backup")
    killed_after_writing(url)
    assert (home / "ledger.db-wal").stat().st_size

    kept = paddock_json("restore", tmp_path / "backup")["replaced"]

    assert [each.name for each in ledger.tokens.all()] == ["early"]
    assert len(Ledger(f"sqlite:///{kept}").tokens.all()) == 101
    assert "Cannot write" in paddock("backup", tmp_path / "absent" / "file", status=2).stderr


@pytest.mark.slow
def test_down_leaves_the_ledger_whole_in_one_file(home):
    killed_after_writing(f"sqlite:///{home}/ledger.db")
    paddock("down")
    assert not any(log.stat().st_size for log in home.glob("ledger.db-wal"))


def test_doctor_finds_a_damaged_ledger_and_a_restore_mends_it(tmp_path, home):
    ledger = Ledger(url := f"sqlite:///{home}/ledger.db")
    name = register(ledger).submission_id
    back_up(url, tmp_path / "backup")
    with ledger.database.read() as connection:
        query = text("SELECT rootpage FROM sqlite_master WHERE name = 'tokens'")
        page = connection.scalar(query)
    stop(ledger)
    with (home / "ledger.db").open("r+b") as file:
        file.seek((page - 1) * 4096)
        file.write(b"\xff" * 4096)

    finding = next(doctor.examine(installation := Installation()))
    assert (finding.status, "damaged" in finding.detail) == ("failed", True)

    stop(installation.ledger)
    assert restore(url, tmp_path / "backup", home).exists()
    assert (ids(ledger), next(doctor.examine(installation)).status) == ([name], "ok")
