"""Votes become a reward model, by the script that the docs give."""

import re

import pytest

from tests.support.command import paddock_json
from tests.support.models import save_model
from tests.support.needs import ROOT

KIND, RUDE = "Gladly, here it is.", "No. Go away!!"


def asking(text):
    return {"bot_name": "Ed", "chat_history": [{"sender": "user", "message": text}]}


@pytest.mark.filterwarnings("ignore")
def test_exported_votes_train_a_reward_model_that_best_of_uses(
    reward_services, start_gateway, stub, tmp_path, monkeypatch
):
    models = tmp_path / "models"
    gateway = start_gateway(keep_battle_text_days=7, models_dir=models)
    first, _ = gateway.deployed(stub.url), gateway.deployed(stub.url)
    stub.answer = lambda body: [KIND if body["user"] == first else RUDE]
    client = gateway.client()
    for number in range(9):
        battle = client.post("/battles", json=asking(f"Question {number}?")).json()
        winner = "tie" if number == 8 else "a" if battle["replies"]["a"] == KIND else "b"
        client.post(f"/battles/{battle['battle_id']}/vote", json={"winner": winner})
    monkeypatch.chdir(tmp_path)
    env = {"PADDOCK_URL": gateway.url, "PADDOCK_TOKEN": gateway.token("root", "admin")}
    assert paddock_json("battles", "export", "votes.jsonl", env=env)["battles"] == 8

    [script] = re.findall(
        r"```python\n(.*?)```", (ROOT / "docs/reward-models.md").read_text(), re.S
    )
    base = save_model(tmp_path / "base", dtype="float32")
    script = script.replace("HuggingFaceTB/SmolLM2-135M-Instruct", str(base))
    script = script.replace("learning_rate=1e-5", "learning_rate=1e-2, num_train_epochs=8")
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "datasets")
    monkeypatch.setattr("datasets.config.HF_HUB_OFFLINE", True)
    exec(script, {})

    gateway = start_gateway(reward_models="acme/reward")
    reward_services()
    name = gateway.deployed(stub.url, reward_model="acme/reward", generation_params={"best_of": 3})
    stub.answer = lambda body: [RUDE, KIND, RUDE]
    answer = gateway.client("ada", "app").post(f"/models/{name}/predict", json=asking("And now?"))
    assert answer.json()["predictions"] == [KIND]
