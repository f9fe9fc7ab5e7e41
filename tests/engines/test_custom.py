"""A declared engine through the real stages, on the local platform."""

import gzip
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from paddock.engines.registry import get_engine
from paddock.errors import PermanentError
from paddock.ledger.runs import OwnershipLostError
from paddock.lifecycle.submit import preparing
from paddock.lifecycle.sweep.survey import survey
from paddock.lifecycle.teardown import retiring
from paddock.store.location import open_location
from paddock.store.manifest import read_manifest
from paddock.weights.mirror import publish
from paddock.weights.plan import make_plan
from paddock.weights.prepare import prepare
from tests.support.declared import declaration
from tests.support.models import edit_json, write_json
from tests.support.servers import wait_for

pytestmark = pytest.mark.slow

NOTES = ["{source}@{commit}", "$(touch pwned); `id` *"]


@pytest.fixture(autouse=True)
def engines(tmp_path, monkeypatch):
    own = declaration(tmp_path / "own", *NOTES)
    own["prepare"]["secrets"], own["serve"]["secrets"] = ["MAKER_LICENCE"], ["SERVER_LICENCE"]
    write_json(path := tmp_path / "engines.json", {"own": own, "plain": {"serve": own["serve"]}})
    monkeypatch.setenv("PADDOCK_ENGINES_FILE", str(path))
    return path


def with_fault(pipeline, **faults):
    edit_json(pipeline.model() / "generation_config.json", maker=faults)
    return pipeline.register(engine="own")


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_an_engine_without_prepare_shares_paddocks_artifact(pipeline):
    first, second = pipeline.deploy(), pipeline.deploy(engine="plain")
    assert second.artifact == {**first.artifact, "cache_hit": True}
    assert second.status == "deployed"


def test_a_submission_joins_no_service_that_has_old_flags(pipeline, engines):
    old = pipeline.deploy(engine="plain")
    serve = json.loads(engines.read_text())["plain"]["serve"]
    write_json(engines, {"plain": {"serve": serve | {"environment": {"FASTER": "1"}}}})
    new, joiner = pipeline.deploy(engine="plain"), pipeline.deploy(engine="plain")
    assert old.service.name != new.service.name == joiner.service.name


def test_an_engine_prepares_its_own_weights_in_its_own_store(pipeline, tmp_path, monkeypatch):
    granted = {"MAKER_LICENCE", "SERVER_LICENCE", "HF_TOKEN"}
    given = granted | {"AWS_SECRET_ACCESS_KEY", "AWS_ACCESS_KEY_ID", "PGPASSWORD", "SENTRY_DSN"}
    for name in given:
        monkeypatch.setenv(name, "not for every child")
    source = pipeline.model(replies=[" Unpacked."])
    (source / "modeling.py").write_text("raise SystemExit")
    first, second = pipeline.deploy(engine="own"), pipeline.deploy(engine="own")
    stored = Path(first.artifact["uri"])
    assert (stored.parent, pipeline.artifacts()) == (tmp_path / "own" / "artifacts", [])
    assert (first.artifact["cache_hit"], second.artifact["cache_hit"]) == (False, True)
    weights = gzip.decompress((stored / "packed" / "weights.gz").read_bytes())
    assert weights == (source / "model.safetensors").read_bytes()
    location = open_location(str(stored))
    assert "packed/weights.gz" in read_manifest(location).files

    seen = json.loads((stored / "seen.json").read_text())
    assert seen["notes"] == ["acme/tiny@main", NOTES[1]]
    assert seen["environment"]["PROFILE"] == "s0"
    assert given & set(seen["environment"]) == {"MAKER_LICENCE", "HF_TOKEN"}
    server = pipeline.installation.platform._daemon(first.service.name).process()
    assert given & set(server.environ()) == {"SERVER_LICENCE"}
    assert "modeling.py" not in seen["files"]
    mirroring = pipeline.installation.settings.model_copy(update={"mirror_org": "acme"})
    assert publish(location, settings=mirroring) is None

    retiring.tear_down(pipeline.installation, first.id, "a test")
    assert stored.exists()
    retiring.tear_down(pipeline.installation, second.id, "a test")
    assert (stored.exists(), pipeline.services()) == (False, [])


def test_the_sweep_sees_an_engines_store_and_outlives_a_broken_file(pipeline, engines, tmp_path):
    (stray := tmp_path / "own" / "artifacts" / "stray").mkdir(parents=True)
    assert survey(pipeline.installation, lambda run: "alive").stored == [str(stray)]
    deployed = pipeline.deploy(engine="own")
    engines.write_text("own: [")
    seen = survey(pipeline.installation, lambda run: "alive")
    assert "not valid JSON or YAML" in seen.problems[0]
    assert [each.name for each in seen.services] == [deployed.service.name]
    retiring.tear_down(pipeline.installation, deployed.id, "a test")
    assert list(stray.parent.iterdir()) == [stray]


@pytest.mark.parametrize(
    ("faults", "message"),
    [
        ({"dies_saying": "licence expired"}, r"(?s)exit code 1.*licence expired"),
        ({"writes_nothing": True}, "wrote no files"),
    ],
)
def test_a_failed_command_is_quoted_and_leaves_nothing(pipeline, home, tmp_path, faults, message):
    run = with_fault(pipeline, **faults)
    with pytest.raises(PermanentError, match=message):
        preparing.prepare_here(pipeline.installation, run)
    retiring.roll_back(pipeline.installation, run, "a test")
    assert (pipeline.ledger.artifacts.all(), list(tmp_path.glob("own/artifacts/*"))) == ([], [])
    assert not list(home.glob("scratch/paddock-*"))


def test_a_missing_command_says_where_it_is_declared(pipeline, engines, tmp_path):
    own = declaration(tmp_path / "own")
    own["prepare"]["command"][0] = "mkml-missing"
    write_json(engines, {"own": own})
    with pytest.raises(PermanentError, match="`mkml-missing` is not installed") as raised:
        preparing.prepare_here(pipeline.installation, pipeline.register(engine="own"))
    assert "prepare.command" in raised.value.hint


def test_a_cancelled_run_ends_the_command_and_its_children(pipeline, tmp_path):
    run = with_fault(pipeline, hangs=str(pids := tmp_path / "pids"))
    with ThreadPoolExecutor(1) as pool:
        work = pool.submit(preparing.prepare_here, pipeline.installation, run)
        wait_for(lambda: pids.exists() and pids.read_text(), "the command")
        retiring.roll_back(pipeline.installation, run, "cancelled")
        with pytest.raises(OwnershipLostError):
            work.result(60)
    wait_for(lambda: all(has_ended(int(pid)) for pid in pids.read_text().split()), "their end")
    assert list(tmp_path.glob("own/artifacts/*")) == []


def test_a_killed_prepare_takes_the_command_with_it(pipeline, tmp_path):
    source = pipeline.model()
    edit_json(source / "generation_config.json", maker={"hangs": str(pids := tmp_path / "pids")})
    command = [sys.executable, "-m", "paddock", "prepare", source, tmp_path / "out", "--engine=own"]
    with subprocess.Popen(command) as process:
        try:
            wait_for(lambda: pids.exists() and pids.read_text(), "the command")
        finally:
            process.kill()
    wait_for(lambda: all(has_ended(int(pid)) for pid in pids.read_text().split()), "their end")


def test_a_second_try_keeps_no_file_of_the_first(pipeline, tmp_path):
    settings, dest = pipeline.installation.settings, open_location(str(tmp_path / "out"))
    weight_format = get_engine("own", settings).weight_format
    plan = make_plan(pipeline.model(), weight_format=weight_format, settings=settings)
    (made := tmp_path / "made").mkdir()

    def store(text):
        for name in "ab":
            (made / name).write_text(text)
        prepare(plan, dest, settings=settings, step=made)

    store("first")
    dest.delete(["b"])
    store("other")
    assert (dest.read_bytes("a"), dest.read_bytes("b")) == (b"other", b"other")
