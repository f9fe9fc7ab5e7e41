from pathlib import Path

import pytest

from paddock.settings import Settings
from paddock.store.location import open_location
from paddock.store.reader import Reader
from paddock.weights.plan import make_plan
from paddock.weights.prepare import prepare
from paddock.weights.source import hub as hub_client
from tests.support.hub import hub
from tests.support.models import write_model
from tests.support.s3 import s3_server

__all__ = ["hub", "s3_server"]


@pytest.fixture(autouse=True)
def _no_real_hub(hub, monkeypatch):
    monkeypatch.setattr(hub_client, "FIRST_PAUSE", 0.001)


@pytest.fixture
def small_blocks(monkeypatch):
    """Cut even tiny tensors into several blocks, at no round number."""
    monkeypatch.setattr(Reader, "block_bytes", 5000)


@pytest.fixture
def model(tmp_path):
    return write_model(tmp_path / "model")


@pytest.fixture
def sharded(tmp_path):
    return write_model(tmp_path / "sharded", shards=3)


@pytest.fixture
def dest(tmp_path):
    return tmp_path / "dest"


@pytest.fixture
def plan():
    return lambda source, **options: make_plan(source, settings=Settings(), **options)


@pytest.fixture
def run(plan, dest):
    """Plan and prepare, into `dest` unless told otherwise."""

    def run(source, to=dest, mode="auto", **options):
        location = open_location(str(to)) if isinstance(to, Path) else to
        return prepare(plan(source, mode=mode), location, settings=Settings(), **options)

    return run
