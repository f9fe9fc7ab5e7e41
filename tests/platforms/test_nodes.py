"""Pods on the clouds' usual GPU nodes. Each shape is about what is left for pods."""

import pytest

from paddock.engines.sizing import GIB, ModelSize
from paddock.engines.vllm import VllmEngine
from paddock.errors import InputError
from paddock.lifecycle.submit.admission import admit
from paddock.lifecycle.submit.templating import fit_service
from paddock.platforms.kubernetes.nodes import Nodes
from paddock.settings import Settings
from tests.platforms.test_manifests import pod

TYPE, GKE = "node.kubernetes.io/instance-type", "cloud.google.com/gke-accelerator"
# Its label, CPUs, GiB of memory and of disk, and GPUs. Then the GPUs that 8B, 32B and 70B get in
# FP8, or what there is too little of.
SHAPES = {
    "g4dn.xlarge": (TYPE, 3.92, 14.5, 71, 1, [1, "GPUs", "GPUs"]),
    "g4dn.12xlarge": (TYPE, 47.8, 183, 71, 4, [1, 4, "GPUs"]),
    "g5.xlarge": (TYPE, 3.92, 14.4, 71, 1, [1, "GPUs", "GPUs"]),
    "g6.48xlarge": (TYPE, 191, 715, 89, 8, [1, 4, 8]),
    "p4d.24xlarge": (TYPE, 95.7, 1110, 89, 8, [1, 2, 4]),
    "p5.48xlarge": (TYPE, 191, 1980, 17, 8, [1, "disk", "disk"]),
    "nvidia-tesla-t4": (GKE, 3.92, 12, 43.8, 1, [1, "GPUs", "GPUs"]),
    "nvidia-l4": (GKE, 3.92, 12.9, 43.8, 1, [1, "GPUs", "GPUs"]),
    "nvidia-tesla-a100": (GKE, 23.8, 158, 43.8, 2, [1, 2, "GPUs"]),
    "nvidia-h100-80gb": (GKE, 207, 1800, 43.8, 8, [1, 1, "disk"]),
    "Standard_NC4as_T4_v3": (TYPE, 3.86, 23, 111, 1, [1, "GPUs", "GPUs"]),
    "Standard_NV36ads_A10_v5": (TYPE, 35.7, 415, 111, 1, [1, "GPUs", "GPUs"]),
    "Standard_NC48ads_A100_v4": (TYPE, 47.5, 415, 111, 2, [1, 1, 2]),
    "Standard_ND96isr_H100_v5": (TYPE, 95, 1800, 111, 8, [1, 1, 2]),
}
# GiB of weights, and bytes of cache for a token.
MODELS = [(8.5, 2**17), (32, 2**18), (68, 327_680)]


def node(name, **labels):
    label, cpus, memory, disk, gpus, _ = SHAPES[name]
    offered = {"cpu": str(cpus), "memory": f"{memory}Gi", "ephemeral-storage": f"{disk}Gi"}
    status = {"allocatable": offered | {"nvidia.com/gpu": str(gpus)}}
    return {"metadata": {"labels": {label: name, **labels}}, "spec": {}, "status": status}


def gpus_on(nodes, model, architecture="LlamaForCausalLM", tokens=7168, **settings):
    settings = Settings(platform="kubernetes", **settings)
    request = admit(
        {"model_repo": "a/b", "generation_params": {"max_input_tokens": tokens}}, settings
    )
    facts = {"attention_heads": 64, "kv_heads": 8, "cache_bytes_per_token": model[1]}
    return fit_service(
        *(request, facts | {"architecture": architecture}, "s3://a/b", int(model[0] * GIB)),
        Nodes(nodes, settings),
        submission_id="a-b_1_v1",
        installation="ours",
        attempt=1,
    ).gpus


@pytest.mark.parametrize("name", SHAPES)
def test_a_model_gets_what_it_needs_of_a_node_or_is_told_what_is_short(name):
    Nodes([node(name)], Settings()).require_room(pod()["spec"], "A prepare pod", "")
    for model, expected in zip(MODELS, SHAPES[name][-1], strict=True):
        if isinstance(expected, int):
            assert gpus_on([node(name)], model) == expected
        else:
            with pytest.raises(InputError, match=rf"needs \d+ (GiB of )?{expected}, and no node"):
                gpus_on([node(name)], model)


def test_a_pool_that_scales_from_zero_and_a_model_cache_lift_a_refusal(tmp_path):
    small, large = node("nvidia-h100-80gb"), MODELS[2]
    (patch := tmp_path / "patch").write_text("spec: {predictor: {nodeSelector: {pool: big}}}")
    assert gpus_on([], large) == gpus_on([small], large, service_patch=patch) == 2
    assert gpus_on([small], large, model_cache_claim="cache") == 2
    assert gpus_on([node("p5.48xlarge", **{"karpenter.sh/nodepool": "gpu"})], large) == 2


def test_a_long_context_is_sized_for_what_a_24_gb_card_really_has():
    assert gpus_on([node("g6.48xlarge")], MODELS[0], tokens=100_000, gpu_memory=24) == 2


def test_a_model_that_needs_bfloat16_is_refused_on_a_t4():
    assert gpus_on([node("nvidia-l4")], MODELS[0], "Gemma3ForCausalLM") == 1
    with pytest.raises(InputError, match="needs bfloat16"):
        gpus_on([node("g4dn.xlarge")], MODELS[0], "Gemma3ForCausalLM")


def test_phi_takes_adapters_only_in_a_release_with_code_of_its_own():
    phi = ModelSize(1, 1, architecture="Phi3ForCausalLM")
    assert VllmEngine(Settings()).why_no_adapters(phi) is None
    assert VllmEngine(Settings(vllm_image="vllm-openai:v0.35.0")).why_no_adapters(phi)
