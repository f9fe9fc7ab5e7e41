"""The DAGs on the Kubernetes platform: real Airflow, API server, S3 and PostgreSQL.

tests/support/node.py stands in for the node and for KServe's controller.
"""

import json
import sqlite3

import pytest

from paddock.gateway.airflow_api import AirflowApi, AirflowError
from paddock.settings import Settings
from paddock.submission.names import service_name, submission_id
from tests.support.cluster_stack import cluster_stack
from tests.support.hub import TOKEN
from tests.support.models import edit_json, write_model
from tests.support.s3 import ADMIN
from tests.support.servers import create_database, wait_for

pytestmark = pytest.mark.slow
HOSTILE = "{{ 1/0 }} $(HF_TOKEN) <b>"
# The pod of a model that is kept from getting ready, in either of its versions.
PATIENT = [f"{service_name(submission_id('acme/stub-patient', n))}-predictor" for n in (1, 2)]


@pytest.fixture(scope="module")
def stack(tmp_path_factory, s3_server, postgres_server):
    folder, database = tmp_path_factory.mktemp("cluster"), create_database(postgres_server)
    # The store's name reaches the pod's arguments, so neither Jinja nor the kubelet may touch it.
    store = s3_server.new_uri() + "/{{x}}$(HF_TOKEN)"
    with cluster_stack(folder, s3_server, database, PADDOCK_STORE=store) as stack:
        yield stack


def submit(stack, name, *, stub=None, shards=1, **conf):
    if f"acme/{name}" not in stack.hub.repos:
        folder = write_model(stack.models / name, shards=shards, intermediate_size=1024)
        edit_json(folder / "generation_config.json", stub=stub or {})
        stack.hub.add(f"acme/{name}", folder)
    return stack.trigger(f"acme/{name}", **conf)


def wait_until_deferred(stack, run_id, task_id):
    def is_deferred():
        tasks = stack.tasks(run_id)
        assert tasks["rollback"]["state"] is None, stack.record_of(run_id)["error"]
        return tasks[task_id]["state"] == "deferred"

    wait_for(is_deferred, f"{task_id} to be deferred", 300, 0.5)


def in_cluster(stack, record):
    names = [*stack.api.services(), *stack.api.pods()]
    return [name for name in names if name.startswith(record["service_name"])]


def stored_by_airflow(stack, query):
    database = sqlite3.connect(stack.home / "airflow" / "airflow.db", timeout=60)
    try:
        return database.execute(query).fetchall()
    finally:
        database.close()


def test_a_model_is_prepared_in_a_pod_served_and_torn_down(stack):
    stack.hub.held.add("model.safetensors")
    first_run = submit(stack, "tiny", model_name=HOSTILE)
    wait_until_deferred(stack, first_run, "prepare")
    pod = stack.api.pods()[f"{stack.record_of(first_run)['service_name']}-uploader"]
    assert pod["metadata"]["labels"]["kubernetes_pod_operator"] == "True"
    assert pod["spec"]["automountServiceAccountToken"] is False
    assert "nvidia.com/gpu" not in pod["spec"]["containers"][0]["resources"]["limits"]
    assert stack.airflow.call("GET", "/pools/paddock_prepare")["occupied_slots"] == 1
    # Even encrypted, a kubeconfig would be longer than this.
    assert stored_by_airflow(stack, "SELECT max(length(kwargs)) FROM trigger")[0][0] < 600
    wait_for(lambda: "[pod " in stack.task_log(first_run, "prepare"), "the pod's log", 120, 0.5)

    # Clearing a task is how a person retries it.
    body = {
        "dry_run": False,
        "only_failed": False,
        "dag_run_id": first_run,
        "task_ids": ["prepare"],
    }
    stack.airflow.call("POST", "/dags/paddock_submission/clearTaskInstances", json=body)
    wait_for(lambda: "Reattached" in stack.task_log(first_run, "prepare"), "the retry", 120, 0.5)
    stack.hub.held.clear()
    assert stack.finish(first_run) == "success", stack.record_of(first_run)["error"]

    first = stack.record_of(first_run)
    assert (first["status"], first["engine"], first["model_name"]) == ("deployed", "vllm", HOSTILE)
    assert (first["artifact"]["quantization_mode"], first["stress"]["failed"]) == ("fp8", 0)
    assert len(first["stage_seconds"]) == 7
    assert len(stack.node.pods("uploader")) == 1
    assert not any(name.endswith("uploader") for name in stack.api.pods())
    assert stack.predict(first["submission_id"]).status_code == 200
    log = stack.run("logs", first["submission_id"]).stdout
    assert log.count("] Prepared acme/tiny") == 1
    seen = log + stack.task_log(first_run, "*") + json.dumps([pod, stack.api.services()])
    assert not any(secret in seen for secret in (TOKEN, ADMIN[1]))

    teardown = stack.airflow.trigger(
        "paddock_teardown", {"submission_ids": [first["submission_id"]]}
    )
    assert stack.finish(teardown, "paddock_teardown") == "success"
    assert stack.record(first["submission_id"])["status"] == "torndown"
    assert in_cluster(stack, first) == []
    assert stack.store.sizes() == {}


def test_failed_and_cancelled_runs_name_their_cause_and_leave_nothing(stack):
    stack.hub.held.add("model-00001-of-00002.safetensors")
    starved = submit(stack, "starved", shards=2)
    crashing = submit(stack, "stub-crashes", stub={"dies_saying": "No CUDA GPUs are available"})
    stack.node.unschedulable.update(PATIENT)
    cancelled = submit(stack, "stub-patient")
    wait_until_deferred(stack, starved, "prepare")
    wait_for(lambda: any(p.main.log for p in stack.node.pods("starved")), "the pod's work", 120)
    stack.node.pods("starved")[0].run_out_of_memory()
    stack.hub.held.clear()
    name = stack.record_of(cancelled)["service_name"]
    wait_for(lambda: name in stack.api.services(), "the service", 300)
    stack.cancel(cancelled)

    expected = {
        starved: ({"prepare"}, "OOMKilled"),
        crashing: ({"wait_ready"}, "No CUDA GPUs are available"),
        cancelled: ({"deploy", "wait_ready"}, "cancelled"),
    }
    for run_id, (stages, cause) in expected.items():
        record = stack.wait_until(stack.record_of(run_id)["submission_id"], "failed")
        assert record["error"]["stage"] in stages
        assert cause in record["error"]["message"]
        assert in_cluster(stack, record) == []
        assert stack.finish(run_id) == "failed"
    assert len(stack.node.pods("starved")) == 1
    # Complete weights stay for the grace period, and half-written ones do not.
    assert len(stack.store.children()) == 2


def test_the_wait_outlives_a_restart_of_the_api_server(stack):
    stack.node.unschedulable.update(PATIENT)
    run_id = submit(stack, "stub-patient", engine="transformers")
    wait_until_deferred(stack, run_id, "wait_ready")
    record = stack.record_of(run_id)
    record = stack.wait_until(
        record["submission_id"], lambda r: "Insufficient" in str(r["waiting_for"])
    )
    assert record["progress"] is None
    assert "Insufficient" in stack.run("show", record["submission_id"]).stdout
    stack.api.stop()
    wait_for(lambda: "does not answer" in stack.task_log(run_id, "wait_ready"), "the outage")
    stack.api.start()
    stack.node.unschedulable.clear()
    assert stack.finish(run_id) == "success"
    assert stack.failed_tries(stack.record_of(run_id), "wait_ready") == 0
    # If the cancelled version above has stored the weights, this one started no pod.
    assert len([pod for pod in stack.node.pods("stub-patient") if "uploader" in pod.name]) == 1


def test_a_token_signs_in_without_a_password_and_is_read_again_once_refused(stack, tmp_path):
    stack.airflow.call("GET", "/dags")
    file, token = tmp_path / "token", stack.airflow._http.headers["Authorization"].split()[1]
    given = AirflowApi.from_settings(Settings(airflow_url=stack.airflow.url, airflow_token=token))
    assert given.call("GET", "/dags")["dags"]
    renewed = AirflowApi.from_settings(
        Settings(airflow_url=stack.airflow.url, airflow_token_file=file)
    )
    for text, cause in (("expired", "answered 40"), ("two wörds", "not one word")):
        file.write_text(text)
        with pytest.raises(AirflowError, match=cause):
            renewed.call("GET", "/dags")
    file.write_text(token + "\r\n", encoding="utf-8-sig")
    assert renewed.call("GET", "/dags")["dags"]


def test_the_doctor_finds_nothing_wrong(stack):
    checks = stack.json("doctor")["checks"]
    assert {check["name"]: check["status"] for check in checks if check["status"] != "ok"} == {}
    assert {"pool", "permissions", "gpus"} <= {check["name"] for check in checks}
