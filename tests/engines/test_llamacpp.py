"""Preparing for llama.cpp. `test_contract.py` has the server's answers."""

import json

import pytest

from paddock.engines.registry import get_engine
from paddock.engines.sizing import GIB, ModelSize
from paddock.errors import InputError, PermanentError
from paddock.settings import Settings
from paddock.store.location import open_location
from paddock.weights.convert.llamacpp import find_converter
from paddock.weights.plan import make_plan
from paddock.weights.prepare import prepare
from tests.support import llamacpp
from tests.support.models import edit_json, save_adapter, write_model

# Stands in for the converter, and writes down what the real one would have been able to load.
SPY = """
import json, os, pathlib, sys
model = pathlib.Path(sys.argv[1])
seen = {path.name: path.read_text(errors="replace") for path in model.iterdir()}
pathlib.Path(sys.argv[2].partition("=")[2]).write_text(json.dumps([seen, dict(os.environ)]))
"""


def convert(source, dest, mode="auto", **settings):
    settings = Settings(**settings)
    plan = make_plan(source, mode=mode, weight_format="gguf", settings=settings)
    return prepare(plan, open_location(str(dest)), settings=settings)


@pytest.fixture
def model(tmp_path):
    return write_model(tmp_path / "model")


@pytest.fixture
def converter(tmp_path):
    (tmp_path / "llama").mkdir()
    (path := tmp_path / "llama" / "convert_hf_to_gguf.py").write_text(SPY)
    return path


def test_each_mode_has_a_key_of_its_own(model):
    def key(mode, weight_format="gguf"):
        return make_plan(model, mode=mode, weight_format=weight_format, settings=Settings()).key

    assert key("auto") == key("q8_0")
    assert len({key("q8_0"), key("q4_k_m"), key("none"), key("none", "safetensors")}) == 4


def test_a_quantized_checkpoint_is_refused(model, tmp_path):
    edit_json(model / "config.json", quantization_config={"quant_method": "awq"})
    with pytest.raises(InputError, match=r"already quantized \(awq\).*llama.cpp"):
        convert(model, tmp_path / "out")


def test_the_converter_is_given_no_code_and_no_secret(model, converter, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "not for the converter")
    (model / "evil.py").write_text("raise SystemExit")
    (model / "pytorch_model.bin").write_text("a pickle")
    (model / "LICENSE").write_text("Be kind.")
    edit_json(model / "config.json", auto_map={"AutoConfig": "other/repo--evil.Config"})
    edit_json(model / "tokenizer_config.json", auto_map={"AutoTokenizer": ["evil.Words", None]})
    convert(model, out := tmp_path / "out", llamacpp_converter=converter)
    files, environment = json.loads((out / "model.gguf").read_text())
    assert {name.rpartition(".")[2] for name in files} <= {
        "json",
        "jinja",
        "safetensors",
        "LICENSE",
    }
    assert not any("evil" in text for text in files.values())
    assert ("HF_TOKEN" in environment, environment["HF_HUB_OFFLINE"]) == (False, "1")
    assert (out / "LICENSE").exists()
    assert not list(out.glob("*.safetensors"))


def test_the_converter_is_found_by_the_setting_beside_the_programs_or_on_path(
    converter, tmp_path, monkeypatch
):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert find_converter(Settings(llamacpp_converter=converter.parent)) == converter
    (built := converter.parent / "build" / "bin").mkdir(parents=True)
    (built / "llama-quantize").touch(0o755)
    (tmp_path / "llama-quantize").symlink_to(built / "llama-quantize")
    assert find_converter(Settings()) == converter
    monkeypatch.setenv("PATH", str(converter.parent))
    assert find_converter(Settings()) == converter


def test_a_missing_program_says_how_to_install_it(pipeline, converter, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    model, out = pipeline.model(), tmp_path / "out"
    with pytest.raises(PermanentError, match=r"convert_hf_to_gguf\.py is not installed") as raised:
        convert(model, out)
    assert "llama-cpp-python" in raised.value.hint
    with pytest.raises(PermanentError, match="`llama-quantize` is not installed") as raised:
        convert(model, out, "q4_k_m", llamacpp_converter=converter)
    assert "install" in raised.value.hint
    monkeypatch.setenv("PATH", str(converter.parent))
    with pytest.raises(PermanentError, match="`llama-server` is not installed") as raised:
        pipeline.deploy(engine="llamacpp")
    assert "conda-forge" in raised.value.hint
    assert pipeline.artifacts() == []


def test_every_slots_cache_counts_toward_the_gpus():
    engine = get_engine("llamacpp", Settings())
    sizes = (ModelSize(8 * GIB, 0, 7, 7, cache_bytes=5 * GIB, best_of=n) for n in (1, 8))
    assert [engine.count_gpus(size, None) for size in sizes] == [1, 2]


@pytest.mark.slow
def test_a_tokenizer_that_llamacpp_does_not_know_is_explained(model, tmp_path, monkeypatch):
    llamacpp.put_on_path(monkeypatch)
    with pytest.raises(InputError, match="does not know the architecture or the tokenizer"):
        convert(model, tmp_path / "out")
    assert not list((tmp_path / "out").iterdir())


@pytest.mark.slow
def test_an_adapter_is_merged_into_the_gguf_file(smollm, tmp_path, monkeypatch):
    llamacpp.put_on_path(monkeypatch)
    base = llamacpp.convertible_model(tmp_path / "base", smollm)
    merged = save_adapter(tmp_path / "lora", base, str(base), target_modules=["v_proj"])
    layer = merged.base_model.model.model.layers[0].self_attn.v_proj
    before = layer.base_layer.weight.detach().float().numpy()
    change = layer.get_delta_weight("default").detach().float().numpy()
    assert convert(tmp_path / "lora", tmp_path / "out").quantization_mode == "q8_0"

    monkeypatch.syspath_prepend(find_converter(Settings()).with_name("gguf-py"))
    import gguf

    tensors = gguf.GGUFReader(tmp_path / "out" / "model.gguf").tensors
    tensor = next(each for each in tensors if each.name == "blk.0.attn_v.weight")
    assert tensor.tensor_type.name == "Q8_0"
    stored = gguf.dequantize(tensor.data, tensor.tensor_type)
    assert abs(stored - before - change).mean() < 0.1 * abs(change).mean()
