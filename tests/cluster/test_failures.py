"""What a real kubelet and scheduler do to a service reaches its record, and leaves nothing."""

import base64
import json
from datetime import datetime

import pytest

from tests.cluster.images import image
from tests.cluster.node import GPUS, kubectl
from tests.cluster.release import secrets
from tests.support.models import write_model

# By the engine in release.py that brings each about.
CAUSES = {
    "imageless": "never-built:0.3.0 cannot be pulled",
    "greedy": "ran out of memory (OOMKilled)",
    "messy": "Evicted: Pod ephemeral local storage usage exceeds",
    "crashing": "The weights are of no use to me",
    "fragile": "one request too many",
}


@pytest.fixture
def tiny(release, tmp_path):
    release.hub.add("acme/tiny", write_model(tmp_path / "tiny"))
    return "acme/tiny"


def failure_of(release, run_id):
    record = release.wait_until(release.record_of(run_id)["submission_id"], "failed")
    stage = record["error"]["stage"]
    assert stage == ("stress_check" if record["engine"] == "fragile" else "wait_ready"), record
    assert release.in_cluster(record) == []
    lines = release.log_of(record)
    applied, reported = (
        next(datetime.fromisoformat(line["time"]) for line in lines if words in line["text"])
        for words in ("stage deploy completed", f"stage {stage} failed")
    )
    print(f"After {(reported - applied).total_seconds():.0f} s: {record['error']}")
    return record


def test_each_way_in_which_a_pod_fails_is_named(release, tiny):
    runs = {engine: release.trigger(tiny, engine=engine) for engine in CAUSES}
    records = {engine: failure_of(release, run_id) for engine, run_id in runs.items()}
    for engine, cause in CAUSES.items():
        assert cause in records[engine]["error"]["message"]
    release.tear_down(*records.values())
    release.assert_nothing_is_left()


def test_a_wrong_token_for_the_store_is_named(release, tiny):
    def swap(key):
        data = {"data": {"STORE_SIGNER_TOKEN": base64.b64encode(key.encode()).decode()}}
        kubectl(
            "patch", "secret/paddock-models", "--field-manager=helm", "--patch", json.dumps(data)
        )

    right = secrets()["paddock-models"]["STORE_SIGNER_TOKEN"]
    swap("wrong")
    try:
        record = failure_of(release, release.trigger(tiny, engine="transformers"))
    finally:
        swap(right)
    assert "STORE_SIGNER_TOKEN is wrong" in record["error"]["message"]
    assert "paddock-models" in record["error"]["hint"]
    release.tear_down(record)
    release.assert_nothing_is_left()


def test_a_model_says_that_no_gpu_is_free_and_deploys_once_one_is(release, tiny):
    container = {"name": "hog", "image": image("pause")}
    container["resources"] = {"limits": {"nvidia.com/gpu": GPUS}}
    spec = {"containers": [container], "tolerations": [{"operator": "Exists"}]}
    hog = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "hog"}, "spec": spec}
    kubectl("create", "--filename=-", input=json.dumps(hog))
    try:
        # Weights that are only copied take no GPU, so it is the service that waits.
        run_id = release.trigger(tiny, engine="transformers", quantization_mode="none")
        submission_id = release.record_of(run_id)["submission_id"]
        record = release.wait_until(submission_id, lambda r: "scheduled" in str(r["waiting_for"]))
        assert (record["status"], record["stage"]) == ("pending", "wait_ready")
        assert "Insufficient nvidia.com/gpu" in record["waiting_for"]
    finally:
        kubectl("delete", "pod/hog", "--now")
    assert release.wait_until(submission_id, "deployed")["waiting_for"] is None
    assert release.predict(submission_id).status_code == 200
    release.tear_down(record)
    release.assert_nothing_is_left()
