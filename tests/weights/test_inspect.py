import json

import pytest
import typer
from typer.testing import CliRunner

from paddock.cli.inspect import inspect
from paddock.errors import InputError
from tests.support.models import edit_json, rewrite_tensors


def invoke(*arguments):
    app = typer.Typer()
    app.command()(inspect)
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def test_it_says_what_a_prepare_makes_and_reads_only_headers(hub, sharded, run):
    hub.add("org/model", sharded)

    report = json.loads(invoke("org/model", "--engine=vllm", "--json"))

    assert hub.bytes_sent("org/model") < 3000
    made = run("org/model").model_dump(mode="json")
    for name in ("model_architecture", "model_num_parameters", "quantization_mode", "warnings"):
        assert report[name] == made[name]
    assert (report["bytes"], report["gpus"]) == (pytest.approx(made["bytes"], rel=0.05), 1)
    assert "LlamaForCausalLM" in invoke(sharded)


def test_4_bit_weights_get_fewer_gpus(model, monkeypatch):
    edit_json(model / "config.json", max_position_embeddings=1088)
    monkeypatch.setenv("PADDOCK_GPU_MEMORY", "0.00047")

    def report(mode):
        return json.loads(invoke(model, "--engine=vllm", f"--quantization-mode={mode}", "--json"))

    whole, packed = report("none"), report("w4a16")

    assert (whole["gpus"], packed["gpus"], packed["quantization_mode"]) == (2, 1, "w4a16")
    # 73,728 weights go from 16 bits to 4, with a scale of 16 bits for every 64.
    assert whole["bytes"] - packed["bytes"] == 73_728 * (12 - 16 / 64) / 8


def test_it_refuses_what_a_prepare_would(model):
    rewrite_tensors(model, lambda tensor: [tensor] * ("lm_head" not in tensor.name))

    with pytest.raises(InputError, match="lacks lm_head"):
        invoke(model)


def test_a_model_that_fits_no_gpus_here_gets_a_warning(model, monkeypatch):
    monkeypatch.setenv("PADDOCK_GPU_MEMORY", "0.00001")

    report = json.loads(invoke(model, "--engine=vllm", "--json"))

    assert report["gpus"] is None
    assert "PADDOCK_GPU_MEMORY" in report["warnings"][0]
