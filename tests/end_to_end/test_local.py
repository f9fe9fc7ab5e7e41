"""The real stack on one machine, driven through Airflow's REST API and the command line."""

import json
import shutil
import stat

import psutil
import pytest

from tests.support.hub import Hub
from tests.support.models import edit_json, write_model
from tests.support.servers import wait_for
from tests.support.stack import SMALL, local_stack

pytestmark = pytest.mark.slow
HOSTILE = "{{ 1/0 }} $(id) {x} <b>"


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with Hub() as hub, local_stack(tmp_path_factory.mktemp("stack"), **hub.env) as stack:
        yield stack


def statuses(record):
    return [event["status"] for event in record["events"]]


def test_a_real_model_is_deployed_resubmitted_and_torn_down(stack, smollm):
    repo = "HuggingFaceTB/SmolLM2-135M-Instruct"
    shutil.copytree(smollm, stack.models / repo)
    params = {**SMALL, "max_input_tokens": 96}
    first_run = stack.trigger(repo, model_name=HOSTILE, generation_params=params)
    assert stack.finish(first_run) == "success"
    first = stack.record_of(first_run)
    assert (first["status"], first["model_name"]) == ("deployed", HOSTILE)
    assert (first["developer_uid"], first["model_size"]) == ("admin", "135M")
    assert first["artifact"]["quantization_mode"] == "fp8"
    assert not first["artifact"]["cache_hit"]
    assert (first["stress"]["requests"], first["stress"]["failed"]) == (4, 0)
    assert len(first["stage_seconds"]) == 7
    assert "95th percentile" in stack.task_log(first_run, "stress_check")
    written = {path: path.stat().st_mtime_ns for path in stack.artifacts()[0].iterdir()}

    greedy = {**params, "temperature": 0}
    second = stack.deploy(repo, generation_params=greedy)
    assert second["submission_id"] == first["submission_id"].replace("_v1", "_v2")
    assert second["artifact"] == {**first["artifact"], "cache_hit": True}
    assert {path: path.stat().st_mtime_ns for path in written} == written

    def tear_down(record):
        conf = {"submission_ids": [record["submission_id"]]}
        assert (
            stack.finish(stack.airflow.trigger("paddock_teardown", conf), "paddock_teardown")
            == "success"
        )
        record = stack.record(record["submission_id"])
        assert statuses(record) == ["pending", "deployed", "inactive", "torndown"]

    tear_down(first)
    assert len(stack.servers(second)) == 1
    assert stack.predict(first["submission_id"]).status_code == 409
    answer = stack.json("chat", second["submission_id"], f"Say hello. {HOSTILE}")
    assert HOSTILE in answer["model_input"]
    assert answer["predictions"][0].strip()
    tear_down(second)
    assert (stack.servers(second), stack.artifacts()) == ([], [])


def test_failed_runs_name_their_cause_and_leave_no_server(stack):
    # With no output weights all logits tie, so a greedy model repeats its first token.
    write_model(
        stack.models / "acme/mute", content=lambda t: bytes(t.size) if "lm_head" in t.name else None
    )
    edit_json(write_model(stack.models / "acme/broken") / "config.json", hidden_act="no-such-act")
    runs = {
        "stress_check": stack.trigger("acme/mute", generation_params={**SMALL, "temperature": 0}),
        "wait_ready": stack.trigger("acme/broken"),
        "prepare": stack.trigger("paddock-tests/no-such-model"),
    }
    causes = {
        "stress_check": "one token repeated",
        "wait_ready": "no-such-act",
        "prepare": "no-such-model",
    }
    for stage, run_id in runs.items():
        assert stack.finish(run_id) == "failed"
        record = stack.record_of(run_id)
        assert statuses(record) == ["pending", "failed"]
        assert record["error"]["stage"] == stage
        assert causes[stage] in record["error"]["message"]
        assert stack.failed_tries(record, stage) == 1
        assert stack.servers(record) == []
    ids = [stack.record_of(run_id)["submission_id"] for run_id in runs.values()]
    assert {r["status"] for r in stack.json("teardown", *ids, "--wait")["models"]} == {"torndown"}


def test_marking_a_run_failed_rolls_it_back(stack):
    write_model(stack.models / "acme/cancelled")
    run_id = stack.trigger("acme/cancelled")
    record = stack.record_of(run_id)
    wait_for(lambda: stack.servers(record), "the server")
    stack.cancel(run_id)
    record = stack.wait_until(record["submission_id"], "failed")
    assert "cancelled" in record["error"]["message"]
    assert stack.servers(record) == []
    assert stack.finish(run_id) == "failed"


def test_bad_conf_is_refused_and_the_record_says_why(stack):
    for conf in (
        {"model_repo": "a/b", "quantization_mode": "int3"},
        {"model_repo": "a/b", "generation_params": {"temperature": 7}},
    ):
        body = {"logical_date": None, "conf": conf}
        response = stack.airflow.request("POST", "/dags/paddock_submission/dagRuns", json=body)
        assert response.status_code == 400, response.text
    token = "hf_" + "x" * 34
    misspelt, leaky = stack.trigger("a/b", revison="main"), stack.trigger("a/b", hf_token=token)
    empty = stack.airflow.trigger("paddock_submission", {})
    assert {stack.finish(each) for each in (misspelt, leaky, empty)} == {"failed"}
    assert "model_repo" in stack.task_log(empty, "register")
    assert "did you mean `revision`?" in stack.task_log(misspelt, "register")
    assert "revoke the token" in stack.task_log(leaky, "register")
    assert token not in stack.task_log(leaky, "*")
    [record] = stack.json("list", "--run", misspelt)["models"]
    assert (record["status"], record["error"]["stage"]) == ("failed", "register")
    assert token not in stack.run("list", "--run", leaky, "--json").stdout


def evaluate_through_airflow_and_kill_its_task(stack, name):
    rows = [{"question": f"Row {n}", "assert": [{"type": "not-is-json"}]} for n in range(1500)]
    stack.run("sets", "add", "rows", stack.write("rows.json", rows))
    run_id = stack.airflow.trigger("paddock_evaluation", {"submission_ids": [name], "set": "rows"})

    def begun():
        found = stack.gateway.get("/evaluations").json()["evaluations"]
        return next((each for each in found if each["progress"]), None)

    found = wait_for(begun, "the first replies", 120, 0.1)
    assert found["status"] == "pending"
    psutil.Process(stack.tasks(run_id, "paddock_evaluation")["evaluate"]["pid"]).kill()
    assert stack.finish(run_id, "paddock_evaluation") == "success"
    assert stack.tasks(run_id, "paddock_evaluation")["evaluate"]["try_number"] == 2
    found = stack.gateway.get(f"/evaluations/{found['evaluation_id']}").json()
    assert (found["status"], found["results"][0]["rows"]) == ("done", 1500)


def test_the_command_line_manages_a_model_across_a_restart(stack):
    write_model(stack.models / "acme/tiny")
    request = {"model_repo": "acme/tiny", "generation_params": SMALL, "formatter": "chatml"}
    record = stack.json("submit", "--file", stack.write("request.json", request), "--wait")
    name = record["submission_id"]
    assert record["status"] == "deployed"
    assert "Pipeline stage deploy completed in" in stack.run("logs", name).stdout
    assert name in stack.run("list", "--status", "deployed").stdout

    stack.run("down")
    assert stack.processes() == []
    assert not stack.json("status")["running"]
    stack.up()
    assert (stack.json("status")["models"][name], stack.servers(record)) == ("asleep", [])
    assert stack.predict(name).status_code == 200
    assert stack.json("status")["models"][name] == "ready"
    evaluate_through_airflow_and_kill_its_task(stack, name)

    assert stack.json("deactivate", name)["status"] == "inactive"
    assert stack.servers(record) == []
    assert "inactive" in stack.run("chat", name, "Hi", status=1).stderr
    assert stack.json("redeploy", name)["status"] == "pending"
    wait_for(lambda: stack.record(name)["stage"] == "wait_ready", "the new server", 120)
    stack.run("down")
    stack.up()
    assert stack.wait_until(name, "deployed")["artifact"]["cache_hit"]
    assert stack.predict(name).status_code == 200
    assert stack.json("teardown", name, "--wait")["status"] == "torndown"
    log = stack.run("logs", name).stdout
    assert log.count("status is now deployed") == 2
    assert log.count("status is now torndown") == 1


def test_nothing_listens_beyond_loopback(stack):
    listening = {
        connection.laddr.ip
        for process in stack.processes()
        for connection in process.net_connections()
        if connection.status == psutil.CONN_LISTEN
    }
    assert listening == {"127.0.0.1"}


def test_access_is_written_for_its_owner_alone(stack):
    path = stack.home / "access.json"
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert json.loads(path.read_text()) == stack.access


def test_the_plugin_and_the_dags_load_without_errors(stack):
    assert [p["name"] for p in stack.airflow.call("GET", "/plugins")["plugins"]].count(
        "paddock"
    ) == 1
    assert stack.airflow.call("GET", "/plugins/importErrors")["import_errors"] == []
    assert stack.airflow.call("GET", "/importErrors")["import_errors"] == []
