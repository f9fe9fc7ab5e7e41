"""What each release stored opens whole. A release's folder is never changed once it is out."""

import contextlib
import json
import sqlite3
from importlib.metadata import version
from pathlib import Path

import pytest

from paddock.ledger import Ledger
from paddock.weights.store.manifest import MANIFEST, parse_manifest
from tests.releases.reading import contents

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


@each_release
def test_a_ledger_opens_whole(release, tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "ledger.db")) as connection:
        connection.executescript((release / "ledger.sql").read_text("utf-8"))
    expected = json.loads((release / "contents.json").read_text())
    assert cut_to(contents(Ledger(f"sqlite:///{tmp_path}/ledger.db")), expected) == expected


@each_release
def test_a_manifest_opens_whole(release):
    data = (release / MANIFEST).read_bytes()
    expected = json.loads(data)
    assert cut_to(parse_manifest(data, MANIFEST).model_dump(mode="json"), expected) == expected
