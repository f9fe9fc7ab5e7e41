"""A deployed service that hangs, or never gets ready again, does not keep its GPUs."""

import signal

import pytest

from paddock.lifecycle.services import definition_of
from paddock.platforms.service import Observation
from paddock.responders.clients.probe import probe
from paddock.responders.clients.protocol import Target
from tests.lifecycle.test_sweep import events, outcomes, statuses, sweep
from tests.support.models import edit_json

pytestmark = pytest.mark.slow


@pytest.fixture
def model(pipeline, monkeypatch):
    monkeypatch.setattr("paddock.lifecycle.sweep.act._REVIVAL_SECONDS", 0)
    # These tests edit the artifact to make its server misbehave, which would count as damage.
    monkeypatch.setattr("paddock.lifecycle.sweep.survey._look_for_weights", lambda *_: None)
    return pipeline.deploy()


def come_back_as(pipeline, model, **stub):
    edit_json(f"{model.artifact['uri']}/generation_config.json", stub=stub)
    pipeline.installation.platform.stop_all()
    pipeline.installation.platform.apply(definition_of(model))


def test_a_frozen_server_is_restarted(pipeline, model, monkeypatch):
    monkeypatch.setattr("paddock.lifecycle.sweep.act._REVIVAL_SECONDS", 60)
    frozen = pipeline.installation.platform._daemon(model.service_name).process()
    frozen.send_signal(signal.SIGSTOP)
    done = sweep(pipeline, request_timeout=0.5)
    assert outcomes(done) == [("restart", "done")]
    assert "made no token" in done.actions[0].reason
    assert not frozen.is_running() or frozen.status() == "zombie"
    after = sweep(pipeline, request_timeout=60)
    assert (after.actions, after.outages, statuses(pipeline, model)) == ([], {}, ["deployed"])


def test_a_service_that_stays_starting_gets_one_restart_and_is_then_deactivated(pipeline, model):
    come_back_as(pipeline, model, hangs=True)
    waiting = [sweep(pipeline) for _ in range(3)]
    assert [each.actions for each in waiting] == [[], [], []]
    assert waiting[-1].outages[model.id].cause == "loading the model"
    assert outcomes(sweep(pipeline, ready_timeout=0, dry_run=True)) == [("restart", None)]
    seen = [outcomes(sweep(pipeline)) for _ in range(3)]
    assert seen == [[("restart", "done")], [], [("deactivate", "done")]]
    assert "a restart did not end: loading the model" in events(pipeline, model)[-1].reason
    assert (statuses(pipeline, model), pipeline.services()) == (["inactive"], [])


def test_a_pinned_model_is_only_ever_restarted(pipeline, model):
    pipeline.ledger.submissions.pin(model.id, True)
    come_back_as(pipeline, model, hangs=True)
    kinds = [kind for _ in range(5) for kind, _ in outcomes(sweep(pipeline, ready_timeout=0))]
    assert (kinds, statuses(pipeline, model)) == (["restart", "restart"], ["deployed"])


@pytest.mark.parametrize(
    "seen",
    [
        Observation("starting", detail="no GPU is free", lacks_a_node=True),
        Observation("ready", detail="1 of its 2 replicas answer"),
    ],
)
def test_what_a_restart_cannot_mend_is_reported_once(pipeline, model, monkeypatch, seen):
    alerts = []
    monkeypatch.setattr(pipeline.ledger, "report_failure", lambda *alert: alerts.append(alert))
    monkeypatch.setattr(pipeline.installation.platform, "observe", lambda _: seen)
    kinds = [kind for _ in range(6) for kind, _ in outcomes(sweep(pipeline, ready_timeout=0))]
    assert (kinds, len(alerts), statuses(pipeline, model)) == (["alert"], 1, ["deployed"])
    assert seen.detail in alerts[0][1]
    # Once it has a node, it has all its time to load.
    seen = Observation("starting", detail="loading the model")
    assert sweep(pipeline).actions == []


@pytest.mark.parametrize(
    ("counts", "found"), [([5, 5], "hung"), ([5, 6], "working"), ([None, None], "silent")]
)
def test_a_slow_engine_hangs_only_if_it_makes_no_tokens(stub, monkeypatch, counts, found):
    assert probe(Target(stub.url, "m"), 60) == "working"
    stub.delay, counts = 60, iter(counts)
    monkeypatch.setattr("paddock.responders.clients.probe.generated_tokens", lambda _: next(counts))
    assert probe(Target(stub.url, "m"), 0.1) == found
