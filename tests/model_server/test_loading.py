import shutil

import pytest

from paddock.errors import InputError
from tests.model_server.checkpoints import edit_json, quantize, save_checkpoint, save_tokenizer

pytestmark = pytest.mark.slow

PROMPT = list(range(10, 27))


def load(folder, *arguments):
    from paddock.model_server.model import load_model

    return load_model(folder, *arguments)


def served_logits(folder):
    runner = load(folder).runner
    return runner.forward([(runner.open(len(PROMPT)), PROMPT)])[0]


def transformers_logits(folder):
    import torch
    from transformers import AutoModelForCausalLM

    with torch.no_grad():
        return AutoModelForCausalLM.from_pretrained(folder)(torch.tensor([PROMPT])).logits[:, -1]


def edit_weights(folder, edit):
    from safetensors.torch import load_file, save_file

    weights = {name: w.clone() for name, w in load_file(folder / "model.safetensors").items()}
    edit(weights)
    save_file(weights, folder / "model.safetensors", {"format": "pt"})


@pytest.mark.parametrize("block", [None, [128, 128]], ids=["channel", "block"])
@pytest.mark.parametrize(
    "architecture", ["llama", "mistral", "gemma3", "qwen3_moe", "glm4_moe", "mixtral", "gpt2"]
)
def test_fp8_serves_the_weights_that_it_stands_for(tmp_path, architecture, block):
    import torch

    save_checkpoint(tmp_path / "plain", architecture)
    shutil.copytree(tmp_path / "plain", tmp_path / "fp8")
    plain = quantize(tmp_path / "fp8", block)
    edit_weights(tmp_path / "plain", lambda weights: weights.update(plain))

    expected = transformers_logits(tmp_path / "plain")
    torch.testing.assert_close(served_logits(tmp_path / "fp8"), expected, atol=2e-3, rtol=1e-3)


@pytest.mark.parametrize("quantized", [False, True])
def test_a_missing_weight_is_refused_rather_than_made_up(tmp_path, quantized):
    save_checkpoint(tmp_path)
    if quantized:
        quantize(tmp_path)
    edit_weights(tmp_path, lambda weights: weights.pop("model.norm.weight"))
    with pytest.raises(ValueError, match=r"lacks 1 weights, such as model\.norm\.weight"):
        load(tmp_path)


def test_an_fp8_weight_without_its_scale_is_refused(tmp_path):
    save_checkpoint(tmp_path)
    quantize(tmp_path)
    edit_weights(tmp_path, lambda weights: weights.pop("model.layers.0.mlp.up_proj.weight_scale"))
    with pytest.raises(ValueError, match=r"has no .*up_proj\.weight_scale"):
        load(tmp_path)


def test_weights_that_give_nan_fail_the_warm_up(tmp_path):
    save_checkpoint(tmp_path)
    edit_weights(tmp_path, lambda weights: weights["model.norm.weight"].fill_(float("nan")))
    with pytest.raises(ValueError, match="NaN"):
        load(tmp_path).warm_up()


@pytest.mark.parametrize("architecture", ["llama", "gpt2", "qwen2"])
def test_a_folder_without_a_tokenizer_is_refused(tmp_path, architecture):
    save_checkpoint(tmp_path, architecture)
    for file in tmp_path.glob("tokenizer*"):
        file.unlink()
    with pytest.raises(ValueError, match="tokenizer"):
        load(tmp_path)


def test_a_checkpoints_own_code_never_runs(tmp_path):
    save_checkpoint(tmp_path)
    (tmp_path / "custom.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    classes = {"AutoConfig": "custom.Config", "AutoModelForCausalLM": "custom.Model"}
    edit_json(tmp_path / "config.json", model_type="custom", auto_map=classes)
    with pytest.raises(ValueError, match="custom code"):
        load(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_the_context_can_be_lowered_but_not_raised(tmp_path):
    save_checkpoint(tmp_path)
    assert (load(tmp_path).context, load(tmp_path, 100).context) == (2048, 100)
    with pytest.raises(InputError, match="--max-model-len is 2049"):
        load(tmp_path, 2049)


def test_generation_config_adds_end_tokens_and_sampling_defaults(tmp_path):
    save_checkpoint(tmp_path)
    edit_json(tmp_path / "generation_config.json", eos_token_id=[5, 6], top_k=7, num_beams=2)
    model = load(tmp_path)
    assert (model.eos_ids, model.defaults) == ({5, 6, 257}, {"top_k": 7})


def compress(source, destination, scheme):
    from llmcompressor import oneshot
    from llmcompressor.modifiers.quantization import QuantizationModifier
    from transformers import AutoModelForCausalLM

    network = AutoModelForCausalLM.from_pretrained(source)
    oneshot(network, recipe=QuantizationModifier(scheme=scheme, ignore=["lm_head"]))
    network.save_pretrained(destination, max_shard_size="200KB")
    save_tokenizer(destination)


@pytest.mark.parametrize("scheme", ["FP8_DYNAMIC", "FP8_BLOCK", "W8A16"])
@pytest.mark.filterwarnings("ignore:Attempting to save a model with offloaded")
def test_what_llmcompressor_writes_answers_like_its_source(tmp_path, scheme):
    import torch

    sizes = {"hidden_size": 256, "head_dim": 64, "intermediate_size": 384}
    save_checkpoint(tmp_path / "plain", dtype="bfloat16", initializer_range=0.03, **sizes)
    compress(tmp_path / "plain", tmp_path / "small", scheme)
    assert (tmp_path / "small" / "model.safetensors.index.json").exists()
    served, source = served_logits(tmp_path / "small"), served_logits(tmp_path / "plain")
    assert 0 < torch.dist(served, source) < 0.15 * source.norm()


@pytest.mark.parametrize("architecture", ["llama", "mixtral", "gemma3"])
def test_fp8_runs_in_bfloat16_under_a_device_map_as_on_a_gpu(tmp_path, architecture, monkeypatch):
    import torch

    save_checkpoint(tmp_path, architecture, initializer_range=0.05)
    quantize(tmp_path)
    exact = served_logits(tmp_path)
    placement = {"dtype": torch.bfloat16, "device_map": "auto"}
    monkeypatch.setattr("paddock.model_server.network._placement", lambda *_, **__: {**placement})
    load(tmp_path).warm_up()
    assert 0 < torch.dist(served_logits(tmp_path), exact) < 0.1 * exact.norm()
