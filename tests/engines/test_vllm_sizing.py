import pytest

from paddock.engines.sizing import GIB, ModelSize, count_gpus
from paddock.engines.transformers import TransformersEngine
from paddock.errors import InputError, PermanentError
from paddock.lifecycle.submit import deploying, preparing, templating
from paddock.settings import Settings
from tests.support.models import edit_json, write_model


def size(gib, heads=32, kv_heads=8, cache_gib=0):
    return ModelSize(int(gib * GIB), int(gib * GIB), heads, kv_heads, cache_gib * GIB)


@pytest.mark.parametrize(
    ("model", "memory", "gpus"),
    [
        (size(12.7), 24, 1),
        (size(23), 24, 2),
        (size(68, 64), 80, 2),
        (size(68, 64), 24, 8),
        (size(12.7, cache_gib=20), 24, 2),
        # Three would hold it and suit its heads.
        (size(50, 24, 24), 24, 4),
        (size(380, 128, 4), 80, 8),
    ],
)
def test_a_model_gets_the_fewest_gpus_that_hold_it_and_its_cache(model, memory, gpus):
    assert count_gpus(model, None, Settings(gpu_memory=memory)) == gpus


@pytest.mark.parametrize(
    ("model", "asked", "settings", "cause"),
    [
        (size(700), None, {}, r"8 GPUs \(PADDOCK_MAX_GPUS_PER_MODEL\)"),
        (size(100), None, {"max_gpus": 1}, r"\(PADDOCK_MAX_GPUS\)"),
        (size(1), None, {"max_gpus": 1, "replicas": 2, "platform": "kubernetes"}, "2 replicas"),
        (size(1), 2, {"max_gpus": 3, "replicas": 2, "platform": "kubernetes"}, "at most 1"),
        (size(300, 28, 4), None, {}, "28 attention heads split over 1, 2 or 4"),
        (size(1, 9, 3), 2, {}, "do not split over 2 GPUs"),
        (size(1, 40, 10), 4, {}, "10 key heads"),
        (size(100), 1, {}, "do not fit on 1 GPUs"),
    ],
)
def test_a_model_that_can_never_run_is_refused_with_the_cause(model, asked, settings, cause):
    with pytest.raises(InputError, match=cause):
        count_gpus(model, asked, Settings(**settings))


def test_a_request_may_ask_for_a_tighter_fit_or_an_unusual_count():
    assert count_gpus(size(70), 1, Settings()) == 1
    assert count_gpus(size(1, 9, 3), 3, Settings()) == 3


def test_the_transformers_engine_needs_room_for_widened_weights_and_any_head_count():
    assert TransformersEngine(Settings(gpu_memory=24)).count_gpus(size(12.7, 9, 3), None) == 2


@pytest.mark.parametrize(
    ("config", "fields", "cause"),
    [
        ({"quantization_config": {"quant_method": "bitsandbytes"}}, {}, "cannot load bitsandbytes"),
        ({"quantization_config": {"quant_method": "aqlm"}}, {}, "cannot load aqlm"),
        ({}, {"quantization_mode": "fp8_block", "gpus": 2}, "width 128 does not split"),
        ({}, {"quantization_mode": "fp8_block"}, "width 64 does not split"),
        ({"architectures": ["BambaForCausalLM"]}, {}, "has dropped Bamba"),
    ],
)
def test_weights_that_vllm_would_not_load_are_refused_before_they_move(
    pipeline, config, fields, cause
):
    folder = write_model(pipeline.models / "acme/tiny", hidden_size=128, intermediate_size=384)
    edit_json(folder / "config.json", **config)
    with pytest.raises(InputError, match=cause):
        preparing.prepare_here(pipeline.installation, pipeline.register(engine="vllm", **fields))
    assert pipeline.artifacts() == []


def test_the_template_sizes_the_service_and_a_lowered_ceiling_ends_its_wait(pipeline):
    installation, run = pipeline.installation, pipeline.register(engine="transformers")
    preparing.prepare_here(installation, run)
    installation.settings.gpu_memory = 2 * pipeline.get(run).checkpoint["num_parameters"] / GIB
    templating.template(installation, run)
    assert pipeline.get(run).gpus == pipeline.get(run).planned_service["gpus"] == 2
    installation.settings.max_gpus = 1
    with pytest.raises(PermanentError, match="needs 2 GPUs"):
        deploying.deploy(installation, run)
