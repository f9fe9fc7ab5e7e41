"""What each release stored opens whole. A release's folder is never changed once it is out."""

import contextlib
import json
import sqlite3
from importlib.metadata import version
from pathlib import Path

import pytest

from paddock.ledger import Ledger
from paddock.ledger.restore import restore as restore_backup
from paddock.store.manifest import MANIFEST, parse_manifest
from tests.releases.reading import contents
from tests.support.stack import HELLO

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/ledger.sql"))
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)


def cut_to(actual, expected):
    """`actual` without the fields that have been added since."""
    if isinstance(actual, dict) and isinstance(expected, dict):
        return {key: cut_to(actual[key], value) for key, value in expected.items()}
    if isinstance(actual, list) and len(actual) == len(expected):
        return [cut_to(*pair) for pair in zip(actual, expected, strict=True)]
    return actual


def test_this_release_has_its_fixtures():
    assert version("airflow-paddock") in [release.name for release in RELEASES]


def restore(release, url, folder, *statements):
    """The release's rows, in the tables that its own migrations make at `url`."""
    with contextlib.closing(sqlite3.connect(folder / "release.db")) as connection:
        connection.executescript((release / "ledger.sql").read_text("utf-8"))
        for statement in statements:
            connection.execute(*statement)
        connection.commit()
    restore_backup(url, folder / "release.db", folder, upgrade=False)
    return Ledger(url)


@each_release
def test_a_ledger_opens_whole(release, database_url, tmp_path):
    expected = json.loads((release / "contents.json").read_text())
    assert cut_to(contents(restore(release, database_url, tmp_path)), expected) == expected


def test_a_running_service_is_adopted_and_answers(database_url, tmp_path, stub, start_gateway):
    name = "acme-tiny_64347_v1"
    service = {"name": "old", "submission_id": name, "installation": "x", "attempt": 1, "gpus": 1}
    spec = {"image": None, "command": [], "arguments": []}
    spec["local_command"] = ["{python}", "-m", "paddock.engines.server"]
    service |= {"artifact_uri": "/weights", "spec": spec}
    statement = "UPDATE submissions SET service = ?, service_attempt = 1, endpoint = ? WHERE id = ?"
    ledger = restore(
        RELEASES[0], database_url, tmp_path, (statement, (json.dumps(service), stub.url, name))
    )

    [adopted] = ledger.services.running()
    assert (adopted.holders, adopted.endpoint) == ([name], stub.url)
    assert adopted.definition["spec"]["local_command"][-1] == "paddock.model_server"
    client = start_gateway(database_url=database_url).client()
    assert client.post(f"/models/{name}/predict", json=HELLO).status_code == 200
    assert stub.bodies[0]["model"] == name


def test_votes_from_before_batches_can_be_voided_and_their_file_can_grow(database_url, tmp_path):
    ledger = restore(RELEASES[0], database_url, tmp_path)
    imported, live = ledger.batches.page(10, 0)[0]
    assert [(each.source, each.votes) for each in (imported, live)] == [("import", 2), ("live", 1)]
    first, second = "acme-tiny_64347_v1", "acme-tiny_64347_v2"
    grown = [(first, second, "tie"), (second, "other", "a"), (first, "other", "a")]
    assert ledger.battles.add_imported(grown, "admin").votes == 1
    ledger.batches.set_voided(imported.batch, True, "admin")
    assert ledger.battles.count() == 2


@each_release
def test_a_manifest_opens_whole(release):
    data = (release / MANIFEST).read_bytes()
    expected = json.loads(data)
    assert cut_to(parse_manifest(data, MANIFEST).model_dump(mode="json"), expected) == expected


def test_a_stored_gate_opens_as_an_evaluation(database_url, tmp_path, start_gateway):
    first, second = "acme-tiny_64347_v1", "acme-tiny_64347_v2"
    score = {"wins": 9, "losses": 1, "ties": 2}
    loss = {
        "category": "sums",
        "question": "2+2?",
        "expected": "4",
        "reply": "5",
        "rival_reply": "4",
    }
    report = score | {"gate_id": "abc", "submission_id": first, "against": second, "batch": "b"}
    report |= {"against_name": "production", "judge": "big", "rubric": "Be exact.", "errors": []}
    report |= {
        "started_by": "ci",
        "time": "2026-12-01T10:00:00+00:00",
        "checks": {"safety": "passed"},
    }
    report |= {"result": "passed", "reason": "It is better.", "conversations": 50, "asked": 13}
    report |= {"skipped": 1, "categories": {"sums": score}}
    report["worst_losses"] = [loss | {"reason": "Wrong.", "margin": 3}]
    row = ("INSERT INTO gates VALUES ('abc', ?, 1, ?)", (first, json.dumps(report)))
    restore(RELEASES[1], database_url, tmp_path, row)
    client = start_gateway(database_url=database_url).client()
    assert cut_to(client.get("/gates/abc").json(), report) == report
    assert "2+2?" in client.get("/gate/abc").text
