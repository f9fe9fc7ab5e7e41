"""Every key here was computed by release 0.1.0, for the repos of `key_cases`."""

import pytest

from paddock.weights.key import artifact_keys
from tests.weights.key_cases import date_cases, publish_cases, write_cases

RIGHT = {
    "awq": "4fbdbd4bcc7d59b1b364e9b23ed898f4",
    "lora": "220771c08389d66eb80f7a96fdccc72a",
    "lora-on-own-head": "5abfd2eb1a088953436f01492c5514ce",
    "plain": "e78c9e020c974b0394296ce40c9d0546",
    "sharded": "65b4611c34b9b6ba9931f27ce52e9b0d",
    "stale-index": "e7d6b4e49ac1441f8b8ebbb824fd8395",
    "tied": "8eadbeb2170187af0b2a1868ff0a7b09",
}
PLAIN = {
    ("none", "safetensors"): "93158acc72e4bc23cae468e182eba157",
    ("fp8_block", "safetensors"): "053dc58c212c034f0d3f63cc59021e09",
    ("auto", "gguf"): "7bf97ef9fd57b23ddafd7d9e8597603c",
}
FOLDERS = {
    "sharded": "cc6b7875c65e0d0ca8afc3f5446c7859",
    "lora": "6e5b82b9b9132877ce0fd24c9bf5852e",
}
WRONG = {
    "beside": "49abc116f0f880cb07e7608af7915bd9",
    "compiled": "8683d056e7b20c00ec21ec5b52416aae",
    "lora-on-tied-head": "d888dd3e0937b15e2eaec833e42e25a6",
    "repeats": "bad31999a7134070df63d1591682856f",
    "stub": "f1907f2f51d6efc178f075526252d46e",
}


@pytest.fixture
def models(tmp_path, hub):
    write_cases(tmp_path / "models")
    publish_cases(hub, tmp_path / "models")
    return tmp_path / "models"


def test_what_was_made_rightly_keeps_its_key(models, plan):
    assert {name: plan(f"org/{name}").key for name in RIGHT} == RIGHT
    for (mode, weight_format), key in PLAIN.items():
        assert plan("org/plain", mode=mode, weight_format=weight_format).key == key
    assert plan("org/beside", base_model="none").key == WRONG["beside"]


def test_a_folders_earlier_key_is_still_known(models, plan, monkeypatch):
    date_cases(models)
    monkeypatch.setenv("PADDOCK_MODELS_DIR", str(models))

    plans = {name: plan(f"org/{name}") for name in FOLDERS}
    assert {n: artifact_keys(p.checkpoint, p.recipe).earlier for n, p in plans.items()} == FOLDERS


def test_what_was_made_wrongly_gets_a_new_key(models, plan):
    assert [name for name, key in WRONG.items() if plan(f"org/{name}").key == key] == []
