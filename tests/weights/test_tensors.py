"""Tensors are held against the architecture: repaired, or refused with the cause."""

import importlib.util
import json
import shutil

import pytest

from paddock.errors import InputError
from paddock.weights.checkpoint import families
from paddock.weights.checkpoint.header import Tensor
from paddock.weights.checkpoint.weights import read_weights
from paddock.weights.source.repo import FolderRepo
from tests.support.models import (
    SIZES,
    VOCAB_SIZE,
    edit_json,
    rewrite_tensors,
    save_model,
    write_json,
    write_model,
    write_safetensors,
)
from tests.support.needs import shared_data

UP = "model.layers.1.mlp.up_proj.weight"


def stored(folder):
    weights = read_weights(FolderRepo(folder))
    assert weights.index is None or weights.weight_map.keys() == weights.tensors.keys()
    return {name: (t.shape, weights.read(t, 0, t.size)) for name, t in weights.tensors.items()}


def rename(change):
    return lambda folder: rewrite_tensors(folder, lambda t: [t._replace(name=change(t.name))])


def without(part):
    return lambda folder: rewrite_tensors(folder, lambda t: [] if part in t.name else [t])


def add(name, shape=(64,)):
    extra = Tensor(name, "BF16", shape)
    return lambda folder: rewrite_tensors(folder, lambda t: [t, extra] if t.name == UP else [t])


def configure(**changes):
    return lambda folder: edit_json(folder / "config.json", **changes)


def hollow(folder):
    rewrite_tensors(folder, lambda t: [t._replace(shape=(0,)) if len(t.shape) == 2 else t])


REPAIRS = {
    "torch.compile": rename(lambda name: f"_orig_mod.{name}"),
    "compiled layers": rename(lambda name: name.replace(".mlp.", "._orig_mod.mlp.")),
    "checkpointing": rename(lambda name: name.replace(".mlp.", "._checkpoint_wrapped_module.mlp.")),
    "compiled DDP": rename(lambda name: f"_orig_mod.module.{name}"),
    "peft": rename(lambda name: f"base_model.model.{name}"),
    "Lightning": rename(lambda name: f"model.{name}"),
    "own wrapper": rename(lambda name: f"policy.{name}"),
    "multimodal parent": rename(lambda name: name.replace("model.", "model.language_model.")),
    "no prefix": rename(lambda name: name.removeprefix("model.")),
    "value head": add("v_head.summary.weight", (1, 64)),
}


@pytest.mark.parametrize("mode", ["fp8", "none"])
@pytest.mark.parametrize("fault", REPAIRS)
def test_a_repaired_model_has_the_tensors_of_a_sound_one(tmp_path, sharded, run, dest, fault, mode):
    assert run(sharded, tmp_path / "sound", mode).warnings == ()
    REPAIRS[fault](sharded)

    assert len(run(sharded, mode=mode).warnings) == 1

    assert stored(dest) == stored(tmp_path / "sound")


def test_a_tied_table_that_was_saved_as_the_head_becomes_the_embeddings(tmp_path, run, dest):
    source = write_model(tmp_path / "source", tie_word_embeddings=True)
    sound = stored(source)
    rename(lambda name: name.replace("model.embed_tokens", "lm_head"))(source)

    run(source, mode="none")

    assert stored(dest) == sound


def test_a_tied_head_that_was_trained_is_untied_without_quantization_too(model, run, dest):
    configure(tie_word_embeddings=True)(model)

    assert "untied" in run(model, mode="none").warnings[0]
    assert json.loads((dest / "config.json").read_text())["tie_word_embeddings"] is False


REFUSALS = {
    "no head": (without("lm_head"), "lacks lm_head.weight.* as if it were tied"),
    "no layer": (without("layers.1."), r"lacks model.layers.1.* \(and 8 more\)"),
    "ZeRO-3": (hollow, "an empty lm_head.weight.* ZeRO-3"),
    "too few layers": (configure(num_hidden_layers=1), "holds model.layers.1.* too few layers"),
    "endless layers": (configure(num_hidden_layers=10**12), "lacks model.layers.2"),
    "other width": (configure(intermediate_size=96), r"down_proj.* \[64, 128\].* \[64, 96\]"),
    "resized": (configure(vocab_size=300), "lm_head.weight.* vocabulary was resized"),
    "unknown bias": (add("model.layers.0.self_attn.q_proj.bias"), "q_proj.bias.* no place"),
    "unmerged": (add("model.layers.0.mlp.up_proj.lora_A.default.weight"), "without a merge"),
    "two saves": (add(f"_orig_mod.{UP}"), f"holds both {UP} and _orig_mod"),
    "other names": (rename(lambda name: name.replace("mlp", "ffn")), "lacks .* It holds .*ffn"),
}


@pytest.mark.parametrize("fault", REFUSALS)
def test_a_misfit_is_refused_from_the_headers(hub, model, plan, fault):
    spoil, message = REFUSALS[fault]
    spoil(model)
    hub.add("org/model", model)

    with pytest.raises(InputError, match=f"model.safetensors in org/model .*{message}") as refusal:
        plan("org/model")
    assert refusal.value.hint
    assert hub.bytes_sent("org/model") < 3500


@pytest.mark.parametrize(
    ("name", "warns"),
    [
        ("model.layers.0.self_attn.rotary_emb.inv_freq", False),
        ("model.layers.2.eh_proj.weight", False),
        ("vision_tower.layers.0.norm.weight", True),
        ("score.weight", True),
        ("model.layers.0.self_attn.causal_mask", True),
    ],
)
def test_tensors_that_leave_the_model_as_it_is_are_let_through(model, plan, name, warns):
    configure(num_nextn_predict_layers=1)(model)
    add(name)(model)

    assert [name in warning for warning in plan(model).warnings] == [True] * warns


PACKINGS = {
    "awq": lambda o, i: {"qweight": ("I32", i, o // 8), "scales": ("F16", 2, o)},
    "gptq": lambda o, i: {
        "qweight": ("I32", i // 8, o),
        "scales": ("F16", 2, o),
        "bias": ("F16", o),
    },
    "compressed-tensors": lambda o, i: {"weight_packed": ("I32", o, i // 8)},
    "fp8": lambda o, i: {"weight": ("F8_E4M3", o, i), "weight_scale_inv": ("F32", 1, 1)},
}


def pack(folder, method):
    def packed(tensor):
        if not tensor.module.endswith("_proj") or tensor.leaf != "weight":
            return [tensor]
        parts = PACKINGS[method](*tensor.shape).items()
        return [Tensor(f"{tensor.module}.{leaf}", kind, (*size,)) for leaf, (kind, *size) in parts]

    rewrite_tensors(folder, packed)
    configure(quantization_config={"quant_method": method})(folder)


@pytest.mark.parametrize("method", PACKINGS)
def test_a_checkpoint_that_passes_through_is_held_to_its_config_too(model, plan, method):
    pack(model, method)
    assert plan(model).warnings == ()

    configure(intermediate_size=96)(model)
    with pytest.raises(InputError, match=r"_proj\.weight of shape"):
        plan(model)
    configure(intermediate_size=128)(model)
    without("1.mlp.up_proj")(model)
    with pytest.raises(InputError, match=f"lacks {UP}"):
        plan(model)


def test_a_quantization_config_over_plain_weights_gets_a_warning(model, plan):
    configure(quantization_config={"quant_method": "awq"})(model)

    assert "none of its tensors looks so" in plan(model).warnings[0]


@pytest.mark.parametrize("stub", ["hollow", "partial", "cut", None])
def test_one_file_beside_shards_is_used_unless_it_is_a_stub(tmp_path, sharded, run, dest, stub):
    single = write_model(tmp_path / "single", seed=1)
    expected = stored(sharded if stub else single)
    {"hollow": hollow, "partial": without("layers")}.get(stub, str)(single)
    data = (single / "model.safetensors").read_bytes()
    (sharded / "model.safetensors").write_bytes(data[:99] if stub == "cut" else data)

    assert "model.safetensors" in run(sharded, mode="none").warnings[0]

    assert stored(dest) == expected


def test_an_index_that_was_left_without_its_shards_means_nothing(model, sharded, plan):
    shutil.copy(sharded / "model.safetensors.index.json", model)

    assert plan(model).warnings == ()


def name_token(folder, text):
    token = {str(VOCAB_SIZE): {"content": text}}
    edit_json(folder / "tokenizer_config.json", added_tokens_decoder=token)


def as_vocab_json(folder):
    vocab = json.loads((folder / "tokenizer.json").read_text())["model"]["vocab"]
    (folder / "tokenizer.json").unlink()
    write_json(folder / "vocab.json", vocab)
    write_json(folder / "added_tokens.json", {"<new>": VOCAB_SIZE})


@pytest.mark.parametrize(
    ("rows", "change", "tokens"),
    [(260, str, 264), (264, lambda f: name_token(f, "<new>"), 265), (264, as_vocab_json, 265)],
)
def test_a_tokenizer_that_passes_the_embeddings_is_refused(tmp_path, plan, rows, change, tokens):
    change(source := write_model(tmp_path / "source", vocab_size=rows))

    with pytest.raises(InputError, match=f"has {tokens} tokens.* has {rows} rows"):
        plan(source)


def test_a_smaller_tokenizer_and_a_text_models_image_token_are_fine(tmp_path, model, plan):
    name_token(model, "<image_soft_token>")

    assert plan(model).warnings == ()
    assert plan(write_model(tmp_path / "padded", vocab_size=320)).warnings == ()


def test_without_torch_a_known_family_is_checked_and_another_says_that_it_was_not(
    model, plan, monkeypatch
):
    find = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda n: None if n == "torch" else find(n))
    without("lm_head")(model)
    with pytest.raises(InputError, match="lacks lm_head"):
        plan(model)

    configure(model_type="olmo2", architectures=["Olmo2ForCausalLM"])(model)

    assert "not held against Olmo2ForCausalLM: that needs torch" in plan(model).warnings[0]


@pytest.mark.slow
@pytest.mark.parametrize("family", families.KNOWN)
def test_a_known_family_has_the_tensors_that_transformers_builds(family):
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    options = {"attention_bias": True, "mlp_bias": True, "head_dim": 32}
    for values in ({}, SIZES | {"tie_word_embeddings": True}, SIZES | options):
        with torch.device("meta"):
            built = AutoModelForCausalLM.from_config(AutoConfig.for_model(family, **values))

        shapes = {name: tuple(weight.shape) for name, weight in built.named_parameters()}
        assert families.expected_shapes({"model_type": family, **values}) == shapes


@pytest.mark.slow
def test_transformers_judges_other_families_once(tmp_path, plan, monkeypatch):
    source = save_model(tmp_path / "source", "qwen3-moe")
    pack(source, "awq")
    without("lm_head")(source)

    for _ in range(2):
        with pytest.raises(InputError, match=r"lacks lm_head\.weight, which"):
            plan(source)
        monkeypatch.setattr("paddock.weights.checkpoint.compare.ask_child", None)

    without("1.mlp.experts.2.up_proj")(source)
    with pytest.raises(InputError, match=r"lacks model\.layers\.1\.mlp\.experts\.2\.up_proj"):
        plan(source)


@pytest.mark.slow
def test_a_real_mixture_of_experts_in_fp8_passes(model, plan):
    """Qwen3 30B's config, cut to one layer of two experts, with the names of its FP8 release."""
    config = json.loads(shared_data("model-configs/qwen3-30b-a3b-fp8.json").read_text())
    config |= {"num_hidden_layers": 1, "num_experts": 2, "vocab_size": VOCAB_SIZE}
    write_json(model / "config.json", config)
    shapes = families.expected_shapes(config | {"model_type": "qwen3", "intermediate_size": 768})
    tensors = [Tensor("model.layers.0.mlp.gate.weight", "BF16", (2, 2048))]
    for name, shape in shapes.items():
        for each in {name.replace("mlp.", f"mlp.experts.{number}.") for number in range(2)}:
            is_matrix = "_proj" in each
            tensors.append(Tensor(each, "F8_E4M3" if is_matrix else "BF16", shape))
            tensors += [Tensor(f"{each}_scale_inv", "BF16", (1, 1))] * is_matrix
    write_safetensors(model / "model.safetensors", tensors)

    assert plan(model).warnings == ()
