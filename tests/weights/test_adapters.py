"""An adapter gives the logits that peft gives, or is refused."""

import json
import shutil

import numpy as np
import pytest

from paddock.errors import InputError
from paddock.weights.checkpoint.header import Tensor
from paddock.weights.checkpoint.weights import read_weights
from paddock.weights.source.repo import FolderRepo
from tests.support.models import (
    VOCAB_SIZE,
    edit_json,
    rewrite_tensors,
    save_adapter,
    save_model,
    to_bytes,
    write_adapter,
    write_model,
)
from tests.weights.loading import distance, load

FILE = "adapter_model.safetensors"


@pytest.fixture
def adapter(tmp_path, hub, model):
    hub.add("org/base", model)
    return write_adapter(tmp_path / "adapter", "org/base")


def change(edit):
    return lambda folder: rewrite_tensors(folder, edit, FILE)


def configure(**changes):
    return lambda folder: edit_json(folder / "adapter_config.json", **changes)


TABLE = Tensor("base_model.model.lm_head.weight", "F32", (VOCAB_SIZE + 8, 64))
REFUSALS = {
    "empty": (change(lambda t: []), "holds no tensors.* changes nothing"),
    "untrained": (lambda f: write_adapter(f, "org/base", spread=0), "changes nothing"),
    "alpha of 0": (configure(lora_alpha=0), "changes nothing"),
    "ZeRO-3": (change(lambda t: [t._replace(shape=(0,))]), "an empty .* ZeRO-3"),
    "half": (change(lambda t: [t] * ("lora_A" in t.name)), "lacks lora_B of model.layers.0"),
    "deeper base": (
        change(lambda t: [t._replace(name=t.name.replace("layers.1", "layers.7"))]),
        "adapts model.layers.7.* org/base lacks",
    ),
    "wider base": (
        change(lambda t: [t._replace(shape=(4, 96)) if "lora_A" in t.name else t]),
        r"as \[64, 96\], and org/base has it as \[64, 64\]",
    ),
    "aLoRA": (configure(alora_invocation_tokens=[5]), "aLoRA"),
    "half resized": (change(lambda t: [t, TABLE]), "from 264 to 272.* not saved embed_tokens"),
}


@pytest.mark.parametrize("fault", REFUSALS)
def test_the_plan_refuses(adapter, plan, fault):
    spoil, message = REFUSALS[fault]
    spoil(adapter)

    with pytest.raises(InputError, match=f"{FILE} in .*adapter .*{message}"):
        plan(adapter)


def test_base_model_stands_in_for_a_four_bit_copy(tmp_path, hub, adapter, plan):
    key = plan(adapter).key
    copy = write_model(tmp_path / "copy", quantization_config={"quant_method": "bitsandbytes"})
    hub.add("org/base-4bit", copy)
    configure(base_model_name_or_path="org/base-4bit")(adapter)

    with pytest.raises(InputError, match=r"already quantized \(bitsandbytes\).*`base_model`"):
        plan(adapter)

    made = plan(adapter, base_model="org/base")
    assert made.base_model == "org/base"
    assert made.key != key
    assert f"--base-model=org/base@{hub.repos['org/base'].head}" in made.source_options


def test_base_model_is_refused_where_there_is_no_adapter(model, plan):
    with pytest.raises(InputError, match="has no adapter"):
        plan(model, base_model="org/base")


def beside(tmp_path, base_name, *, share, spread=0.2):
    """Whole weights that hold `share` of the adapter that lies beside them."""
    folder = write_adapter(tmp_path / "both", base_name, spread=spread)
    lora = read_weights(FolderRepo(write_model(tmp_path / "model")))
    from safetensors.numpy import load_file

    factors = load_file(folder / FILE)

    def content(tensor):
        data = lora.read(lora.tensors[tensor.name], 0, tensor.size)
        if (down := factors.get(f"base_model.model.{tensor.module}.lora_A.weight")) is None:
            return data
        up = factors[f"base_model.model.{tensor.module}.lora_B.weight"]
        values = (np.frombuffer(data, np.uint16).astype(np.uint32) << 16).view(np.float32)
        return to_bytes(values + share * 2 * (up @ down).ravel(), "BF16")

    return write_model(folder, content=content)


@pytest.mark.parametrize(("base", "spread"), [("/scratch/gone", 0.2), ("org/base", 0.02)])
@pytest.mark.parametrize("share", [0, 1])
def test_an_adapter_beside_weights_is_applied_once(tmp_path, adapter, plan, base, spread, share):
    made = plan(beside(tmp_path, base, share=share, spread=spread))

    assert (made.checkpoint.adapter is None) == bool(share)
    assert ("not applied again" if share else "merged into them") in made.warnings[0]


@pytest.mark.parametrize(("share", "spread"), [(0.5, 0.2), (1, 0.003)])
def test_where_that_cannot_be_told_base_model_chooses(tmp_path, hub, plan, share, spread):
    hub.add("org/both", beside(tmp_path, "/scratch/gone", share=share, spread=spread))

    with pytest.raises(InputError, match=r"cannot be told.*`base_model`"):
        plan("org/both")

    assert plan("org/both", base_model="none").checkpoint.adapter is None
    assert plan("org/both", base_model="org/both").base_model == "org/both"


def test_a_copy_of_merged_weights_is_no_proof_that_they_are_the_base(tmp_path, hub, plan):
    hub.add("org/copy", both := beside(tmp_path, "org/copy", share=1))

    assert plan(both).checkpoint.adapter is None


def test_a_useless_adapter_beside_weights_says_how_to_leave_it_out(tmp_path, plan):
    with pytest.raises(InputError, match="changes nothing") as refusal:
        plan(beside(tmp_path, "/scratch/gone", share=0, spread=0))
    assert "`base_model` to `none`" in refusal.value.hint


TABLES = ["embed_tokens", "lm_head"]
OPTIONS = {
    "tied head": {"target_modules": ["q_proj", "lm_head"]},
    "tied embeddings": {"target_modules": ["embed_tokens"]},
    "kept tied": {"target_modules": ["embed_tokens"], "ensure_weight_tying": True},
    "added tokens": {"modules_to_save": TABLES, "vocab_size": VOCAB_SIZE + 8, "tables": True},
    "trainable tokens": {"trainable_token_indices": [4, 5]},
    "DoRA": {"use_dora": True, "use_rslora": True, "rank_pattern": {"v_proj": 2}},
    "repeated layers": {"layer_replication": [[0, 2], [1, 2]]},
}


@pytest.fixture
def in_process(monkeypatch):
    """The child's work without its start, which takes far longer."""
    from paddock.weights.convert import whole_model, whole_model_child

    def ask(module, task, folder, tick, show=None):
        with monkeypatch.context() as patch:
            patch.chdir(folder)
            return whole_model_child.run(json.loads(json.dumps(task)))

    monkeypatch.setattr(whole_model, "ask_child", ask)


@pytest.mark.slow
@pytest.mark.parametrize("option", OPTIONS)
def test_a_merge_gives_the_logits_of_peft(tmp_path, run, dest, in_process, option):
    base = save_model(tmp_path / "base", "llama-tied", dtype="float32")
    adapted = save_adapter(tmp_path / "adapter", base, str(base), **OPTIONS[option])

    run(tmp_path / "adapter", mode="none")

    assert distance(load(dest), adapted) < 1e-4


@pytest.mark.slow
def test_wrapped_names_are_repaired_in_an_adapter_and_in_its_base(
    tmp_path, model, run, dest, in_process
):
    adapted = save_adapter(tmp_path / "adapter", write_model(tmp_path / "same"), str(model))
    rewrite_tensors(model, lambda t: [t._replace(name=f"_orig_mod.{t.name}")])
    change(lambda t: [t._replace(name="module." + t.name.replace(".weight", ".default.weight"))])(
        tmp_path / "adapter"
    )
    before = (tmp_path / "adapter" / FILE).read_bytes()

    run(tmp_path / "adapter", mode="none")

    assert distance(load(dest), adapted) < 0.02
    assert (tmp_path / "adapter" / FILE).read_bytes() == before


@pytest.mark.slow
def test_an_adapter_beside_its_base_gives_the_logits_of_peft(
    tmp_path, model, run, dest, in_process
):
    adapted = save_adapter(tmp_path / "adapter", model, "/scratch/gone")
    shutil.copytree(tmp_path / "adapter", model, dirs_exist_ok=True)

    run(model, mode="none")

    assert distance(load(dest), adapted) < 0.02


@pytest.mark.slow
def test_an_adapter_too_faint_to_move_a_weight_is_refused(tmp_path, model, run, in_process):
    with pytest.raises(InputError, match="changes nothing"):
        run(write_adapter(tmp_path / "adapter", str(model), spread=1e-9))
