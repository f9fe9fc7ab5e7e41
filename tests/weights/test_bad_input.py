"""Each fault gets a message with the file and the cause, and no manifest."""

import errno
import json
import os
import shutil

import numpy as np
import pytest

from paddock.errors import InputError, PaddockError, PermanentError
from paddock.settings import Settings
from paddock.store.location import open_location
from paddock.store.manifest import MANIFEST
from paddock.weights.prepare import prepare
from tests.support.models import edit_json, to_bytes, write_model

SHARD = "model-00002-of-00003.safetensors"
INDEX = "model.safetensors.index.json"
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:abc\nsize 1234\n"


def rewrite(name, change):
    return lambda folder: (folder / name).write_bytes(change((folder / name).read_bytes()))


def remove(*names):
    return lambda folder: [(folder / name).unlink() for name in names]


def configure(name="config.json", **changes):
    return lambda folder: edit_json(folder / name, **changes)


def lie(**changes):
    def change(data):
        end = 8 + int.from_bytes(data[:8], "little")
        header = json.loads(data[8:end])
        header[list(header)[-1]].update(changes)
        text = json.dumps(header).encode()
        return len(text).to_bytes(8, "little") + text + data[end:]

    return rewrite(SHARD, change)


def point_at(name):
    return configure(INDEX, weight_map={"lm_head.weight": name})


def tokenizer_in_python(folder):
    (folder / "tokenizer.json").rename(folder / "vocab.json")
    edit_json(folder / "tokenizer_config.json", auto_map={"AutoTokenizer": ["own.Tokenizer", None]})


def only_gguf(folder):
    for path in folder.glob("model*"):
        path.unlink()
    (folder / "model.gguf").write_bytes(b"GGUF")


FAULTS = {
    "truncated": (rewrite(SHARD, lambda data: data[:-10]), f"{SHARD} .* is truncated"),
    "cut in the header": (rewrite(SHARD, lambda data: data[:50]), f"{SHARD} .* is truncated"),
    "empty": (rewrite(SHARD, lambda data: b""), f"{SHARD} .* is truncated"),
    "too long": (rewrite(SHARD, lambda data: data + b"x"), f"{SHARD} .* is longer"),
    "a web page": (rewrite(SHARD, lambda data: b"<html>" * 500), f"{SHARD} .* not a safetensors"),
    "missing": (remove(SHARD), f"{SHARD} .* is missing"),
    "missing, no index": (remove(SHARD, INDEX), f"{SHARD} .* is missing"),
    "wrong shape": (lie(shape=[3, 3]), f"{SHARD} .* damaged header: .* offsets span"),
    "negative shape": (lie(shape=[-1, -2]), f"{SHARD} .* not counts"),
    "wrong dtype": (lie(dtype="F17"), f"{SHARD} .* unknown dtype"),
    "overlap": (lie(shape=[4], data_offsets=[2, 10]), f"{SHARD} .* overlaps"),
    "index goes up": (point_at("../model.safetensors"), f"{INDEX} .* points outside"),
    "index is absolute": (point_at("/tmp/model.safetensors"), f"{INDEX} .* points outside"),
    "index is stale": (point_at(SHARD), f"{SHARD} .* lacks lm_head.weight"),
    "index is empty": (configure(INDEX, weight_map={}), f"{INDEX} .* no weight_map"),
    "pointer": (rewrite(SHARD, lambda data: POINTER), f"{SHARD} .* Git LFS pointer"),
    "tokenizer pointer": (rewrite("tokenizer.json", lambda _: POINTER), "tokenizer.json .* LFS"),
    "bad tokenizer": (
        rewrite("tokenizer.json", lambda data: data[:-9]),
        "tokenizer.json .* damaged",
    ),
    "no tokenizer": (remove("tokenizer.json"), "has no tokenizer"),
    "no config": (remove("config.json"), "has no config.json"),
    "bad config": (rewrite("config.json", lambda data: data[:-5]), "config.json .* not valid JSON"),
    "size as text": (configure(vocab_size="264"), "config.json .* vocab_size as '264'"),
    "size with a point": (configure(hidden_size=64.0), "config.json .* hidden_size as 64.0"),
    "remote code": (
        configure(model_type="own", auto_map={"AutoModelForCausalLM": "own.Model"}),
        "config.json .* needs remote code",
    ),
    "remote tokenizer": (tokenizer_in_python, "tokenizer_config.json .* needs remote code"),
    "unknown type": (configure(model_type="llama99"), "config.json .* unknown architecture"),
    "not a chat model": (
        configure(architectures=["LlamaForSequenceClassification"]),
        "config.json .* not a causal language model",
    ),
    "only gguf": (only_gguf, "has only GGUF files.* model.gguf"),
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("place", ["folder", "hub"])
def test_the_plan_refuses(sharded, hub, plan, fault, place):
    spoil, message = FAULTS[fault]
    spoil(sharded)
    hub.add("org/model", sharded)

    with pytest.raises(InputError, match=message):
        plan(sharded if place == "folder" else "org/model")


def test_an_auto_map_is_harmless_where_transformers_has_the_model(model, run, dest):
    edit_json(model / "config.json", auto_map={"AutoModelForCausalLM": "own.Model"})
    (model / "own.py").write_text("raise SystemExit")

    run(model)

    assert not (dest / "own.py").exists()


@pytest.mark.parametrize("mode", ["fp8", "none"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_configs_that_an_editor_saved_give_the_same_files(
    tmp_path, sharded, run, dest, encoding, mode
):
    config = sharded / "config.json"
    config.write_text(config.read_text().replace("{", '{"note": "café",', 1))
    run(sharded, tmp_path / "clean", mode)
    for path in (config, sharded / INDEX):
        path.write_text(path.read_text(), encoding, newline="\r\n")

    run(sharded, mode=mode)

    for name in ("config.json", INDEX):
        assert (dest / name).read_text() == (tmp_path / "clean" / name).read_text()


@pytest.mark.parametrize("mode", ["fp8", "none"])
@pytest.mark.parametrize("dtype", ["BF16", "F16", "F32"])
@pytest.mark.parametrize(
    ("name", "value"),
    [("1.mlp.up_proj", np.nan), ("1.mlp.up_proj", -np.inf), ("embed_tokens", np.inf)],
)
def test_weights_that_are_not_finite_are_refused(tmp_path, run, dest, mode, dtype, name, value):
    def content(tensor):
        values = np.ones(tensor.shape)
        values.flat[-3] = value if name in tensor.name else 1
        return to_bytes(values, dtype)

    source = write_model(tmp_path / "source", dtype=dtype, content=content)

    with pytest.raises(InputError, match=f"model.safetensors .* NaN or infinite .*{name}"):
        run(source, mode=mode)
    assert list(dest.iterdir()) == []


def test_a_disk_that_is_too_small_is_noticed_first(model, run, dest, monkeypatch):
    usage = shutil.disk_usage(model)._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)

    with pytest.raises(PermanentError, match=r"too full for .*dest: [\d,]+ bytes are needed"):
        run(model)
    assert list(dest.iterdir()) == []


def test_a_disk_that_fills_up_names_the_file_and_keeps_no_part_of_it(model, run, dest, monkeypatch):
    def fsync(descriptor):
        if os.fstat(descriptor).st_size > 100_000:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", fsync)

    with pytest.raises(PermanentError, match=r"model\.safetensors: No space left"):
        run(model)
    assert not (dest / MANIFEST).exists()
    assert max(path.stat().st_size for path in dest.iterdir()) < 100_000


def test_a_file_that_changes_after_the_plan_is_not_stored(model, plan, dest):
    made = plan(model)
    os.utime(model / "model.safetensors", (0, 0))

    with pytest.raises(PaddockError, match=r"model\.safetensors changed while"):
        prepare(made, open_location(str(dest)), settings=Settings())
    assert not (dest / MANIFEST).exists()


def test_a_mode_of_another_format_is_refused_with_the_choices(model, plan):
    with pytest.raises(InputError, match="not a quantization mode") as refusal:
        plan(model, mode="q8_0")
    assert "fp8_block" in refusal.value.hint
