"""From real configs to GPUs, sequences and refusals."""

import json

import pytest

from paddock.engines.blocks import block_facts
from paddock.engines.llamacpp import LlamaCppEngine
from paddock.engines.shape import Shape
from paddock.engines.sizing import GIB, ModelSize
from paddock.engines.spec import Workload
from paddock.engines.transformers import TransformersEngine
from paddock.engines.vllm import VllmEngine
from paddock.errors import InputError
from paddock.settings import Settings
from paddock.submission.request import GenerationParams, Request
from paddock.weights.checkpoint.header import Tensor
from tests.support.models import SIZES, llama_tensors
from tests.support.needs import shared_data

KIB = 1024
# With transformers' defaults, which are those of Qwen3-Next-80B: 36 of 48 layers are recurrent.
HYBRID = {"model_type": "qwen3_next"}
SMALL = {"hidden_size": 256, "intermediate_size": 1024, "num_hidden_layers": 2}
NATIVE = {"quant_method": "fp8", "weight_block_size": [128, 128]}
COMPRESSED = {
    "quant_method": "compressed-tensors",
    "config_groups": {"group_0": {"weights": {"num_bits": 8, "block_structure": [128, 128]}}},
}


def real(name):
    return json.loads(shared_data(f"model-configs/{name}.json").read_text())


def request(tokens=1024, **fields):
    params = GenerationParams.model_construct(max_input_tokens=tokens - 64, max_output_tokens=64)
    return Request(model_repo="a/b", **fields).model_copy(update={"generation_params": params})


def size_of(config, gib=1, tokens=1024, mode="none", tensors=()):
    shape, quantization = Shape(config), config.get("quantization_config")
    facts = {
        "attention_heads": shape.heads,
        "num_parameters": int(gib * GIB / 2),
        "quant_method": (quantization or {}).get("quant_method"),
        **shape.cache_facts(),
        **block_facts(shape, mode, quantization, tensors),
    }
    return ModelSize.of(request(tokens), json.loads(json.dumps(facts)), int(gib * GIB))


def vllm_gpus(size, asked=None, **settings):
    return VllmEngine(Settings(**settings)).count_gpus(size, asked)


@pytest.mark.parametrize(
    ("name", "kv_heads", "per_token", "in_windows"),
    [
        ("mistral-nemo-instruct-2407", 8, 160 * KIB, 0),
        ("llama-3.2-1b", 8, 32 * KIB, 0),
        ("qwen3-30b-a3b", 4, 96 * KIB, 0),
        ("llama-4-scout-17b-16e-instruct-fp8-dynamic", 8, 192 * KIB, 0),
        # Five of six layers have a window, which only the model's type tells.
        ("gemma3-multimodal", 16, 62 * 8 * KIB, 52 * 8 * KIB),
        # A latent of 512, a rotary part of 64, and an index of 128 with its scale.
        ("glm-5", 1, 78 * (2 * 576 + 132), 0),
    ],
)
def test_the_cache_of_a_real_config_is_its_known_size(name, kv_heads, per_token, in_windows):
    facts = Shape(real(name)).cache_facts()
    assert (facts["kv_heads"], facts["cache_bytes_per_token"]) == (kv_heads, per_token)
    assert (facts["window_bytes_per_token"], facts["state_bytes"]) == (in_windows, 0)


@pytest.mark.slow
@pytest.mark.parametrize(
    "config",
    [
        *({"model_type": name} for name in ("gemma2", "gemma3_text", "cohere2", "qwen2")),
        *({"model_type": name} for name in ("qwen3_next", "qwen3_5_text", "mamba2", "falcon_h1")),
        {"model_type": "qwen2", "use_sliding_window": True},
        {"model_type": "lfm2", "full_attn_idxs": [2, 5]},
        {"model_type": "nemotron_h", "hybrid_override_pattern": "M-M*EM"},
    ],
    ids=str,
)
def test_layers_are_of_the_kinds_that_transformers_gives_them(config):
    from transformers import AutoConfig

    kinds = AutoConfig.for_model(**config).layer_types
    layers = Shape(config).layers()
    assert layers == Shape({"layer_types": kinds}).layers()
    assert layers["full"] == kinds.count("full_attention")
    assert bool(Shape(config).cache_facts()["state_bytes"]) == bool(
        layers["state"] + layers["both"]
    )


@pytest.mark.parametrize(
    "config",
    [
        {},
        {"num_hidden_layers": 10**18, "sliding_window": "wide", "layer_types": 3},
        {"layer_types": [None, [], {}], "full_attn_idxs": "x", "linear_attn_config": 1},
        {"quantization_config": {"config_groups": {"a": None}, "weight_block_size": [0]}},
    ],
)
def test_a_strange_config_only_makes_the_estimate_poorer(config):
    assert vllm_gpus(size_of(config)) == 1


def test_every_gpu_holds_all_of_a_latent_cache():
    size = size_of(real("glm-5"), gib=450, tokens=200_000)
    # 450 GiB and a fifth more would fit, were the 18.7 GiB of cache shared out.
    assert vllm_gpus(size_of(real("glm-5"), gib=450)) == 8
    with pytest.raises(InputError, match=r"needs 684\.8 GiB"):
        vllm_gpus(size)


def test_key_heads_that_are_copied_take_their_cache_along():
    size = size_of(real("qwen3-30b-a3b"), gib=57, tokens=2**18)
    assert [size.needs(gpus) / GIB for gpus in (1, 4, 8)] == [81, 81, 105]


def test_only_a_server_that_keeps_what_has_left_the_window_needs_room_for_it():
    size, settings = size_of(real("gemma3-multimodal"), gib=27, tokens=2**17), Settings()
    assert size.needs(1) == 27 * GIB + 8 * KIB * (10 * 2**17 + 52 * (1024 + 32768))
    assert (vllm_gpus(size), TransformersEngine(settings).count_gpus(size, None)) == (1, 2)
    assert size_of(real("gemma3-multimodal"), tokens=8192).expired_bytes == 0


def test_a_hybrid_has_a_cache_in_some_layers_and_a_state_in_the_others():
    facts = Shape(HYBRID).cache_facts()
    assert facts["cache_bytes_per_token"] == 12 * 2 * KIB
    assert facts["state_bytes"] == 36 * (4 * 32 * 128 * 128 + 2 * 3 * 8192)
    mamba = Shape({"model_type": "mamba2"}).cache_facts()
    assert mamba["cache_bytes_per_token"] == 0
    assert mamba["state_bytes"] == 64 * (4 * 8192 * 128 + 2 * 3 * (8192 + 2 * 8 * 128))


def test_a_hybrid_gets_room_for_its_states():
    size = size_of({"model_type": "mamba2", "num_attention_heads": 8}, gib=14)
    assert vllm_gpus(size, gpu_memory=24) == 2
    assert LlamaCppEngine(Settings(gpu_memory=24)).count_gpus(size, None) == 1


@pytest.mark.parametrize(
    ("config", "gib", "gpus", "sequences"),
    [(HYBRID, 60, 1, 69), (HYBRID, 60, 2, 256), (HYBRID, 79, 1, 16), (SMALL, 79, 1, 256)],
)
def test_a_hybrid_runs_as_many_sequences_as_have_room(config, gib, gpus, sequences):
    workload = Workload("m", 1024, 1, gpus, size=size_of(config, gib))
    assert f"--max-num-seqs={sequences}" in VllmEngine(Settings()).serving_spec(workload).arguments


def splits(config, **options):
    def works(gpus):
        try:
            return vllm_gpus(size_of(config, **options), gpus)
        except InputError as error:
            refusal = error.message
        assert "whole blocks" in refusal
        return None

    return list(filter(works, (1, 2, 4, 8)))


def test_blocks_of_real_models_split_as_far_as_vllm_takes_them():
    assert splits(real("mistral-nemo-instruct-2407"), mode="fp8_block") == [1, 2, 4, 8]
    assert splits(real("glm-5"), mode="fp8_block") == [1, 2, 4, 8]
    # Its 8 key heads of 64 are half a block each.
    assert splits(real("llama-3.2-1b"), mode="fp8_block") == [1, 2, 4]
    assert splits(real("llama-3.2-1b"), mode="fp8") == [1, 2, 4, 8]
    # Experts of 768 are 6 blocks, and only the `fp8` method can cut blocks finer.
    assert splits(real("qwen3-30b-a3b"), mode="fp8_block") == [1, 2]
    assert splits(real("qwen3-30b-a3b") | {"quantization_config": COMPRESSED}) == [1, 2]
    assert splits(real("qwen3-30b-a3b-fp8")) == [1, 2, 4, 8]
    assert splits(real("llama-3.2-1b") | {"quantization_config": NATIVE}) == [1, 2, 4]
    assert splits(real("llama-4-scout-17b-16e-instruct-fp8-dynamic")) == [1, 2, 4, 8]


def test_4_bit_groups_of_a_real_model_split_over_gpus():
    config = real("llama-3.2-1b")
    assert splits(config, mode="w4a16", tensors=llama_tensors(config)) == [1, 2, 4, 8]


def test_a_4_bit_group_is_never_cut_between_gpus():
    config = {**SIZES, **SMALL, "num_attention_heads": 8, "tie_word_embeddings": True}
    assert splits(config, mode="w4a16", tensors=llama_tensors(config)) == [1, 2]


def test_keys_that_end_within_a_block_are_refused_on_one_gpu_too():
    config = {**SMALL, "num_attention_heads": 8, "num_key_value_heads": 1}
    assert splits(config, mode="fp8_block") == []
    assert splits(config | {"quantization_config": NATIVE}) == [1]


def test_layers_that_stay_in_full_precision_split_anywhere():
    config = {**SMALL, "hidden_size": 320, "num_attention_heads": 8}
    assert splits(config, mode="fp8_block") == [1, 2, 4, 8]
    config = {**SMALL, "num_attention_heads": 8, "quantization_config": COMPRESSED}
    mlp = Tensor("model.layers.0.mlp.up_proj.weight", "F8_E4M3", (1024, 256))
    assert (splits(config), splits(config, tensors=[mlp])) == ([1, 2], [1, 2, 4, 8])


@pytest.mark.parametrize(
    "method", ["aqlm", "bitnet", "eetq", "quanto", "vptq", "higgs", "spqr", "fp_quant", "hqq", [1]]
)
def test_a_method_that_vllm_does_not_know_is_refused(method):
    with pytest.raises(InputError, match="vLLM cannot load"):
        vllm_gpus(ModelSize(1, 1, quant_method=method))


@pytest.mark.parametrize("method", [None, "GPTQ", "compressed_tensors", "auto-round"])
def test_a_method_is_known_by_every_spelling_that_vllm_takes(method):
    assert vllm_gpus(ModelSize(1, 1, quant_method=method)) == 1


def test_a_dropped_architecture_is_refused_unless_the_image_still_has_it():
    jamba = ModelSize(1, 1, architecture="JambaForCausalLM")
    for image in ("vllm/vllm-openai:v0.35.0", "vllm/vllm-openai:latest"):
        with pytest.raises(InputError, match=r"dropped JambaForCausalLM, which it ran until 0\.34"):
            vllm_gpus(jamba, vllm_image=image)
    assert vllm_gpus(jamba, vllm_image="registry:5000/vllm-openai:v0.32.0-cu129") == 1
    with pytest.raises(InputError, match="cannot run RwkvForCausalLM"):
        vllm_gpus(ModelSize(1, 1, architecture="RwkvForCausalLM"))


def test_facts_from_the_first_release_are_sized_and_checked_as_they_were():
    facts = {"attention_heads": 4, "kv_heads": 2, "cache_bytes_per_token": 256, "widths": [96, 384]}
    assert ModelSize.of(request(), facts, 1).cache_bytes == 256 * 1024
    assert vllm_gpus(ModelSize.of(request(), facts, 1), 2) == 2
    blocks = ModelSize.of(request(quantization_mode="fp8_block"), facts, 1)
    assert vllm_gpus(blocks) == vllm_gpus(ModelSize.of(request(), {}, 0)) == 1
    with pytest.raises(InputError, match="width 384"):
        vllm_gpus(blocks, 2)
