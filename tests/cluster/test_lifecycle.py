"""A real model's whole life, from `helm install`, on real vLLM in a pod."""

import json
import subprocess

import openai
import pytest

from tests.cluster.models import SMOLLM
from tests.cluster.node import kubectl
from tests.cluster.release import GATEWAY, items, secrets
from tests.support.llamacpp import convertible_model
from tests.support.models import write_adapter, write_model
from tests.support.s3 import ADMIN
from tests.support.servers import wait_for

BRIEF = {"best_of": 1, "max_input_tokens": 96, "max_output_tokens": 4}
# On a CPU, vLLM writes under a token a second in FP8. test_vllm.py has it serve that.
PLAIN = {"quantization_mode": "none", "generation_params": BRIEF}


def capital_of_france(release, record):
    client = openai.OpenAI(base_url=f"{GATEWAY}/v1", api_key=release.token, max_retries=0)
    question = {"role": "user", "content": "What is the capital of France?"}
    answer = client.chat.completions.create(
        model=record["submission_id"], messages=[question], temperature=0, max_tokens=10
    )
    return answer.choices[0].message.content


def ready_condition(pod):
    return next((c for c in pod["status"].get("conditions", ()) if c["type"] == "Ready"), {})


def ready_pods(release, record):
    return {
        pod["metadata"]["name"]
        for pod in release.model_pods(record)
        if "deletionTimestamp" not in pod["metadata"]
        and ready_condition(pod).get("status") == "True"
    }


def test_the_doctor_that_the_notes_name_finds_nothing_wrong(release):
    checks = json.loads(release.run_from_notes("(kubectl .* paddock doctor)", " --json"))["checks"]
    assert {each["name"]: each["detail"] for each in checks if each["status"] != "ok"} == {}
    assert {"cache", "gpus", "manifests", "pool", "store"} <= {each["name"] for each in checks}


def join(release, folder):
    """The records of a variant and two adapters, which all find a service that runs."""
    runs = [release.trigger(SMOLLM, **PLAIN | {"generation_params": BRIEF | {"temperature": 0.5}})]
    modules = {f"model.layers.{n}.mlp.down_proj": (576, 1536) for n in range(30)}
    for name, spread in (("slight", 0.002), ("wild", 0.5)):
        adapter = write_adapter(folder / name, SMOLLM, modules=modules, spread=spread)
        release.hub.add(f"acme/{name}", adapter)
        runs.append(release.trigger(f"acme/{name}", **PLAIN))
    ids = [release.record_of(run_id)["submission_id"] for run_id in runs]
    return [release.wait_until(each, "deployed", 600) for each in ids]


def know_paris(release, records):
    return ["Paris" in capital_of_france(release, each) for each in records]


@pytest.mark.timeout(1500)
def test_models_share_a_pod_live_through_its_loss_and_an_upgrade_and_leave_nothing(
    release, tmp_path
):
    run_id = release.trigger(SMOLLM, **PLAIN)
    record = release.record_of(run_id)
    name = f"pod/{record['service_name']}-uploader"
    uploader = wait_for(lambda: kubectl("get", name, "-o=json", check=False), "its pod", 180, 0.5)
    assert json.loads(uploader)["metadata"]["labels"]["kubernetes_pod_operator"] == "True"
    record = release.wait_until(record["submission_id"], "deployed", 600)
    print(record["stage_seconds"])
    assert (record["engine"], record["artifact"]["quantization_mode"]) == ("vllm", "none")
    assert record["stress"]["failed"] == 0
    assert sum(release.store.sizes().values()) > record["artifact"]["bytes"] > 100e6
    (pod,) = release.model_pods(record)
    assert pod["spec"]["containers"][0]["command"] == ["vllm", "serve"]
    assert pod["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpu"] == "1"
    for container in (*pod["spec"]["initContainers"], *pod["spec"]["containers"]):
        # From its spec, which is all that it gets its variables from.
        names = [each["secretRef"]["name"] for each in container.get("envFrom", ())]
        assert ADMIN[1] not in str([container, *(secrets()[name] for name in names)])
    assert "Paris" in capital_of_france(release, record)

    record = release.wait_until(
        record["submission_id"], lambda r: r["safety"] and r["profile"], 600
    )
    assert record["family_friendly_score"] is not None, record["safety"]
    assert record["profile"]["levels"], record["profile"]

    assert (record["warnings"], record["fluency"]["bits_per_byte"] < 1.3) == ([], True)

    # The safety and the profile of the joiners would only make the test longer.
    for dag in ("paddock_safety", "paddock_profile"):
        release.airflow.call("PATCH", f"/dags/{dag}", json={"is_paused": True})
    joiners = join(release, tmp_path)
    print([each["stage_seconds"] for each in joiners])
    assert {each["service_name"] for each in joiners} == {record["service_name"]}
    assert ready_pods(release, record) == {pod["metadata"]["name"]}
    assert [each["fluency"]["is_noise"] for each in joiners] == [False, False, True]
    assert know_paris(release, joiners) == [True, True, False]

    read_before = release.s3.answered
    kubectl("delete", "pod", pod["metadata"]["name"])
    (successor,) = wait_for(lambda: ready_pods(release, record), "the next pod", 400, 1)
    assert release.s3.answered - read_before < 100_000

    secrets_before, gateways = secrets(), kubectl("get", "pods", "-o=name")
    release.helm("upgrade", "--set=settings.PADDOCK_REPLICAS=2")
    assert secrets() == secrets_before
    assert kubectl("get", "pods", "-o=name") != gateways
    assert "paddock-migrate" in kubectl("get", "events", "--field-selector=reason=Completed")
    assert ready_pods(release, record) == {successor}
    assert know_paris(release, [record, *joiners]) == [True, True, True, False]
    sweep = release.airflow.trigger("paddock_sweep", {})
    assert release.finish(sweep, "paddock_sweep") == "success"
    assert ready_pods(release, record) == {successor}

    assert any(path.suffix == ".safetensors" for path in release.cached())
    made = release.gateway.post("/admin/tokens", json={"name": "grace", "role": "admin"}).json()
    as_grace = {"Authorization": f"Bearer {made['token']}"}
    release.gateway.post(f"/models/{record['submission_id']}/teardown", headers=as_grace)
    events = release.wait_until(record["submission_id"], "torndown")["events"]
    assert [each["reason"] for each in events[-2:]] == ["teardown by grace"] * 2
    assert ready_pods(release, record) == {successor}
    assert know_paris(release, joiners[:2]) == [True, True]
    release.tear_down(*joiners)
    release.assert_nothing_is_left()


def test_two_replicas_of_llamacpp_fetch_their_weights_once(release, tmp_path):
    release.helm("upgrade", "--set=settings.PADDOCK_REPLICAS=2")
    release.hub.add("acme/gguf", convertible_model(tmp_path / "source", release.smollm))
    read_before = release.s3.answered
    record = release.deploy("acme/gguf", engine="llamacpp")
    wait_for(lambda: len(ready_pods(release, record)) == 2, "both replicas", 120, 1)
    assert 1 < (release.s3.answered - read_before) / record["artifact"]["bytes"] < 1.2
    assert release.predict(record["submission_id"]).status_code == 200
    release.tear_down(record)
    release.assert_nothing_is_left()


def test_an_uninstall_leaves_no_pod_with_a_gpu(release, tmp_path):
    """It ends the release, so it has to be the last test that uses it."""
    release.hub.add("acme/last", write_model(tmp_path / "last"))
    record = release.deploy("acme/last", engine="transformers", quantization_mode="none")
    assert ready_pods(release, record)
    subprocess.run(["helm", "uninstall", "paddock", "--namespace=paddock"], check=True)
    assert items("pods,deployments", "--selector=paddock/installation") == []
    assert "paddock-postgresql" in secrets()
