import http.client
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from paddock.gateway.airflow_api import AirflowError
from tests.support.servers import free_port, wait_for
from tests.support.stack import HELLO


def predict(client, name, body=HELLO, **options):
    return client.post(f"/models/{name}/predict", json=body, **options)


def test_a_submission_is_registered_for_the_tokens_owner_and_then_triggered(gateway):
    request = {"model_repo": "acme/tiny", "developer_uid": "someone-else"}
    response = gateway.client("ada", "developer").post("/models/submit", json=request)
    record = response.json()
    assert (response.status_code, record["status"], record["developer_uid"]) == (
        202,
        "pending",
        "ada",
    )
    assert gateway.triggered == [("paddock_submission", record["request"], record["run_id"])]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'{"model_repo": "a/b", "gpu": 1}', "did you mean `gpus`"),
        (b'{"model_repo": "a/b", "engine": "tgi"}', "engine: `tgi` is not one of"),
        (b'{"model_repo": "a/b", "gpus": 9}', "PADDOCK_MAX_GPUS_PER_MODEL"),
        (b'{"model_repo": "a/b", "reward_model": "x/y"}', "PADDOCK_REWARD_MODELS"),
        (b'{"model_repo": "a/b", "quantization_mode": "q8_0"}', "quantization_mode"),
        (b'{"\\ud800": 1}', "unknown field"),
        (b'{"model_repo": ', "not JSON"),
        (b"[]", "must be an object"),
    ],
)
def test_a_bad_request_is_a_422_and_starts_nothing(gateway, content, cause):
    response = gateway.client().post("/models/submit", content=content)
    assert response.status_code == 422
    assert cause in response.json()["detail"]
    assert (gateway.triggered, gateway.client().get("/models").json()["total"]) == ([], 0)


def test_the_log_of_a_submission_says_that_its_dag_is_paused(gateway):
    def log_of_new():
        record = gateway.client().post("/models/submit", json={"model_repo": "a/b"}).json()
        return gateway.client().get(f"/models/{record['submission_id']}/logs").text

    assert "paused" not in log_of_new()
    gateway.paused.add("paddock_submission")
    assert "paddock_submission is paused" in log_of_new()


def test_a_submission_that_airflow_refuses_is_failed_and_not_left_pending(gateway):
    def refuse(*arguments):
        raise AirflowError("Airflow does not answer.")

    gateway.state.airflow.trigger = refuse
    assert gateway.client().post("/models/submit", json={"model_repo": "a/b"}).status_code == 503
    (record,) = gateway.client().get("/models").json()["models"]
    assert (record["status"], record["error"]["message"]) == ("failed", "Airflow does not answer.")


def test_lists_page_and_filter(gateway, stub):
    names = [gateway.deployed(stub.url) for _ in range(3)]
    client = gateway.client()
    client.post(f"/models/{names[0]}/deactivate")
    page = client.get("/models", params={"status": "deployed", "limit": 1, "offset": 1}).json()
    assert ([record["submission_id"] for record in page["models"]], page["total"]) == (
        [names[1]],
        2,
    )
    assert client.get("/models", params={"status": "gone"}).status_code == 422


def test_logs_resume_after_a_line(gateway, stub):
    name, client = gateway.deployed(stub.url), gateway.client()
    first, second = client.get(f"/models/{name}/logs").json()["lines"]
    assert client.get(f"/models/{name}/logs", params={"after": first["id"]}).json()["lines"] == [
        second
    ]


@pytest.mark.parametrize(
    ("old", "own", "new", "words"),
    [
        ("plain", None, "chatml", []),
        ("auto", None, "plain", ["\n"]),
        ("plain", ["END"], "auto", ["END"]),
        ("plain", [], "plain", []),
    ],
)
def test_default_stop_words_follow_a_resubmits_formatter(gateway, stub, old, own, new, words):
    name = gateway.deployed(stub.url, formatter=old, generation_params={"stopping_words": own})
    record = gateway.client().post(f"/models/{name}/resubmit", json={"formatter": new}).json()
    assert record["generation_params"]["stopping_words"] == words


def test_resubmit_lays_changes_over_the_request(gateway, stub):
    name = gateway.deployed(stub.url, generation_params={"top_k": 5})
    changes = {"generation_params": {"temperature": 0.1}}
    record = gateway.client().post(f"/models/{name}/resubmit", json=changes).json()
    assert record["submission_id"] == name.replace("_v1", "_v2")
    assert (record["generation_params"]["top_k"], record["generation_params"]["temperature"]) == (
        5,
        0.1,
    )


def test_actions_follow_the_statuses(gateway, stub):
    name, client = gateway.deployed(stub.url), gateway.client()
    steps = [
        "redeploy",
        "deactivate",
        "deactivate",
        "redeploy",
        "deactivate",
        "teardown",
        "redeploy",
    ]
    codes = [client.post(f"/models/{name}/{step}").status_code for step in steps]
    assert codes == [409, 200, 200, 200, 409, 200, 409]
    assert gateway.triggered[-1][:2] == (
        "paddock_teardown",
        {"submission_ids": [name], "keep_weights": False, "delete_last_copy": False},
    )


def test_predict_makes_one_engine_call_and_picks_the_likeliest_reply_that_says_something(
    gateway, stub
):
    stub.replies, stub.logprobs = ["unlikely", "", "likely"], [-3, -0.1, -1]
    params = {"best_of": 3, "top_k": -1, "stopping_words": ["\n", "<|im_end|>"]}
    model = gateway.deployed(stub.url, generation_params=params)
    answer = predict(gateway.client(), model).json()
    assert answer == {
        "model": model,
        "member": None,
        "predictions": ["likely"],
        "model_input": "<|im_start|>user\nHello!<|im_end|>\n<|im_start|>assistant\n",
    }
    (body,) = stub.bodies
    assert (body["n"], body["top_k"], body["stop"], body["stop_token_ids"]) == (3, -1, ["\n"], [2])
    assert body["prompt"][0] == 1


def test_one_reply_is_sampled_at_temperature_zero(gateway, stub):
    predict(gateway.client(), gateway.deployed(stub.url, generation_params={"temperature": 0}))
    assert stub.bodies[0]["n"] == 1


def test_an_unknown_model_is_a_404_and_an_inactive_one_a_409(gateway, stub):
    name, client = gateway.deployed(stub.url), gateway.client()
    assert predict(client, "nothing").status_code == 404
    assert predict(client, name).status_code == 200
    client.post(f"/models/{name}/deactivate")
    response = predict(client, name)
    assert (response.status_code, response.json()["detail"]) == (
        409,
        f"{name} is inactive, not deployed.",
    )


def test_an_engines_fault_comes_back_with_the_id_and_its_own_message(start_gateway, stub):
    gateway = start_gateway()
    name, client = gateway.deployed(stub.url), gateway.client()
    stub.status = 500
    response = predict(client, name)
    assert response.status_code == 502
    assert response.json()["detail"] == f"{name}: the engine answered 500: CUDA out of memory"
    assert predict(client, gateway.deployed(f"http://127.0.0.1:{free_port()}")).status_code == 502


def test_an_engine_that_takes_too_long_is_a_504(start_gateway, stub):
    gateway, stub.delay = start_gateway(request_timeout=0.3), 60
    assert predict(gateway.client(), gateway.deployed(stub.url)).status_code == 504


def test_a_reset_connection_is_retried(gateway, stub):
    stub.resets = 2
    assert predict(gateway.client(), gateway.deployed(stub.url)).status_code == 200


@pytest.mark.parametrize("stream", [False, True])
def test_a_caller_that_leaves_cancels_the_engines_work(gateway, stub, stream):
    stub.delay, name = 600, gateway.deployed(stub.url)
    chat = {"model": name, "stream": True, "messages": [{"role": "user", "content": "Hi"}]}
    path, body = ("/v1/chat/completions", chat) if stream else (f"/models/{name}/predict", HELLO)
    caller = http.client.HTTPConnection(gateway.url.removeprefix("http://"))
    caller.request("POST", path, json.dumps(body), dict(gateway.client().headers))
    wait_for(lambda: stub.running, "the request")
    caller.close()
    wait_for(lambda: stub.cancelled == 1 and not gateway.state.queues.open, "the cancellation")


def test_a_full_queue_refuses_at_once_and_spares_other_models(start_gateway, stub):
    gateway, release = start_gateway(max_queue=1), threading.Event()
    busy, idle, client = gateway.deployed(stub.url), gateway.deployed(stub.url), gateway.client()
    stub.answer = lambda body: release.wait() and ["Done."]
    with ThreadPoolExecutor() as pool:
        first = pool.submit(predict, client, busy)
        wait_for(lambda: stub.bodies, "the first request")
        other = pool.submit(predict, client, idle)
        refusal = predict(client, busy)
        release.set()
    assert (refusal.status_code, refusal.headers["Retry-After"]) == (429, "1")
    assert (first.result().status_code, other.result().status_code) == (200, 200)


def test_each_token_has_its_own_rate(start_gateway):
    gateway = start_gateway(rate_limit=0.01)
    ada, bob = gateway.client("ada", "developer"), gateway.client("bob", "developer")
    responses = [client.get("/models") for client in (ada, ada, bob)]
    assert [response.status_code for response in responses] == [200, 429, 200]
    assert int(responses[1].headers["Retry-After"]) > 60


def test_a_developer_has_a_number_of_live_submissions(start_gateway):
    client = start_gateway(max_live_submissions=1).client("ada", "developer")
    codes = [client.post("/models/submit", json={"model_repo": "a/b"}).status_code for _ in "12"]
    assert codes == [202, 429]


@pytest.mark.parametrize(
    "content", [b" " * (2**20 + 1), iter([b" " * 2**19] * 3)], ids=["sized", "chunked"]
)
def test_a_body_over_one_mebibyte_is_refused(gateway, stub, content):
    path = f"/models/{gateway.deployed(stub.url)}/predict"
    assert gateway.client().post(path, content=content).status_code == 413


def test_metrics_count_requests_by_route_and_engine_calls_by_model(gateway, stub):
    name = gateway.deployed(stub.url)
    predict(gateway.client(), name)
    text = gateway.client().get("/metrics").text
    assert (
        'paddock_requests_total{route="/models/{submission_id}/predict",status="200"} 1.0' in text
    )
    assert f'paddock_engine_calls_total{{model="{name}",outcome="ok"}} 1.0' in text
