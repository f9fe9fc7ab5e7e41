import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from paddock.errors import PaddockError
from paddock.lifecycle.submit import preparing, registering
from paddock.lifecycle.sweep.steps import act_on_plan, plan_sweep
from paddock.lifecycle.teardown import retiring
from paddock.serving.services import definition_of

pytestmark = pytest.mark.slow
RETIRED = "auto deactivation removed underperforming models"


def plan(pipeline, runs="alive", dry_run=False, **settings):
    for name, value in {"keep": 1, "min_battles": 10, **settings}.items():
        setattr(pipeline.installation.settings, name, value)
    run_id, run_state = uuid.uuid4().hex, runs if callable(runs) else lambda _: runs
    return run_id, plan_sweep(pipeline.installation, run_id, run_state, dry_run)


def sweep(pipeline, **options):
    return act_on_plan(pipeline.installation, plan(pipeline, **options)[0])


def outcomes(done):
    return [(action.kind, action.outcome) for action in done.actions]


def beat(pipeline, winner, loser, times=100):
    results = [(winner.id, loser.id, "a" if n % 10 else "b") for n in range(times)]
    assert pipeline.ledger.battles.add_imported(results, "test", all_rows=True).votes == times


def statuses(pipeline, *submissions):
    return [each.status for each in pipeline.ledger.submissions.named([s.id for s in submissions])]


def events(pipeline, submission):
    return pipeline.ledger.submissions.events([submission.id])[submission.id]


def redeploy(pipeline, submission):
    conf = {"model_repo": submission.model_repo, "submission_id": submission.id}
    return registering.register(pipeline.installation, uuid.uuid4().hex, conf, "ada")


def break_method(monkeypatch, owner, name, when=lambda *_: True):
    real = getattr(owner, name)

    def broken(*arguments):
        if when(*arguments):
            raise PaddockError("It is out of order.")
        return real(*arguments)

    monkeypatch.setattr(owner, name, broken)


@pytest.fixture
def no_safe_age(monkeypatch):
    monkeypatch.setattr("paddock.lifecycle.sweep.plan.SAFE_SECONDS", 0)


def test_a_loser_goes_inactive_at_once_and_is_torn_down_after_its_grace(pipeline):
    winner, loser = pipeline.deploy("acme/good"), pipeline.deploy("acme/bad")
    beat(pipeline, winner, loser)
    dry = sweep(pipeline, dry_run=True)
    assert [(m.submission_id, m.retire) for m in dry.models] == [
        (winner.id, False),
        (loser.id, True),
    ]
    assert dry.models[1].gap < dry.models[1].bound < 0
    assert (outcomes(dry), pipeline.ledger.ratings.published()) == ([("deactivate", None)], {})
    assert statuses(pipeline, loser) == ["deployed"]

    assert outcomes(sweep(pipeline)) == [("deactivate", "done")]
    assert events(pipeline, loser)[-1].reason.startswith(RETIRED)
    assert (pipeline.services(), len(pipeline.artifacts())) == ([winner.service_name], 2)
    assert (outcomes(sweep(pipeline)), len(pipeline.ledger.ratings.history(loser.id))) == ([], 1)

    assert outcomes(sweep(pipeline, grace_hours=0)) == [("tear_down", "done")]
    assert (statuses(pipeline, winner, loser), len(pipeline.artifacts())) == (
        ["deployed", "torndown"],
        1,
    )


def test_a_pin_keeps_a_loser_also_when_it_comes_after_the_plan(pipeline):
    winner, loser = pipeline.deploy(), pipeline.deploy()
    beat(pipeline, winner, loser)
    run_id, _ = plan(pipeline)
    pipeline.ledger.submissions.pin(loser.id, True)
    assert outcomes(act_on_plan(pipeline.installation, run_id)) == [("deactivate", "skipped")]
    assert outcomes(sweep(pipeline)) == []
    pipeline.ledger.submissions.deactivate(loser.id, "a test")
    assert outcomes(sweep(pipeline, grace_hours=0)) == [("delete_service", "done")]


def test_a_redeploy_voids_the_plan_and_gets_a_fresh_trial(pipeline):
    winner, loser = pipeline.deploy(), pipeline.deploy()
    beat(pipeline, winner, loser)
    retirement, _ = plan(pipeline)
    pipeline.ledger.submissions.deactivate(loser.id, "a test")
    teardown, _ = plan(pipeline, grace_hours=0)
    pipeline.finish(redeploy(pipeline, loser))
    for run_id in (retirement, teardown):
        assert act_on_plan(pipeline.installation, run_id).actions[0].outcome == "skipped"
    assert (outcomes(sweep(pipeline)), len(pipeline.services())) == ([], 1)
    beat(pipeline, winner, loser, 101)
    assert outcomes(sweep(pipeline)) == [("deactivate", "done")]


def test_an_old_plan_retires_nobody(pipeline, monkeypatch):
    beat(pipeline, pipeline.deploy(), pipeline.deploy())
    monkeypatch.setattr("paddock.lifecycle.sweep.act._VERDICT_SECONDS", 0)
    assert outcomes(sweep(pipeline)) == [("deactivate", "skipped")]


def test_an_ineligible_model_holds_no_place_and_is_swept(pipeline):
    best = pipeline.deploy(generation_params={"best_of": 9})
    good, worst = pipeline.deploy(), pipeline.deploy(generation_params={"best_of": 9})
    beat(pipeline, best, good)
    beat(pipeline, good, worst)
    sweep(pipeline, ineligible=["best_of>8"])
    assert statuses(pipeline, best, good, worst) == ["deployed", "deployed", "inactive"]


def test_a_pending_submission_is_rolled_back_only_when_its_run_is_known_to_be_dead(
    pipeline, monkeypatch
):
    def unreachable(run_id):
        raise ConnectionError("Airflow is down")

    run = pipeline.serve(pipeline.register())
    assert outcomes(sweep(pipeline, runs="alive")) == outcomes(sweep(pipeline, runs="absent")) == []
    with pytest.raises(PaddockError, match="Airflow is down"):
        sweep(pipeline, runs=unreachable)
    assert outcomes(sweep(pipeline, runs="ended")) == [("roll_back", "done")]
    assert (pipeline.get(run).status, pipeline.services()) == ("failed", [])

    never_started = pipeline.register()
    monkeypatch.setattr("paddock.lifecycle.sweep.plan.SAFE_SECONDS", 0)
    sweep(pipeline, runs="absent")
    assert "no run" in pipeline.get(never_started).error["message"]


def test_recorded_leftovers_go_after_a_safe_age(pipeline, monkeypatch):
    model, run = pipeline.deploy("acme/old"), pipeline.register("acme/half")
    retiring.tear_down(pipeline.installation, model.id, "a test")
    pipeline.installation.platform.apply(definition_of(model.service))
    job = preparing.begin(pipeline.installation, run)
    pipeline.installation.location(job.uri).write_bytes("model.safetensors", b"half")
    pipeline.ledger.runs.update(run, artifact_reference=None)
    assert outcomes(sweep(pipeline)) == [("delete_service", "done")]
    monkeypatch.setattr("paddock.lifecycle.sweep.plan.SAFE_SECONDS", 0)
    assert outcomes(sweep(pipeline)) == [("delete_artifact", "done")]
    assert (pipeline.services(), pipeline.artifacts()) == ([], [])


def test_a_rollback_that_could_not_delete_is_finished(pipeline, monkeypatch):
    run = pipeline.register()
    location = pipeline.installation.location(preparing.begin(pipeline.installation, run).uri)
    location.write_bytes("model.safetensors", b"half")
    with monkeypatch.context() as patch:
        break_method(patch, type(location), "delete_all")
        retiring.roll_back(pipeline.installation, run, "Cancelled.")
    assert (pipeline.get(run).status, len(pipeline.artifacts())) == ("failed", 1)
    sweep(pipeline)
    assert (pipeline.artifacts(), outcomes(sweep(pipeline))) == ([], [])


def test_what_the_ledger_never_recorded_is_reported_and_left_alone(pipeline, no_safe_age):
    model, installation = pipeline.deploy(), pipeline.installation
    pipeline.ledger.submissions.deactivate(model.id, "a test")
    service = definition_of(model.service)
    # As after a restored backup: a later attempt, and a submission that the ledger lacks.
    strangers = [{"attempt": 2}, {"name": "newer"}, {"name": "theirs", "installation": "other"}]
    for change in strangers:
        installation.platform.apply(service.model_copy(update=change))
    theirs = installation.store.child("unknown")
    theirs.write_bytes("model.safetensors", b"theirs")
    assert sorted(sweep(pipeline).strangers) == [
        f"artifact {theirs.uri}",
        *(f"service {name}" for name in (model.service_name, "newer", "theirs")),
    ]
    assert (len(pipeline.services()), theirs.sizes()) == (3, {"model.safetensors": 6})


def test_a_failed_listing_deletes_nothing_and_fails_the_sweep(pipeline, monkeypatch, no_safe_age):
    model, installation = pipeline.deploy(), pipeline.installation
    with monkeypatch.context() as patch:
        break_method(patch, installation.platform, "list")
        break_method(patch, installation.store, "children")
        run_id, planned = plan(pipeline)
        with pytest.raises(PaddockError, match="Could not list the services: It is out of order"):
            act_on_plan(installation, run_id)
    assert (planned.actions, len(planned.problems)) == ([], 2)
    assert (pipeline.services(), len(pipeline.artifacts())) == ([model.service_name], 1)


def test_one_models_failure_stops_no_other_and_is_finished_later(pipeline, monkeypatch):
    stuck, other = pipeline.deploy("acme/stuck"), pipeline.deploy("acme/other")
    for model in (stuck, other):
        pipeline.ledger.submissions.deactivate(model.id, "a test")
    with monkeypatch.context() as patch:
        platform = pipeline.installation.platform
        break_method(patch, platform, "delete", lambda name, *_: name == stuck.service_name)
        with pytest.raises(PaddockError, match=f"{stuck.id}: It is out of order"):
            sweep(pipeline, grace_hours=0)
    assert statuses(pipeline, stuck, other) == ["inactive", "torndown"]
    assert "out of order" in pipeline.ledger.submissions.get(stuck.id).error["message"]
    assert outcomes(sweep(pipeline, grace_hours=24)) == [("tear_down", "done")]
    assert (pipeline.ledger.submissions.get(stuck.id).error, pipeline.artifacts()) == (None, [])


def test_two_teardowns_at_once_log_one_event(pipeline):
    model = pipeline.deploy()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda why: retiring.tear_down(pipeline.installation, model.id, why), "abcd"))
    assert [e.status for e in events(pipeline, model)][2:] == ["inactive", "torndown"]
    assert (pipeline.services(), pipeline.artifacts()) == ([], [])


def test_an_open_upload_goes_only_from_an_artifact_that_the_ledger_recorded(
    pipeline, s3_server, no_safe_age
):
    installation, client = pipeline.installation, s3_server.client()
    installation.settings.store, installation.s3_client = s3_server.new_uri(), s3_server.client
    uri, theirs = pipeline.deploy().artifact["uri"], installation.store.child("theirs").uri
    for place in (uri, theirs):
        _, _, bucket, key = f"{place}model.safetensors".split("/", 3)
        client.create_multipart_upload(Bucket=bucket, Key=key)
    done = sweep(pipeline)
    assert (outcomes(done), done.strangers) == ([("abort_uploads", "done")], [f"artifact {theirs}"])
    assert [u["Key"] for u in client.list_multipart_uploads(Bucket=bucket)["Uploads"]] == [key]
    assert "model.safetensors" in installation.location(uri).sizes()
