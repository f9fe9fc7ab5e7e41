"""Real GPTQ on tiny models, loaded by transformers and by the built-in server."""

import json
import re

import pytest

from paddock.errors import PermanentError
from paddock.weights.convert.experts import require_same_experts
from tests.support.models import save_model, write_adapter, write_model
from tests.weights.loading import distance, load

pytestmark = pytest.mark.slow
WHOLE = r"lm_head|embed|norm|\.gate\."


@pytest.fixture(autouse=True)
def _one_conversation(tmp_path, monkeypatch):
    messages = [
        {"role": "user", "content": "Where do swallows go in winter?"},
        {"role": "assistant", "content": "Most of them fly south, to Africa."},
    ]
    (tmp_path / "chats.jsonl").write_text(json.dumps({"messages": messages}))
    monkeypatch.setenv("PADDOCK_CALIBRATION_FILE", str(tmp_path / "chats.jsonl"))


def tensors(folder):
    from safetensors.torch import load_file

    return load_file(folder / "model.safetensors")


def served(folder):
    from transformers import AutoConfig

    from paddock.model_server.network import load_network

    return load_network(folder, AutoConfig.from_pretrained(folder))


def test_experts_are_packed_under_their_own_names_and_routers_stay_whole(tmp_path, plan, run, dest):
    import torch

    source = save_model(tmp_path / "source", "mixtral")

    prepared = run(source, mode="w4a16")

    before, after = tensors(source), tensors(dest)
    for name, tensor in before.items():
        if re.search(WHOLE, name):
            assert (after[name].dtype, after[name].equal(tensor)) == (tensor.dtype, True), name
        else:
            packed, scale = after[f"{name}_packed"], after[f"{name}_scale"]
            assert (packed.dtype, scale.dtype) == (torch.int32, tensor.dtype), name
            assert (name in after, packed.nbytes) == (False, tensor.numel() // 2), name
    ignore = json.loads((dest / "config.json").read_text())["quantization_config"]["ignore"]
    assert ignore == ["lm_head", *(f"model.layers.{n}.block_sparse_moe.gate" for n in range(2))]
    assert 0 < distance(served(dest), load(source)) < 0.2
    assert prepared.bytes == pytest.approx(plan(source, mode="w4a16").estimated_bytes, rel=0.1)
    assert run(source, mode="w4a16").cache_hit


def test_a_merged_adapter_is_fitted_to_the_conversations(tmp_path, plan, run, dest, monkeypatch):
    import torch

    from paddock.weights.calibration.samples import tokenize

    monkeypatch.setenv("PADDOCK_MODELS_DIR", str(tmp_path))
    write_model(tmp_path / "acme/base", tie_word_embeddings=True)
    adapter = write_adapter(tmp_path / "adapter", "acme/base")
    run(adapter, tmp_path / "merged", mode="none")

    run(adapter, mode="w4a16")

    ours, exact = served(dest), served(tmp_path / "merged")
    rounded = served(tmp_path / "merged")
    for name, weight in rounded.named_parameters():
        if name.endswith("proj.weight"):
            groups = weight.view(-1, 64)
            scales = groups.abs().amax(1, keepdim=True) / 7.5
            groups.copy_((groups / scales).round().clamp(-8, 7) * scales)
    planned = plan(adapter, mode="w4a16")
    ids = torch.tensor(tokenize(planned.conversations, planned.checkpoint))
    fitted, plain = (torch.dist(each(ids).logits, exact(ids).logits) for each in (ours, rounded))
    assert 0 < fitted < 0.8 * plain
    # compressed-tensors' own unpacking, which computes in 16 bits.
    assert distance(ours, load(dest)) < 0.02
    assert plan(dest).quantization_mode == "none"


def test_an_expert_that_has_lost_its_name_is_refused():
    name = "model.layers.0.moe.experts.0.w1.weight"
    with pytest.raises(PermanentError, match=name):
        require_same_experts([name], [name.replace("w1", "gate_proj") + "_packed"], "acme/moe")
