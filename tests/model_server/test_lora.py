"""Adapters on the built-in server, against peft."""

import pytest

from tests.model_server.checkpoints import save_checkpoint
from tests.model_server.serving import serving
from tests.model_server.test_scheduler import make_bench

pytestmark = pytest.mark.slow

PROMPT = list(b"A prompt for all.")
OPTIONS = [
    {"r": 4, "lora_alpha": 8},
    {"r": 8, "use_rslora": True, "rank_pattern": {"k_proj": 2}, "alpha_pattern": {"v_proj": 3}},
]


def save_adapter(base, folder, architecture="llama", seed=0, **options):
    """Returns the tokens with which peft goes on from the prompt."""
    import torch
    from peft import LoraConfig, get_peft_model

    network = save_checkpoint(base, architecture)
    torch.manual_seed(seed)
    config = LoraConfig(target_modules="all-linear", init_lora_weights=False, **options)
    (tuned := get_peft_model(network, config)).save_pretrained(folder)
    ids = list(PROMPT)
    for _ in range(8):
        ids.append(int(tuned(torch.tensor([ids])).logits[0, -1].argmax()))
    return ids[len(PROMPT) :]


@pytest.mark.parametrize("architecture", ["llama", "gpt2", "gemma2"])
def test_adapters_and_their_base_in_one_batch_each_reply_as_peft_does(tmp_path, architecture):
    bench = make_bench(tmp_path / "base", architecture)
    fields, adapters = {"temperature": 0, "max_tokens": 8}, bench.model.runner.adapters
    wanted, loras = [bench.alone(PROMPT, **fields)], [None]
    adapters.switch_on()
    for seed, options in enumerate(OPTIONS):
        folder = tmp_path / str(seed)
        wanted.append(save_adapter(tmp_path / "copy", folder, architecture, seed, **options))
        loras.append(adapters.read(str(folder)))

    together = [bench.submit(PROMPT, lora=lora, **fields) for lora in loras]

    assert list(map(bench.tokens, together)) == wanted
    assert len(set(map(tuple, wanted))) == 3


def test_adapters_come_and_go_while_the_server_runs(tmp_path):
    wanted = save_adapter(tmp_path / "base", tmp_path / "lora", **OPTIONS[0])
    save_adapter(tmp_path / "other", tmp_path / "misfit", "gpt2")
    with serving(tmp_path / "base", tmp_path / "log", "--enable-lora") as (_, client):

        def load(name, folder):
            body = {"lora_name": name, "lora_path": str(tmp_path / folder)}
            return client.post("/v1/load_lora_adapter", json=body)

        def ask():
            body = {"model": "tuned", "prompt": PROMPT, "temperature": 0, "max_tokens": 8}
            body |= {"ignore_eos": True, "return_token_ids": True}
            return client.post("/v1/completions", json=body)

        assert "fits no layer" in load("tuned", "misfit").json()["error"]["message"]
        assert load("tuned", "nothing").status_code == ask().status_code == 404
        assert load("tuned", "lora").is_success
        assert load("tuned", "lora").status_code == load("pony", "lora").status_code == 400
        assert ask().json()["choices"][0]["token_ids"] == wanted
        assert [card["id"] for card in client.get("/v1/models").json()["data"]] == ["pony", "tuned"]
        assert client.post("/v1/unload_lora_adapter", json={"lora_name": "tuned"}).is_success
        assert ask().status_code == 404
