import json
import os
import shutil

import pytest

from paddock.errors import InputError, PaddockError
from paddock.settings import Settings
from paddock.weights.checkpoint.architecture import (
    attention_heads,
    check_architecture,
    context_length,
    ties_embeddings,
)
from paddock.weights.checkpoint.header import Tensor
from paddock.weights.checkpoint.parameters import count_parameters
from paddock.weights.quantize.selection import select_matrices
from paddock.weights.source.find import fetch_tokenizer, parse_argument
from tests.support.models import edit_json, save_model, write_json, write_model, write_tokenizer
from tests.support.needs import shared_data

TINY_LLAMA_PARAMETERS = 2 * 264 * 64 + 2 * (3 * 64 * 128 + 2 * 64 * 64 + 2 * 32 * 64 + 128) + 64


def test_a_plan_describes_the_model_and_reads_only_headers(hub, sharded, plan, run):
    commit = hub.add("org/model", sharded)

    made = plan("org/model")

    assert (made.commit, made.quantization_mode) == (commit, "fp8")
    assert made.checkpoint.architecture == "LlamaForCausalLM"
    assert made.checkpoint.num_parameters == TINY_LLAMA_PARAMETERS
    assert made.recipe.quantizer is not None
    config = made.checkpoint.config
    assert (context_length(config), attention_heads(config)) == (2048, 4)
    assert hub.bytes_sent("org/model") < 3000
    assert made.estimated_bytes == pytest.approx(run("org/model").bytes, rel=0.05)


def test_the_key_follows_the_commit_and_the_mode(tmp_path, hub, model, plan):
    hub.add("org/model", model)
    first = plan("org/model")
    hub.add("org/model", write_model(tmp_path / "newer", seed=1))

    assert plan("org/model", revision=first.commit) == first
    assert plan("org/model", revision=first.commit, mode="fp8").key == first.key
    assert plan("org/model", revision=first.commit, mode="none").key != first.key
    assert plan("org/model").key != first.key


def test_a_folders_key_follows_only_the_files_that_are_used(model, plan):
    key = plan(model).key
    (model / "trainer_state.json").write_text("{}")
    assert plan(model).key == key
    os.utime(model / "model.safetensors", (0, 0))
    assert plan(model).key != key


def test_a_plans_key_holds_unless_its_source_changed(model, plan):
    key = plan(model).key
    plan(model).require_key(key)

    os.utime(model / "config.json", (0, 0))
    with pytest.raises(PaddockError, match="has changed since the plan"):
        plan(model).require_key(key)


def test_the_models_folder_wins_over_the_hub(tmp_path, hub, model, plan, monkeypatch):
    hub.add("org/model", model)
    write_model(tmp_path / "models/org/model", num_hidden_layers=1)
    monkeypatch.setenv("PADDOCK_MODELS_DIR", str(tmp_path / "models"))

    assert plan("org/model").commit is None
    assert plan("org/model").checkpoint.num_parameters < TINY_LLAMA_PARAMETERS


def test_a_submitted_name_is_never_a_path(tmp_path, plan, monkeypatch):
    write_model(tmp_path / "org/model")
    monkeypatch.chdir(tmp_path)

    with pytest.raises(InputError, match="was not found"):
        plan("org/model")
    for path in (str(tmp_path / "org/model"), "../org", "org/.."):
        with pytest.raises(InputError, match="not a repo's name"):
            plan(path)


@pytest.mark.parametrize(
    ("typed", "revision"),
    [
        (" org/name ", None),
        ("https://huggingface.co/org/name/?library=transformers", None),
        ("hf.co/org/name/tree/v1.0", "v1.0"),
        ("www.huggingface.co/org/name/tree/refs/pr/7", "refs/pr/7"),
        ("https://mirror.example/org/name/commit/abc123", "abc123"),
        ("https://huggingface.co/org/name/discussions/4", None),
        ("https://huggingface.co/org/name/blob/refs%2Fpr%2F3/config.json", "refs/pr/3"),
    ],
)
def test_a_pasted_url_gives_the_repo_and_its_revision(typed, revision):
    assert parse_argument(typed) == ("org/name", revision, None)


@pytest.mark.parametrize(
    ("name", "context", "heads"),
    [
        ("llama-3.2-1b", 131072, 32),
        ("glm-5", 202752, 64),
        ("gemma3-multimodal", 131072, 32),
        ("llama-4-scout-17b-16e-instruct-fp8-dynamic", 10485760, 40),
        ("mistral-nemo-instruct-2407", 131072, 32),
        ("qwen3-30b-a3b", 40960, 32),
    ],
)
def test_real_configs_are_understood(name, context, heads):
    config = json.loads(shared_data(f"model-configs/{name}.json").read_text())

    assert check_architecture(config, name) == config["architectures"][0]
    assert (context_length(config), attention_heads(config)) == (context, heads)


@pytest.mark.slow
@pytest.mark.parametrize("model_type", ["gemma3", "gemma2", "llama", "gpt2", "cohere", "qwen3_moe"])
def test_keys_that_a_config_leaves_out_mean_what_they_mean_to_transformers(model_type):
    from transformers import AutoConfig

    theirs = AutoConfig.for_model(model_type)
    text = theirs.get_text_config()
    config = {"model_type": model_type, "text_config": {"model_type": text.model_type}}

    assert context_length(config) == text.max_position_embeddings
    assert attention_heads(config) == text.num_attention_heads
    assert ties_embeddings(config) is theirs.tie_word_embeddings


def group(bits, *targets):
    return {"targets": targets, "weights": {"num_bits": bits}}


@pytest.mark.parametrize(
    ("shapes", "config"),
    [
        ({"qweight": ("I32", 256, 16), "qzeros": ("I32", 2, 16), "scales": ("F16", 2, 128)}, {}),
        (
            {"qweight": ("I32", 64, 128), "qzeros": ("I32", 2, 32), "scales": ("F16", 2, 128)},
            {"bits": 4},
        ),
        ({"qweight": ("I32", 24, 128), "g_idx": ("I32", 256)}, {"bits": 3}),
        (
            {"weight_packed": ("I32", 128, 32), "weight_shape": ("I64", 2)},
            {"config_groups": {"a": group(8, "Linear"), "b": group(4, "re:.*mlp.*")}},
        ),
        ({"weight": ("F8_E4M3", 128, 256), "weight_scale_inv": ("F32", 1, 2)}, {}),
        ({"weight": ("U8", 16384, 1), "weight.absmax": ("U8", 512)}, {}),
        ({"proj_blocks": ("U8", 128, 8, 16), "proj_scales": ("U8", 128, 8)}, {}),
    ],
    ids=["awq", "mixed-gptq", "gptq-3bit", "compressed", "fp8", "bitsandbytes", "mxfp4"],
)
def test_packed_weights_count_as_what_they_unpack_to(shapes, config):
    tensors = [Tensor(f"mlp.{leaf}", dtype, tuple(size)) for leaf, (dtype, *size) in shapes.items()]

    assert count_parameters({tensor.name: tensor for tensor in tensors}, config) == 128 * 256


@pytest.mark.parametrize(
    "module",
    [
        "model.layers.0.router.proj",
        "model.layers.0.mlp.router.down_proj",
        "model.layers.0.mlp.shared_expert_gate",
        "model.layers.0.self_attn.indexer.wk",
        "audio_tower.layers.0.self_attn.q_proj",
        "model.visual.blocks.0.mlp.up_proj",
        "multi_modal_projector.linear_1",
    ],
)
def test_routers_and_towers_are_left_alone_under_any_of_their_names(module):
    selection = select_matrices([Tensor(f"{module}.weight", "BF16", (8, 8))], "fp8")

    assert (selection.quantized, selection.unknown) == (frozenset(), [])
    assert module in selection.ignore


def test_fused_experts_are_not_guessed_at():
    fused = Tensor("model.layers.0.mlp.experts.gate_up_proj", "BF16", (4, 8, 8))

    assert select_matrices([fused], "fp8").unknown == [fused.name]


@pytest.fixture
def fetched(dest):
    def fetched(source):
        fetch_tokenizer(source, dest, revision="main", settings=Settings())
        return {path.name: path.read_bytes() for path in dest.iterdir()}

    return fetched


def test_the_tokenizer_is_fetched_from_a_folder_without_weights(model, fetched):
    (model / "model.safetensors").unlink()
    expected = {path.name: path.read_bytes() for path in model.iterdir()}
    (model / "README.md").write_text("card")

    assert fetched(model) == expected


def test_an_adapter_brings_its_own_tokenizer_files_and_borrows_the_rest(
    tmp_path, hub, model, fetched
):
    hub.add("org/base", model)
    adapter = write_tokenizer(tmp_path / "adapter", chat_template=None)
    (adapter / "generation_config.json").unlink()
    edit_json(adapter / "tokenizer_config.json", chat_template="the adapter's own")
    write_json(adapter / "adapter_config.json", {"base_model_name_or_path": "org/base"})
    hub.add("org/adapter", adapter)

    files = fetched("org/adapter")

    assert b"the adapter's own" in files["tokenizer_config.json"]
    assert "chat_template.jinja" not in files
    assert {"config.json", "generation_config.json"} <= files.keys()
    assert hub.bytes_sent("org/base") == 0


def test_an_adapter_on_the_hub_cannot_name_a_local_folder(tmp_path, hub, model, plan):
    adapter = tmp_path / "adapter"
    adapter.mkdir()
    shutil.copy(model / "model.safetensors", adapter / "adapter_model.safetensors")
    write_json(adapter / "adapter_config.json", {"base_model_name_or_path": str(model)})
    hub.add("org/adapter", adapter)

    assert plan(adapter).base_model == str(model)
    with pytest.raises(InputError, match="which is not a repo"):
        plan("org/adapter")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"peft_type": "PREFIX_TUNING"}, "peft_type 'PREFIX_TUNING'"),
        ({"lora_alpha": "32"}, "lora_alpha as '32'"),
        ({"r": 8.0}, "r as 8.0"),
        ({"base_model_name_or_path": "org/absent"}, "org/absent was not found"),
    ],
)
def test_an_adapter_that_cannot_be_merged_is_refused_by_the_plan(tmp_path, plan, change, message):
    write_json(tmp_path / "adapter_config.json", change)

    with pytest.raises(InputError, match=f"adapter_config.json .*{message}"):
        plan(tmp_path)


def test_an_adapters_key_follows_its_bases_commit(tmp_path, hub, model, plan):
    adapter = tmp_path / "adapter"
    adapter.mkdir()
    shutil.copy(model / "model.safetensors", adapter / "adapter_model.safetensors")
    write_json(adapter / "adapter_config.json", {"base_model_name_or_path": "org/base"})
    hub.add("org/base", model)
    key = plan(adapter).key
    hub.add("org/base", write_model(tmp_path / "newer", seed=1))

    assert plan(adapter).key != key


def test_fp8_block_leaves_merged_layers_whose_outputs_are_not_whole_blocks():
    shapes = {"gate_proj": (192, 128), "up_proj": (192, 128), "kv_a_proj_with_mqa": (192, 128)}
    tensors = [Tensor(f"layers.0.{name}.weight", "BF16", shape) for name, shape in shapes.items()]

    assert select_matrices(tensors, "fp8_block").quantized == {"layers.0.kv_a_proj_with_mqa.weight"}


@pytest.mark.slow
def test_gpt_oss_is_not_quantized(tmp_path, plan):
    model = save_model(tmp_path / "model", model_type="gpt_oss", num_local_experts=4)

    assert plan(model).quantization_mode == "none"
