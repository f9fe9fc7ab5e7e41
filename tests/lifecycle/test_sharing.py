"""Submissions of the same weights on one service."""

import shutil

import httpx
import pytest

from paddock.errors import PermanentError
from paddock.ledger.record import build_record
from paddock.lifecycle.submit import checking
from paddock.lifecycle.sweep.steps import act_on_plan, prepare_again
from paddock.lifecycle.teardown import retiring
from tests.lifecycle.test_lifecycle import tear_down
from tests.lifecycle.test_sweep import beat, outcomes, plan, sweep
from tests.support.fixtures import reconciling
from tests.support.stack import SMALL

pytestmark = pytest.mark.slow


def server(pipeline, submission):
    return pipeline.installation.platform._daemon(submission.service.name).process()


def variant(pipeline, **params):
    return pipeline.register(generation_params=SMALL | params)


def test_a_variant_joins_and_outlives_the_submission_that_started_the_service(pipeline):
    first = pipeline.deploy()
    process, second = server(pipeline, first), pipeline.finish(variant(pipeline, temperature=0.5))
    record = build_record(second, [], pipeline.installation.settings)
    assert (record.service_name, record.shared_with) == (first.service_name, [first.id])
    assert record.checks == {
        "stress": "passed",
        "fluency": "passed",
        "safety": "waiting",
        "profile": "waiting",
    }
    assert tear_down(pipeline, first).gpu_hours > 0
    assert server(pipeline, second) == process
    assert httpx.get(f"{second.endpoint}/health").is_success
    tear_down(pipeline, second)
    assert (pipeline.services(), pipeline.artifacts(), pipeline.ledger.services.running()) == (
        [],
        [],
        [],
    )


def test_a_joiner_that_fails_its_own_check_disturbs_nobody(pipeline):
    first = pipeline.deploy()
    process, run = server(pipeline, first), pipeline.serve(variant(pipeline))
    pipeline.installation.settings.stress_max_p95 = 1e-9
    with pytest.raises(PermanentError, match="stress check failed"):
        checking.stress_check(pipeline.installation, run)
    retiring.roll_back(pipeline.installation, run, "It failed.")
    assert (pipeline.get(run).service, pipeline.get(run).reports["stress"].state) == (
        None,
        "failed",
    )
    assert (server(pipeline, first), outcomes(sweep(pipeline))) == (process, [])


def test_a_joiner_waits_for_a_dead_server_to_be_restarted(pipeline):
    first = pipeline.deploy()
    pipeline.installation.platform.stop_all()
    with reconciling(pipeline.installation):
        assert pipeline.deploy().service.name == first.service.name
    assert outcomes(sweep(pipeline)) == []


def test_a_service_that_failed_to_start_takes_no_later_submission(pipeline):
    pipeline.model(dies_saying="out of memory")
    runs = [pipeline.register(), pipeline.register()]
    for run in runs:
        with pytest.raises(PermanentError, match="out of memory"):
            pipeline.serve(run)
    assert len({pipeline.get(run).service.name for run in runs}) == 2


def test_the_plan_says_which_gpus_a_retirement_frees(pipeline):
    winner, sibling, loser = pipeline.deploy(), pipeline.deploy(), pipeline.deploy("acme/zbad")
    beat(pipeline, winner, sibling)
    beat(pipeline, winner, loser)
    done = sweep(pipeline)
    assert [each.kept_by for each in done.services] == [[winner.id], []]
    assert pipeline.services() == [winner.service.name]


def test_with_only_the_ledger_restored_the_sweep_has_the_weights_prepared_again(pipeline):
    models, installation = [pipeline.deploy(), pipeline.deploy()], pipeline.installation
    installation.platform.stop_all()
    pipeline.ledger.replicas.all_have_stopped()
    for folder in (installation.store.uri, installation.settings.home / "services"):
        shutil.rmtree(folder)
    run_id, _ = plan(pipeline)
    runs = [prepare_again(installation, run_id, each.id) for each in models]
    assert prepare_again(installation, run_id, models[0].id) == runs[0]
    assert outcomes(act_on_plan(installation, run_id)) == [("prepare_again", "done")] * 2
    with reconciling(installation):
        assert [pipeline.finish(run).artifact["cache_hit"] for run in runs] == [False, True]
    assert (outcomes(sweep(pipeline)), len(pipeline.services())) == ([], 1)
