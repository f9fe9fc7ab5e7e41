import shutil
import threading
from pathlib import Path

import httpx
import pytest

from paddock.errors import InputError, PermanentError
from paddock.ledger.runs import OwnershipLostError
from paddock.lifecycle.stages import stage
from paddock.lifecycle.submit import checking, deploying, preparing, registering, templating
from paddock.lifecycle.teardown import retiring
from paddock.serving.services import definition_of
from tests.support.models import write_tokenizer
from tests.support.servers import wait_for

pytestmark = pytest.mark.slow


def tear_down(pipeline, submission):
    retiring.tear_down(pipeline.installation, submission.id, "a test")
    return pipeline.ledger.submissions.get(submission.id)


def test_teardown_keeps_weights_that_another_submission_uses(pipeline):
    first, second = pipeline.deploy(), pipeline.deploy()
    assert (first.artifact["cache_hit"], second.artifact["cache_hit"]) == (False, True)
    assert tear_down(pipeline, first).status == "torndown"
    assert (len(pipeline.artifacts()), pipeline.services()) == (1, [second.service.name])
    tear_down(pipeline, second)
    assert (pipeline.artifacts(), pipeline.services(), pipeline.ledger.artifacts.all()) == (
        [],
        [],
        [],
    )


def test_every_step_can_run_twice(pipeline):
    run = pipeline.serve(pipeline.register())
    endpoint = pipeline.get(run).endpoint
    assert pipeline.finish(run).endpoint == endpoint
    assert (len(pipeline.artifacts()), len(pipeline.services())) == (1, 1)


def test_rollback_removes_the_service_and_keeps_complete_weights(pipeline):
    run = pipeline.serve(pipeline.register())
    retiring.roll_back(pipeline.installation, run, "Cancelled.")
    assert (pipeline.get(run).status, pipeline.get(run).service_attempt) == ("failed", None)
    assert (pipeline.services(), len(pipeline.artifacts())) == ([], 1)


def test_rollback_removes_half_written_weights(pipeline):
    run = pipeline.register()
    job = preparing.begin(pipeline.installation, run)
    pipeline.installation.location(job.uri).write_bytes("model.safetensors", b"half")
    retiring.roll_back(pipeline.installation, run, "Cancelled.")
    assert (pipeline.artifacts(), pipeline.get(run).artifact_reference) == ([], None)


def test_a_service_made_after_the_rollback_is_undone(pipeline, monkeypatch):
    run, installation = pipeline.register(), pipeline.installation
    preparing.prepare_here(installation, run)
    templating.template(installation, run)
    apply = installation.platform.apply

    def late_apply(service):
        retiring.roll_back(installation, run, "Cancelled.")
        apply(service)

    monkeypatch.setattr(installation.platform, "apply", late_apply)
    with pytest.raises(OwnershipLostError):
        deploying.deploy(installation, run)
    assert pipeline.services() == []


def test_a_dead_server_fails_the_wait_with_its_last_lines(pipeline):
    pipeline.model(dies_saying="no space left for the KV cache")
    run = pipeline.register()
    with pytest.raises(PermanentError), stage(pipeline.ledger, run, "wait_ready"):
        pipeline.serve(run)
    retiring.roll_back(pipeline.installation, run, "Cancelled.")
    error = pipeline.get(run).error
    assert error["stage"] == "wait_ready"
    assert "no space left for the KV cache" in error["message"]


def test_the_stress_check_waits_for_an_address_that_is_not_routed_yet(pipeline, monkeypatch):
    run, get, refusals = pipeline.serve(pipeline.register()), httpx.get, [1, 2]

    def get_late(url, **options):
        if refusals and options["timeout"] == 5:
            raise httpx.ConnectError(str(refusals.pop()))
        return get(url, **options)

    monkeypatch.setattr(httpx, "get", get_late)
    assert (pipeline.finish(run).status, refusals) == ("deployed", [])


def test_a_server_that_dies_before_the_stress_check_is_named(pipeline):
    run = pipeline.serve(pipeline.register())
    pipeline.installation.platform.stop_all()
    with pytest.raises(PermanentError, match="has gone down: its server has died"):
        checking.stress_check(pipeline.installation, run)


def test_a_server_that_never_answers_times_out_and_names_the_setting(pipeline):
    pipeline.model(hangs=True)
    pipeline.installation.settings.ready_timeout = 1
    run = pipeline.register()
    with (
        pytest.raises(PermanentError, match="not ready after 1 s") as caught,
        stage(pipeline.ledger, run, "wait_ready"),
    ):
        pipeline.serve(run)
    assert "PADDOCK_READY_TIMEOUT" in caught.value.hint


def test_a_redeploy_needs_nothing_of_the_source_and_survives_a_late_deletion(pipeline):
    old, installation = pipeline.deploy(), pipeline.installation
    pipeline.ledger.submissions.deactivate(old.id, "a test")
    shutil.rmtree(pipeline.models)
    conf = {"model_repo": "acme/tiny", "submission_id": old.id}
    new = pipeline.finish(registering.register(installation, "again", conf, "ada"))
    installation.platform.delete(old.service_name, pipeline.ledger.installation, old.attempt)
    retiring.remove_service(installation, old.id)
    assert installation.platform.observe(definition_of(new.service)).state == "ready"


@pytest.mark.parametrize("again", ["resubmit", "redeploy"])
def test_an_artifact_that_has_lost_a_file_is_made_again(pipeline, again):
    first = pipeline.deploy()
    pipeline.ledger.submissions.deactivate(first.id, "a test")
    weights = Path(first.artifact["uri"], "model.safetensors")
    whole = weights.read_bytes()
    weights.write_bytes(whole[:100])
    run = pipeline.register(**{"submission_id": first.id} if again == "redeploy" else {})
    preparing.prepare_here(pipeline.installation, run)
    assert (pipeline.get(run).artifact["cache_hit"], weights.read_bytes()) == (False, whole)


def test_deactivation_lets_a_running_request_finish(pipeline):
    pipeline.model(delay=1)
    run = pipeline.serve(pipeline.register())
    pipeline.ledger.runs.mark_deployed(run)
    url, answers = pipeline.get(run).endpoint, []
    body = {"model": run.submission_id}
    caller = threading.Thread(
        target=lambda: answers.append(httpx.post(f"{url}/v1/completions", json=body))
    )
    caller.start()
    wait_for(lambda: "1.0" in httpx.get(f"{url}/metrics").text, "the request", interval=0.01)
    pipeline.ledger.submissions.deactivate(run.submission_id, "a test")
    retiring.remove_service(pipeline.installation, run.submission_id)
    caller.join()
    assert ([answer.status_code for answer in answers], pipeline.services()) == ([200], [])


def test_files_that_the_ledger_never_recorded_are_neither_used_nor_deleted(pipeline):
    run = pipeline.register()
    key = preparing.plan_weights(
        pipeline.get(run).request, "main", pipeline.installation.settings
    ).key
    theirs = pipeline.installation.store.child(key)
    theirs.write_bytes("model.safetensors", b"theirs")
    tear_down(pipeline, pipeline.finish(run))
    assert (pipeline.artifacts(), theirs.read_bytes("model.safetensors")) == ([key], b"theirs")


def test_a_request_past_the_context_is_refused_before_weights_move(pipeline):
    run = pipeline.register(generation_params={"max_input_tokens": 2048})
    with pytest.raises(InputError, match="context is 2048"):
        preparing.prepare_here(pipeline.installation, run)
    assert pipeline.artifacts() == []


def test_a_broken_chat_template_is_found_before_weights_move(pipeline):
    write_tokenizer(pipeline.model(), "{{ raise_exception('needs tools') }}")
    with pytest.raises(PermanentError, match="needs tools"):
        preparing.prepare_here(pipeline.installation, pipeline.register())
    assert pipeline.artifacts() == []
