"""The streaming quantizer against llmcompressor itself."""

import json
import sys

import numpy as np
import pytest

from paddock.errors import PermanentError
from paddock.weights.quantize import fp8
from tests.support.models import to_bytes, write_model

pytestmark = pytest.mark.slow
DTYPES = ["BF16", "F16", "F32"]


def raw_tensors(folder):
    import torch
    from safetensors.torch import load_file

    return {
        name: (tensor.dtype, tensor.shape, tensor.view(torch.uint8).numpy().tobytes())
        for path in folder.glob("*.safetensors")
        for name, tensor in load_file(path).items()
    }


def awkward(tensor):
    """Rows that are zero, negative zero, of one sign, tiny, huge, or spread over many octaves."""
    if "proj" not in tensor.name:
        return None
    generator = np.random.default_rng(list(tensor.name.encode()))
    values = generator.standard_normal(tensor.shape)
    values[8:] *= 2.0 ** generator.integers(-26, 4, values[8:].shape)
    values[0], values[1], values[2], values[3] = 0.0, -0.0, abs(values[2]), -abs(values[3])
    values[4] *= 1e-7 if tensor.dtype == "F16" else 1e-39
    values[5] *= 1e-4 if tensor.dtype == "F16" else 1e-36
    values[6] *= 1e4 if tensor.dtype == "F16" else 1e37
    values[7, ::2] = -0.0
    return to_bytes(values, tensor.dtype)


@pytest.mark.parametrize("dtype", DTYPES)
def test_tensors_are_bit_identical_to_llmcompressors(tmp_path, run, dest, dtype, small_blocks):
    from llmcompressor import model_free_ptq, oneshot
    from llmcompressor.modifiers.quantization import QuantizationModifier
    from transformers import AutoModelForCausalLM

    source = write_model(tmp_path / "source", dtype=dtype, shards=2, content=awkward)
    loaded = AutoModelForCausalLM.from_pretrained(source)
    recipe = QuantizationModifier(targets="Linear", scheme="FP8_DYNAMIC", ignore=["lm_head"])
    oneshot(model=loaded, recipe=recipe)
    loaded.save_pretrained(tmp_path / "oneshot")
    model_free_ptq(source, tmp_path / "free", "FP8_DYNAMIC", ignore=["lm_head", "re:.*embed.*"])

    run(source)

    ours = raw_tensors(dest)
    assert sum(name.endswith("weight_scale") for name in ours) == 14
    theirs, free = raw_tensors(tmp_path / "oneshot"), raw_tensors(tmp_path / "free")
    assert ours.keys() == theirs.keys() == free.keys()
    assert [name for name in ours if ours[name] != theirs[name]] == []
    # The library's two ways disagree on one thing: `model_free_ptq` keeps the sign of -0.0.
    for name, (kind, _, data) in ours.items():
        differences = {pair for pair in zip(data, free[name][2], strict=True) if pair[0] != pair[1]}
        assert differences <= ({(0, 0x80)} if kind.itemsize == 1 else set()), name


def library_result(dtype, rows):
    import torch
    from compressed_tensors.quantization import preset_name_to_scheme, quantize
    from compressed_tensors.quantization.utils import calculate_qparams

    kind = {"BF16": torch.bfloat16, "F16": torch.float16, "F32": torch.float32}[dtype]
    weight = torch.from_numpy(rows.view(np.uint8)).view(kind)
    args = preset_name_to_scheme("FP8_DYNAMIC", ["Linear"]).weights
    scale, zero = calculate_qparams(weight.amin(1, True), weight.amax(1, True), args)
    codes = quantize(weight, scale, zero, args, dtype=torch.float8_e4m3fn)
    return scale.view(torch.uint8).numpy().tobytes(), codes.view(torch.uint8).numpy()


def every_value_under(dtype, largest):
    """For each given magnitude, a row of all the 16-bit values that do not exceed it."""
    everything = np.arange(1 << 16, dtype=np.uint16)
    rows = np.where(everything & 0x7FFF <= largest[:, None], everything, 0).astype(np.uint16)
    if dtype != "F32":
        return rows
    # Around a tie of the last rounding, the lowest bits of a float32 decide.
    low = np.random.default_rng(0).choice(np.array([0, 0, 1, 0xFFFF], np.uint32), rows.shape)
    return rows.astype(np.uint32) << 16 | low * (rows & 0x7FFF < largest[:, None])


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_value_rounds_as_in_the_library_under_scales_of_all_sizes(dtype):
    limit = 0x7C00 if dtype == "F16" else 0x7F80
    exactly_448 = 0x5F00 if dtype == "F16" else 0x43E0
    largest = np.array([*range(0, 1500, 37), *range(1500, limit, 131), exactly_448, limit - 1])
    rows = every_value_under(dtype, largest)
    codes = np.empty(rows.shape, np.uint8)

    scales = fp8.row_scales(dtype, fp8.largest_magnitudes(rows))
    fp8.quantize(dtype, rows, scales, codes)

    expected_scales, expected_codes = library_result(dtype, rows)
    assert scales.tobytes() == expected_scales
    assert np.array_equal(codes, expected_codes)


def test_without_numba_the_error_names_the_extra(model, run, monkeypatch):
    monkeypatch.delitem(sys.modules, "paddock.weights.quantize.fp8_kernel", raising=False)
    monkeypatch.setitem(sys.modules, "numba", None)

    with pytest.raises(PermanentError, match="needs Numba") as refusal:
        run(model)
    assert "`prepare` extra" in refusal.value.hint


def test_matrices_of_odd_sizes_still_load(tmp_path, run, dest):
    sizes = {"num_attention_heads": 3, "num_key_value_heads": 1}
    run(write_model(tmp_path / "odd", dtype="F32", hidden_size=15, intermediate_size=7, **sizes))

    assert raw_tensors(dest)["model.layers.1.mlp.up_proj.weight_scale"][1] == (7, 1)


def test_the_recipe_and_the_config_mean_fp8_dynamic_to_the_library(model, run, dest):
    from compressed_tensors.quantization import QuantizationConfig, preset_name_to_scheme
    from llmcompressor.recipe import Recipe

    run(model)

    [modifier] = Recipe.create_instance(str(dest / "recipe.yaml")).modifiers
    assert (modifier.scheme, modifier.ignore) == ("FP8_DYNAMIC", ["lm_head"])
    written = json.loads((dest / "config.json").read_text())["quantization_config"]
    ours = QuantizationConfig.model_validate(written).config_groups["group_0"]
    preset = preset_name_to_scheme("FP8_DYNAMIC", ["Linear"])
    assert (ours.weights, ours.input_activations) == (preset.weights, preset.input_activations)
