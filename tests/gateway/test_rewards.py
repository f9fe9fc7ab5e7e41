import threading
from concurrent.futures import ThreadPoolExecutor

from paddock.responders.reward import RewardModel
from tests.support.servers import wait_for
from tests.support.stack import HELLO


def test_a_busy_reward_model_blocks_no_other_request_and_batches_what_waits(
    start_gateway, stub, monkeypatch
):
    batches, release = [], threading.Event()

    def score(self, pairs):
        batches.append(len(pairs))
        release.wait(60)
        return [float(len(reply)) for _, reply in pairs]

    monkeypatch.setattr(RewardModel, "_score", score)
    gateway = start_gateway(reward_models="acme/reward")
    ranked = gateway.deployed(stub.url, generation_params={"best_of": 2})
    plain, client = gateway.deployed(stub.url, reward_model="logprob"), gateway.client()

    def predict(name):
        return client.post(f"/models/{name}/predict", json=HELLO).json()["predictions"]

    with ThreadPoolExecutor(4) as pool:
        waiting = [pool.submit(predict, ranked)]
        wait_for(lambda: batches, "the first batch")
        waiting += [pool.submit(predict, ranked) for _ in range(3)]
        wait_for(
            lambda: len(gateway.state.responders.reward("acme/reward")._waiting) == 3, "the rest"
        )
        assert predict(plain) == [" Hello there."]
        release.set()
    assert [future.result() for future in waiting] == [[" Good day to you."]] * 4
    assert batches == [2, 6]


def test_a_model_whose_reward_model_fails_is_an_outage(start_gateway, stub, monkeypatch):
    def score(self, pairs):
        raise RuntimeError("CUDA out of memory")

    monkeypatch.setattr(RewardModel, "_score", score)
    gateway = start_gateway(reward_models="acme/broken", min_battles=1)
    broken = gateway.deployed(stub.url, generation_params={"best_of": 2})
    plain, client = gateway.deployed(stub.url, reward_model="logprob"), gateway.client()
    gateway.ledger.battles.add_imported([(broken, plain, "a")] * 20, "a test")
    chat = {"model": "champion", "messages": [{"role": "user", "content": "Hi"}]}
    assert client.post("/v1/chat/completions", json=chat).json()["model"] == plain
    assert client.post("/battles", json=HELLO).status_code == 503
    assert "its reward model failed" in gateway.ledger.submissions.get(broken).health["last_error"]
