"""Steps that meet each other, on both databases."""

import random
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from paddock.errors import ConflictError
from paddock.ledger.runs import OwnershipLostError
from paddock.lifecycle.submit import preparing, registering
from paddock.lifecycle.sweep.steps import act_on_plan, plan_sweep
from paddock.lifecycle.teardown import retiring
from paddock.store.manifest import read_manifest
from tests.support.models import write_model
from tests.support.stack import SMALL

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def database(database_url, monkeypatch):
    monkeypatch.setenv("PADDOCK_DATABASE_URL", database_url)


def race(*actions, spread=0.05):
    """Each action's result or error. They start within `spread` seconds, in a random order."""

    def run(action):
        time.sleep(random.uniform(0, spread))
        return action()

    with ThreadPoolExecutor(len(actions)) as pool:
        futures = [pool.submit(run, action) for action in actions]
    return [future.exception() or future.result() for future in futures]


def prepared(pipeline):
    run = pipeline.register()
    preparing.prepare_here(pipeline.installation, run)
    return run


def is_whole(pipeline, submission):
    location = pipeline.installation.location(submission.artifact_reference)
    manifest = read_manifest(location)
    return manifest is not None and set(manifest.files) <= set(location.sizes())


def tear_down(pipeline, run):
    retiring.tear_down(pipeline.installation, run.submission_id, "a test")


def test_twenty_submissions_at_once_get_twenty_versions_and_one_artifact(pipeline):
    pipeline.model()
    submissions = [pipeline.get(run) for run in race(*[lambda: prepared(pipeline)] * 20)]
    assert sorted(each.version for each in submissions) == list(range(1, 21))
    assert [each.artifact["cache_hit"] for each in submissions].count(False) == 1
    assert len(pipeline.artifacts()) == 1


def test_a_teardown_never_takes_the_weights_of_a_resubmission(pipeline):
    run = prepared(pipeline)
    for _ in range(15):
        outcome, run = race(lambda r=run: tear_down(pipeline, r), lambda: prepared(pipeline))
        assert outcome is None
        assert is_whole(pipeline, pipeline.get(run))
        assert len(pipeline.artifacts()) == 1


def test_the_teardown_of_a_pending_submission_leaves_nothing(pipeline):
    for delay in (0, 0.02, 0.05, 0.1, 0.2, 0.4):
        run = pipeline.register()
        outcome, error = race(
            lambda r=run: pipeline.finish(r),
            lambda r=run, d=delay: time.sleep(d) or tear_down(pipeline, r),
            spread=0,
        )
        assert (error, pipeline.get(run).status) == (None, "torndown"), outcome
        assert (pipeline.services(), pipeline.artifacts()) == ([], []), outcome
        with pytest.raises(OwnershipLostError):
            pipeline.ledger.runs.mark_deployed(run)


def test_of_a_sweep_and_a_redeploy_one_wins_whole(pipeline):
    installation = pipeline.installation
    installation.settings.grace_hours = 0
    for _ in range(15):
        run, sweep = prepared(pipeline), uuid.uuid4().hex
        retiring.roll_back(installation, run, "Cancelled.")
        plan_sweep(installation, sweep, lambda _: "alive", dry_run=False)
        conf = {"model_repo": "acme/tiny", "submission_id": run.submission_id}
        plan, again = race(
            lambda s=sweep: act_on_plan(installation, s),
            lambda c=conf: registering.register(installation, uuid.uuid4().hex, c, "ada"),
            spread=0.01,
        )
        after = pipeline.get(run)
        if isinstance(again, ConflictError):
            assert (after.status, plan.actions[0].outcome) == ("torndown", "done")
        else:
            assert (after.status, plan.actions[0].outcome) == ("pending", "skipped")
            assert is_whole(pipeline, after)
        tear_down(pipeline, run)
        assert pipeline.artifacts() == []


def test_a_new_commit_in_the_middle_of_a_prepare_changes_nothing(pipeline, hub, tmp_path):
    old, new = (write_model(tmp_path / str(seed), seed=seed, shards=2) for seed in (1, 2))
    commit, installation = hub.add("acme/moving", old), pipeline.installation
    conf = {"model_repo": "acme/moving", "quantization_mode": "none", "generation_params": SMALL}
    run = registering.register(installation, "first", conf, "ada")
    # A first try that dies after its checks, and a push before the second.
    preparing.begin(installation, run)
    newer = hub.add("acme/moving", new)
    again = registering.register(installation, "second", conf, "ada")
    for each, folder, revision in ((run, old, commit), (again, new, newer)):
        preparing.prepare_here(installation, each)
        submission = pipeline.get(each)
        location = installation.location(submission.artifact_reference)
        assert submission.revision == read_manifest(location).commit == revision
        for shard in folder.glob("*.safetensors"):
            assert location.read_bytes(shard.name) == shard.read_bytes()
    moved = f"`main` has moved since {run.submission_id}, from {commit[:7]} to {newer[:7]}."
    assert [pipeline.get(each).checkpoint["warnings"] for each in (run, again)] == [[], [moved]]


def test_twenty_submissions_at_once_make_one_service_and_the_last_to_go_deletes_it(pipeline):
    pipeline.model()
    pipeline.installation.settings.max_submissions_per_service = 20
    runs = race(*[lambda: pipeline.serve(pipeline.register())] * 20)
    assert [pipeline.get(run).service.name for run in runs] == pipeline.services() * 20
    assert race(*[lambda r=run: tear_down(pipeline, r) for run in runs]) == [None] * 20
    assert (pipeline.services(), pipeline.ledger.services.running()) == ([], [])


def test_the_last_holder_never_takes_the_service_of_a_joiner(pipeline):
    run = pipeline.serve(pipeline.register())
    for delay in (0, 0.03, 0.06, 0.1, 0.15):
        outcome, run = race(
            lambda r=run, d=delay: time.sleep(d) or tear_down(pipeline, r),
            lambda: pipeline.serve(pipeline.register()),
        )
        assert (outcome, pipeline.services()) == (None, [pipeline.get(run).service.name])
