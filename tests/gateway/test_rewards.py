from tests.support.stack import HELLO


def test_a_model_whose_reward_model_fails_is_an_outage(
    start_gateway, stub, reward_services, tmp_path
):
    (tmp_path / "acme/broken").mkdir(parents=True)
    gateway = start_gateway(reward_models="acme/broken", min_battles=1, models_dir=tmp_path)
    reward_services()
    broken = gateway.deployed(stub.url, generation_params={"best_of": 2})
    plain, client = gateway.deployed(stub.url, reward_model="logprob"), gateway.client()
    gateway.ledger.battles.add_imported([(broken, plain, "a")] * 20, "a test")
    chat = {"model": "champion", "messages": [{"role": "user", "content": "Hi"}]}
    assert client.post("/v1/chat/completions", json=chat).json()["model"] == plain
    assert client.post("/battles", json=HELLO).status_code == 502
    assert "cannot be loaded" in str(gateway.ledger.replicas.running()[-1].fault)
    assert (
        "acme/broken: its server is down"
        in gateway.ledger.submissions.get(broken).health["last_error"]
    )
