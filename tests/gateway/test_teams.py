"""Tags, keys, token counts, and the request fields that shape a reply."""

import time
from concurrent.futures import ThreadPoolExecutor

from tests.support.servers import wait_for
from tests.support.stack import HELLO


def test_a_repeated_key_gives_its_owner_the_first_submission(gateway):
    def submit(name, key):
        client, headers = gateway.client(name, "developer"), {"Idempotency-Key": key}
        answer = client.post("/models/submit", json={"model_repo": "acme/tiny"}, headers=headers)
        return answer.json()["submission_id"]

    assert submit("ada", "7") == submit("ada", "7")
    assert len({submit("ada", "7"), submit("ada", "8"), submit("bob", "7")}) == 3
    assert len(gateway.triggered) == 3


def test_a_key_is_refused_with_another_request(gateway):
    client, headers = gateway.client(), {"Idempotency-Key": "7"}
    first = client.post("/models/submit", json={"model_repo": "a/b"}, headers=headers).json()
    for other in ({"model_repo": "a/c"}, {"model_repo": "a/b", "subfolder": "final"}):
        answer = client.post("/models/submit", json=other, headers=headers)
        assert (answer.status_code, first["submission_id"] in answer.text) == (422, True)
    assert len(gateway.triggered) == 1


def test_filters_narrow_the_list_and_an_unknown_one_is_refused(start_gateway, database_url, stub):
    gateway = start_gateway(database_url=database_url)
    first = gateway.deployed(stub.url, tags={"run": "12", "data.set": "a:b"})
    second = gateway.deployed(stub.url, "acme/other", "bob", tags={"run": "13"})
    client = gateway.client()

    def found(query):
        return [each["submission_id"] for each in client.get(f"/models?{query}").json()["models"]]

    run_id = gateway.ledger.submissions.get(first).run_id
    for query in ("tag=run:12", "tag=data.set:a:b", "developer_uid=ada", f"run_id={run_id}"):
        assert found(query) == [first], query
    assert (found("tag=run"), found("tag=run:12&model_repo=acme/other")) == ([second, first], [])
    tags = client.patch(f"/models/{first}/tags", json={"run": None, "kept": "yes"}).json()["tags"]
    assert (tags, found("tag=run")) == ({"data.set": "a:b", "kept": "yes"}, [second])
    refusal = client.get("/models?owner=ada")
    assert (refusal.status_code, "owner" in refusal.text) == (422, True)


def test_tokens_are_counted_by_model_and_caller(gateway, stub):
    name = gateway.deployed(
        stub.url, system_prompt="Be brief.", generation_params={"repetition_penalty": 1.2}
    )
    for caller in ("web", "web", "bot"):
        answer = gateway.client(caller, "app").post(f"/models/{name}/predict", json=HELLO).json()
    assert ("Be brief." in answer["model_input"], stub.bodies[0]["repetition_penalty"]) == (
        True,
        1.2,
    )
    client, size = gateway.client(), len(stub.bodies[0]["prompt"])
    wait_for(lambda: client.get(f"/models/{name}").json()["usage"]["requests"] == 3, "the counts")
    usage = client.get(f"/models/{name}").json()["usage"]
    assert (usage["tokens_in"], usage["by_caller"]["web"]["tokens_in"]) == (3 * size, 2 * size)
    assert usage["tokens_out"] > 0
    metrics = client.get("/metrics").text
    assert f'paddock_tokens_total{{caller="bot",direction="in",model="{name}"}} {size}.0' in metrics
    assert f'paddock_model_seconds_count{{model="{name}"}} 3.0' in metrics


def test_a_token_expires_and_its_name_is_free_again(gateway, monkeypatch):
    wanted, admin = {"name": "ci", "role": "viewer", "days": 1}, gateway.client()
    headers = {
        "Authorization": f"Bearer {admin.post('/admin/tokens', json=wanted).json()['token']}"
    }
    assert admin.get("/models", headers=headers).status_code == 200
    later = time.time() + 86_401
    monkeypatch.setattr(time, "time", lambda: later)
    gateway.state.callers.clear()
    assert "expired" in admin.get("/models", headers=headers).text
    assert admin.post("/admin/tokens", json=wanted).is_success


def test_a_flood_for_one_submission_leaves_room_for_its_neighbour(gateway, stub):
    fields = {"dedicated": False, "generation_params": {"best_of": 8}}
    flooded, quiet = (gateway.deployed(stub.url, **fields) for _ in range(2))
    client, stub.delay = gateway.client(), 0.2
    [service] = client.get("/services").json()["services"]
    assert service["submissions"] == [flooded, quiet]
    with ThreadPoolExecutor(8) as pool:
        path = f"/models/{flooded}/predict"
        flood = [pool.submit(client.post, path, json=HELLO) for _ in range(8)]
        wait_for(lambda: gateway.state.queues.open[flooded] >= 7, "the flood")
        assert client.post(f"/models/{quiet}/predict", json=HELLO).is_success
        assert not all(each.done() for each in flood)
    assert stub.most_running == 2
