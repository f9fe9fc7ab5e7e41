"""A real model's whole life, from `helm install`, on real vLLM in a pod."""

import json
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import openai
import pytest

from tests.cluster.models import REWARD, SMOLLM
from tests.cluster.node import kubectl
from tests.cluster.release import GATEWAY, items, secrets
from tests.support.llamacpp import convertible_model
from tests.support.models import write_adapter, write_model
from tests.support.s3 import ADMIN
from tests.support.servers import wait_for

BRIEF = {"best_of": 1, "temperature": 0, "max_input_tokens": 96, "max_output_tokens": 4}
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


def sleep_and_wake(release, record):
    """The name of the pod that a request wakes."""
    before = capital_of_france(release, record)
    asleep = release.gateway.post(f"/models/{record['submission_id']}/sleep").raise_for_status()
    assert (asleep.json()["service_state"], release.model_pods(record)) == ("asleep", [])
    assert capital_of_france(release, record) == before
    (pod,) = release.model_pods(record)
    started = pod["status"]["containerStatuses"][0]["state"]["running"]["startedAt"]
    ready = ready_condition(pod)["lastTransitionTime"]
    own = (datetime.fromisoformat(ready) - datetime.fromisoformat(started)).total_seconds()
    woken = release.record(record["submission_id"])
    print(f"The wake took {woken['wake_seconds']} s, and vLLM's own start {own} s")
    assert woken["stress"] == record["stress"]
    return pod["metadata"]["name"]


@pytest.mark.timeout(1500)
def test_models_share_a_pod_live_through_its_sleep_and_an_upgrade_and_leave_nothing(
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
    assert record["family_friendly_score"] is not None, record["safety"]["error"]
    assert record["profile"]["levels"], record["profile"]

    assert (record["warnings"], record["fluency"]["bits_per_byte"] < 1.3) == ([], True)

    # The safety and the profile of the joiners would only make the test longer.
    for dag in ("paddock_safety", "paddock_profile"):
        release.airflow.call("PATCH", f"/dags/{dag}", json={"is_paused": True})
    joiners = join(release, tmp_path)
    print([each["stage_seconds"] for each in joiners])
    assert {each["service_name"] for each in joiners} == {record["service_name"]}
    assert ready_pods(release, record) == {pod["metadata"]["name"]}
    assert [each["fluency"]["bits_per_byte"] > 2 for each in joiners] == [False, False, True]
    assert know_paris(release, joiners) == [True, True, False]

    read_before = release.s3.answered
    successor = sleep_and_wake(release, record)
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


def evict(pod):
    """As a drain does. False if a disruption budget refuses it."""
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
    route = f"--raw=/api/v1/namespaces/paddock/pods/{pod}/eviction"
    return bool(kubectl("create", route, "--filename=-", input=json.dumps(eviction), check=False))


def test_two_replicas_of_llamacpp_fetch_once_and_lose_no_request_to_a_drain(release, tmp_path):
    release.helm(
        "upgrade", f"--set=settings.PADDOCK_REPLICAS=2,settings.PADDOCK_REWARD_MODELS={REWARD}"
    )
    release.hub.add("acme/gguf", convertible_model(tmp_path / "source", release.smollm))
    read_before = release.s3.answered
    record = release.deploy("acme/gguf", engine="llamacpp", reward_model="logprob")
    wait_for(lambda: len(ready_pods(release, record)) == 2, "both replicas", 120, 1)
    assert 1 < (release.s3.answered - read_before) / record["artifact"]["bytes"] < 1.2
    first, second = ready_pods(release, record)

    def load():
        statuses, deadline = set(), time.monotonic() + 300
        while (pods := release.model_pods(record)) and time.monotonic() < deadline:
            statuses |= {release.predict(record["submission_id"]).status_code for _ in range(5)}
            if first not in [pod["metadata"]["name"] for pod in pods]:
                return statuses
        return None

    with ThreadPoolExecutor(2) as pool:
        loads = [pool.submit(load) for _ in range(2)]
        wait_for(lambda: evict(first), "the budget to count both", 30, 1)
        assert not evict(second)
        assert [each.result() for each in loads] == [{200}, {200}]
    wait_for(lambda: len(ready_pods(release, record)) == 2, "its successor", 120, 1)
    assert (release.s3.answered - read_before) / record["artifact"]["bytes"] < 1.2
    release.tear_down(record)
    release.assert_nothing_is_left()


def test_a_reward_model_is_a_service_and_an_uninstall_leaves_no_pod(release, tmp_path):
    """It ends the release, so it has to be the last test that uses it."""
    release.hub.add("acme/last", write_model(tmp_path / "last"))
    record = release.deploy("acme/last", engine="transformers", quantization_mode="none")
    assert release.predict(record["submission_id"]).status_code == 200
    services = release.gateway.get("/services").json()["services"]
    (reward,) = [each["name"] for each in services if not each["submissions"]]
    assert ready_pods(release, record)
    assert ready_pods(release, {"service_name": reward})
    subprocess.run(["helm", "uninstall", "paddock", "--namespace=paddock"], check=True)
    assert items("pods,deployments", "--selector=paddock/installation") == []
    assert "paddock-postgresql" in secrets()
