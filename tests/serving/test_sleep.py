import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.lifecycle.test_adapters import deploy_adapter
from tests.lifecycle.test_sweep import outcomes, sweep
from tests.support.command import paddock
from tests.support.servers import wait_for
from tests.support.stack import HELLO


def wakes(served, model):
    return sum("is awake" in line.text for line in served.ledger.logs.read(model.id))


def test_an_idle_model_sleeps_and_many_requests_wake_it_once(serve, pipeline):
    served, model = serve(idle_minutes=0.03), pipeline.deploy()
    before = served.ask(model).json()
    shutil.rmtree(pipeline.models)
    chat = {"model": model.id, "messages": [{"role": "user", "content": "Hi"}], "stream": True}
    for count in (1, 2):
        served.wait_until(model, "asleep")
        record = served.record(model)
        assert (record["status"], record["service_state"]) == ("deployed", "asleep")
        assert (record["replicas"], served.process(model)) == (0, None)
        for path in ("/health", "/metrics", "/services", "/v1/models", "/"):
            served.admin.get(path)
        assert outcomes(sweep(pipeline)) == []
        assert served.record(model)["gpu_hours"] == record["gpu_hours"]
        with ThreadPoolExecutor(9) as pool:
            stream = pool.submit(served.admin.post, "/v1/chat/completions", json=chat)
            assert [each.json() for each in pool.map(served.ask, [model] * 8)] == [before] * 8
        assert "Hello there." in stream.result().text
        assert wakes(served, model) == count


def test_a_request_outlasts_the_idle_time_and_one_during_the_drain_is_answered(serve, pipeline):
    served, model = serve(), pipeline.deploy()
    served.do(model, "sleep")
    pipeline.edit_stub(model, delay=2)
    with ThreadPoolExecutor(3) as pool:
        served.do(model, "wake")
        running = pool.submit(served.ask, model)
        wait_for(served.ledger.demand.open_requests, "the request")
        sleeping = pool.submit(served.do, model, "sleep")
        wait_for(lambda: not served.service(model).replicas, "the drain")
        time.sleep(0.3)
        late = pool.submit(served.ask, model)
    assert [each.result().status_code for each in (running, sleeping, late)] == [200] * 3
    assert wakes(served, model) == 2


def test_a_slow_wake_is_a_503_with_retry_after_and_goes_on(serve, pipeline):
    served, model = serve(wake_timeout_seconds=1.5), pipeline.deploy()
    served.do(model, "sleep")
    served.wait_until(model, "asleep")
    pipeline.edit_stub(model, starts_in=3)
    answer = served.ask(model)
    assert (answer.status_code, int(answer.headers["retry-after"]) > 0) == (503, True)
    assert served.record(model)["service_state"] == "waking"
    served.wait_until(model, "awake")
    assert (served.ask(model).status_code, served.record(model)["wake_seconds"] > 3) == (200, True)


@pytest.mark.parametrize("ceiling", ["max_gpus", "max_awake_services"])
def test_three_models_share_one_place_under_two_reconcilers(serve, pipeline, ceiling):
    served = serve(reconcilers=2, **{ceiling: 1})
    models = [pipeline.deploy(f"acme/{name}") for name in "abc"]
    with ThreadPoolExecutor(3) as pool:
        answers = [pool.submit(served.ask, model) for model in models]
        while not all(each.done() for each in answers):
            assert sum(each.held_replicas for each in served.ledger.services.running()) <= 1
            time.sleep(0.02)
    assert [each.result().status_code for each in answers] == [200] * 3
    assert sum(bool(served.process(model)) for model in models) == 1


def test_an_alias_wakes_its_model_and_keeps_it_awake(serve, pipeline):
    served = serve(idle_minutes=0.02, rollback_hours=0)
    old, new = pipeline.deploy("acme/old"), pipeline.deploy("acme/new")
    for model in (old, new):
        served.wait_until(model, "asleep")
        served.admin.put("/aliases/live", json={"submission_id": model.id}).raise_for_status()
        assert served.service(model).phase == "awake"
    served.wait_until(old, "asleep")
    assert "an alias serves it" in served.do(new, "sleep").text
    assert wakes(served, new) == 1
    served.admin.post("/aliases/live/rollback").raise_for_status()
    assert served.service(old).phase == "awake"


def test_adapters_come_back_with_their_base_and_a_joiner_wakes_it(serve, pipeline):
    served, first = serve(), deploy_adapter(pipeline, "acme/lora-1")
    served.do(first, "sleep")
    second = deploy_adapter(pipeline, "acme/lora-2")
    served.do(second, "sleep")
    for model in (first, second):
        assert served.ask(model).json()["predictions"] == [f" I am {model.adapter_name}."]


def test_replicas_follow_the_load_of_all_gateways_and_share_it(serve, pipeline, start_gateway):
    served, model = serve(requests_per_replica=4), pipeline.deploy(max_replicas=2)
    served.do(model, "sleep")
    pipeline.edit_stub(model, delay=0.3, names_its_port=True)
    clients, replies, stopping = [served.admin, start_gateway().client("other")], [], []

    def keep_asking(client):
        while not stopping:
            answer = client.post(f"/models/{model.id}/predict", json=HELLO).raise_for_status()
            replies.append(answer.json()["predictions"][0])

    with ThreadPoolExecutor(6) as pool:
        callers = [pool.submit(keep_asking, client) for client in clients * 3]
        try:
            wait_for(lambda: len(set(replies)) == 2, "both replicas to answer")
            assert served.record(model)["replicas"] == 2
            served.do(model, "scale", max_replicas=1).raise_for_status()
            wait_for(lambda: served.service(model).held_replicas == 1, "the scale-down")
        finally:
            stopping.append(True)
    assert ([each.result() for each in callers], served.process(model, ".1")) == ([None] * 6, None)


def test_battles_leave_a_settled_sleeper_asleep_and_wake_one_that_needs_votes(serve, pipeline):
    served = serve(min_battles=10, max_battles=20)
    first, second, settled, new = (pipeline.deploy(f"acme/{name}") for name in "abcd")
    rows = [(a.id, settled.id, winner) for a in (first, second) for winner in "ab" * 10]
    served.ledger.battles.add_imported(rows, "root")
    for model in (settled, new):
        served.do(model, "sleep")

    def battle():
        key = served.admin.post("/battles", json=HELLO).json()["battle_id"]
        models = served.admin.post(f"/battles/{key}/vote", json={"winner": "a"}).json()["models"]
        assert settled.id not in models.values()
        return new.id in models.values()

    wait_for(battle, "a turn of the new model")
    assert wakes(served, settled) == 0


def test_the_commands_sleep_wake_scale_and_count_gpu_hours(serve, pipeline):
    served, model = serve(), pipeline.deploy(tags={"run": "7"})
    env = {"PADDOCK_URL": served.gateway.url, "PADDOCK_TOKEN": served.gateway.token("root", "")}
    assert "is asleep" in paddock("sleep", model.id, env=env).stdout
    pipeline.edit_stub(model, delay=0.5)
    assert "is waking. Last time" in paddock("chat", model.id, "Hi", env=env).stderr
    assert "1 to 3 replicas" in paddock("scale", model.id, "--min=1", "--max=3", env=env).stdout
    assert "at most max_replicas" in served.do(model, "scale", min_replicas=4).text
    assert "min_replicas is above 0" in served.do(model, "sleep").text
    hours = served.admin.get("/gpu-hours").json()
    assert hours["total"] == hours["by_tag"]["run=7"] == hours["by_developer"]["ada"]
    assert 0.5 <= 3600 * hours["total"]["busy"] < 3600 * hours["total"]["used"]
    assert hours["total"]["used"] == pytest.approx(served.record(model)["gpu_hours"], abs=3e-4)
    assert model.id in paddock("gpu-hours", env=env).stdout
    assert 'gpu_hours_total{tag="run=7",use="busy"}' in served.admin.get("/metrics").text
