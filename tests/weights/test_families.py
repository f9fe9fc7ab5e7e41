"""Results for real architectures, loaded by transformers."""

import json
import pickle
import re

import pytest

from paddock.errors import InputError
from paddock.store.manifest import MANIFEST
from tests.support.models import save_adapter, save_model, write_model
from tests.weights.loading import distance, load

pytestmark = pytest.mark.slow
FULL_PRECISION = r"lm_head|embed|norm|\.gate\.|vision_tower|projector|bias"


def tensors(folder):
    from safetensors.torch import load_file

    return {k: v for path in folder.glob("*.safetensors") for k, v in load_file(path).items()}


def quantization(folder):
    return json.loads((folder / "config.json").read_text())["quantization_config"]


@pytest.mark.parametrize(
    "family", ["llama", "llama-tied", "mistral", "qwen3-moe", "glm4-moe", "mixtral", "gemma3"]
)
def test_a_streamed_model_loads_and_stays_close_to_its_source(tmp_path, plan, run, dest, family):
    import torch
    from compressed_tensors.utils import match_name

    source = save_model(tmp_path / "source", family)
    assert (plan(source).recipe.quantizer, plan(source).warnings) == ("streaming", ())

    prepared = run(source)

    before, after, ignore = tensors(source), tensors(dest), quantization(dest)["ignore"]
    for name, tensor in before.items():
        module = name.removesuffix(".weight")
        ignored = any(match_name(module, entry) for entry in ignore)
        if re.search(FULL_PRECISION, name):
            assert torch.equal(after[name], tensor), name
            assert ignored or tensor.ndim != 2 or "embed" in name or name == module, name
        else:
            assert (after[name].dtype, ignored) == (torch.float8_e4m3fn, False), name
    listed = {entry for entry in ignore if not entry.startswith("re:")} - {"lm_head"}
    assert all(f"{entry}.weight" in before for entry in listed)
    original = load(source)
    assert 0 < distance(load(dest), original) < 0.1
    assert prepared.model_num_parameters == pytest.approx(original.num_parameters(), abs=4)


@pytest.mark.parametrize(("family", "forced"), [("mixtral", True), ("gpt-neox", False)])
def test_llmcompressor_takes_unknown_layouts_and_whatever_a_setting_forces(
    tmp_path, plan, run, dest, home, monkeypatch, family, forced
):
    source = save_model(tmp_path / "source", family)
    monkeypatch.setenv("PADDOCK_FORCE_LLMCOMPRESSOR", str(forced))
    assert plan(source).recipe.quantizer == "llmcompressor"

    assert run(source).quantization_mode == "fp8"

    assert 0 < distance(load(dest), load(source)) < 0.1
    assert "FP8_DYNAMIC" in (dest / "recipe.yaml").read_text()
    assert "scale_dtype" not in (dest / "config.json").read_text()
    assert (dest / "tokenizer.json").read_bytes() == (source / "tokenizer.json").read_bytes()
    assert [path.name for path in (home / "scratch").iterdir() if path.is_dir()] == []


def test_fp8_block_from_the_hub_leaves_matrices_that_are_not_whole_blocks(tmp_path, hub, run, dest):
    source = write_model(tmp_path / "source", shards=2, hidden_size=256, intermediate_size=192)
    hub.add("org/model", source)

    assert run("org/model", mode="fp8_block").quantization_mode == "fp8_block"

    assert tensors(dest)["model.layers.0.self_attn.q_proj.weight_scale"].shape == (2, 2)
    assert "model.layers.0.mlp.down_proj" in quantization(dest)["ignore"]
    assert "FP8_BLOCK" in (dest / "recipe.yaml").read_text()
    assert 0 < distance(load(dest), load(source)) < 0.1


def saved_on_windows(path):
    path.write_text(path.read_text(), "utf-8-sig", newline="\r\n")


def as_pickle(folder, **extra):
    import torch

    torch.save({**tensors(folder), **extra}, folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    return folder


def test_a_bin_checkpoint_gives_the_same_tensors_as_its_safetensors(tmp_path, model, run, dest):
    streamed = run(model, tmp_path / "streamed")
    saved_on_windows(model / "config.json")

    prepared = run(as_pickle(model))

    assert prepared.model_num_parameters == streamed.model_num_parameters
    expected, actual = tensors(tmp_path / "streamed"), tensors(dest)
    assert actual.keys() == expected.keys()
    assert all(actual[name].float().equal(expected[name].float()) for name in expected)
    assert not list(dest.glob("*.bin"))


@pytest.mark.parametrize("is_archive", [True, False])
def test_a_bins_tensors_are_repaired_or_refused_like_any_others(model, plan, run, dest, is_archive):
    import torch

    sound = tensors(model)
    (model / "model.safetensors").unlink()

    def save(names):
        wrapped = {f"module.{name}": sound[name] for name in names}
        torch.save(wrapped, model / "pytorch_model.bin", _use_new_zipfile_serialization=is_archive)

    save(sound.keys() - {"lm_head.weight"})
    with pytest.raises(InputError, match=r"pytorch_model\.bin in .* lacks lm_head"):
        plan(model)
    save(sound)
    assert plan(model).checkpoint.num_parameters == sum(t.numel() for t in sound.values())
    if is_archive:
        run(model, mode="none")
        assert all(tensors(dest)[name].equal(tensor) for name, tensor in sound.items())


def test_a_pickle_that_holds_more_than_tensors_is_refused(model, run, dest):
    as_pickle(model, note=pickle.PickleError("not a tensor"))

    with pytest.raises(InputError, match=r"pytorch_model\.bin in .* holds more than tensors"):
        run(model)
    assert not (dest / MANIFEST).exists()


def test_nan_in_a_bin_is_reported_under_that_files_name(model, run, dest):
    norm = tensors(model)["model.norm.weight"].clone()
    norm[3] = float("nan")
    as_pickle(model, **{"model.norm.weight": norm})

    with pytest.raises(InputError, match=r"pytorch_model\.bin in .* NaN .* model\.norm\.weight"):
        run(model)
    assert not (dest / MANIFEST).exists()


def test_a_truncated_bin_is_refused_by_the_plan(model, plan):
    path = as_pickle(model) / "pytorch_model.bin"
    path.write_bytes(path.read_bytes()[:-1000])

    with pytest.raises(InputError, match=r"pytorch_model\.bin in .* is truncated"):
        plan(model)


def test_an_adapter_is_merged_into_its_base(tmp_path, model, hub, run, dest):
    hub.add("org/base", model)
    adapted = save_adapter(tmp_path / "adapter", model, "org/base", lora_alpha=16)
    saved_on_windows(tmp_path / "adapter" / "adapter_config.json")
    hub.add("org/adapter", tmp_path / "adapter")

    assert run("org/adapter").quantization_mode == "fp8"

    assert distance(load(dest), adapted) < 0.1 < distance(load(model), adapted) / 3
    assert not list(dest.glob("adapter*"))
    assert json.loads((dest / MANIFEST).read_text())["base_model"] == "org/base"


def test_llmcompressors_process_has_no_secrets_and_ends_when_stopped(model, run, dest, monkeypatch):
    import psutil

    secrets = ("HF_TOKEN", "AWS_SECRET_ACCESS_KEY", "PGPASSWORD", "DATABASE_URL", "OPENAI_KEY")
    seen = {}

    def children():
        running = psutil.Process().children()
        return [child for child in running if "whole_model_child" in " ".join(child.cmdline())]

    def stop(done, total):
        for child in children():
            seen.update(child.environ())
            raise TimeoutError

    for name in secrets:
        monkeypatch.setenv(name, "hush")
    monkeypatch.setenv("PADDOCK_FORCE_LLMCOMPRESSOR", "true")
    with pytest.raises(TimeoutError):
        run(model, progress=stop)
    assert ("PATH" in seen, "hush" in seen.values()) == (True, False)
    assert children() == []
    assert list(dest.iterdir()) == []


def test_a_model_without_linear_layers_says_none(tmp_path, run, dest):
    source = save_model(tmp_path / "source", "gpt2")

    assert run(source, mode="fp8").quantization_mode == "none"
    assert (dest / "config.json").read_bytes() == (source / "config.json").read_bytes()
