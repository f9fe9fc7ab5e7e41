import hashlib
import json
import logging
import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from paddock.errors import InputError, PaddockError, PermanentError
from paddock.settings import Settings
from paddock.store import integrity, progress
from paddock.store.fetch import fetch, find_artifact
from paddock.store.journal import JOURNAL
from paddock.store.location import open_location
from paddock.store.manifest import MANIFEST, read_manifest
from paddock.store.scratch import scratch_folder
from paddock.weights.checkpoint.weights import read_weights
from paddock.weights.key import artifact_keys
from paddock.weights.plan import needs_loading
from paddock.weights.source.repo import FolderRepo
from tests.support.models import edit_json, write_json, write_model

LAST_SHARD = "model-00003-of-00003.safetensors"


def files(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def tensors(folder):
    return read_weights(FolderRepo(folder)).tensors


class CancelledError(Exception):
    pass


def stop_once_stored(path):
    def callback(done, total):
        if path.exists():
            raise CancelledError

    return callback


@pytest.mark.parametrize("mode", ["fp8", "none"])
def test_the_manifest_has_each_files_size_and_checksum(hub, sharded, run, dest, mode, small_blocks):
    commit = hub.add("org/model", sharded)

    prepared = run("org/model", mode=mode, installation="ours")

    manifest, stored = read_manifest(open_location(str(dest))), files(dest)
    del stored[MANIFEST]
    assert {name: (file.size, file.sha256) for name, file in manifest.files.items()} == {
        name: (len(data), hashlib.sha256(data).hexdigest()) for name, data in stored.items()
    }
    assert (manifest.source, manifest.commit, manifest.installation) == (
        "org/model",
        commit,
        "ours",
    )
    assert manifest.bytes == prepared.bytes_written == sum(map(len, stored.values()))


def test_the_index_lists_every_scale_beside_its_weights(sharded, run, dest):
    run(sharded)

    index = json.loads((dest / "model.safetensors.index.json").read_text())
    shards = read_weights(FolderRepo(dest)).shards
    assert index["weight_map"] == {t.name: s.file.name for s in shards for t in s.tensors}
    assert index["metadata"]["total_size"] == sum(t.size for t in tensors(dest).values())


def test_companions_are_copied_exactly_and_leftovers_are_not(model, run, dest):
    wanted = ["additional_chat_templates/tools.jinja", "tokenizer.model", "LICENSE"]
    unwanted = [
        *("consolidated.safetensors", "original/consolidated.00.pth", "original/tokenizer.model"),
        *("onnx/model.onnx", "model.gguf", "pytorch_model.bin", "optimizer.pt", "params.json"),
        *("training_args.bin", "trainer_state.json", "checkpoint-5/model.safetensors"),
    ]
    expected = set(files(model)) | {*wanted, "recipe.yaml", MANIFEST}
    for name in wanted + unwanted:
        (model / name).parent.mkdir(exist_ok=True)
        (model / name).write_bytes(b"\xef\xbb\xbf odd\r\n bytes \xff")

    run(model)

    assert set(files(dest)) == expected
    for name in expected - {"config.json", "model.safetensors", "recipe.yaml", MANIFEST}:
        assert (dest / name).read_bytes() == (model / name).read_bytes()


@pytest.mark.parametrize("same", [True, False])
def test_a_saved_tied_head_is_dropped_unless_it_differs(tmp_path, run, dest, same):
    source = write_model(tmp_path / "source", content=(lambda t: b"\1" * t.size) if same else None)
    edit_json(source / "config.json", tie_word_embeddings=True)

    run(source)

    assert ("lm_head.weight" in tensors(dest)) is not same
    assert json.loads((dest / "config.json").read_text())["tie_word_embeddings"] is same


@pytest.mark.parametrize("method", ["awq", "gptq", "auto-round", "fp8", "compressed-tensors"])
@pytest.mark.parametrize("where", ["config.json", "quantization_config.json"])
def test_a_quantized_checkpoint_passes_through_untouched(sharded, plan, run, dest, method, where):
    if where == "config.json":
        edit_json(sharded / where, quantization_config={"quant_method": method})
    else:
        write_json(sharded / where, {"quant_method": method})

    made = plan(sharded)
    assert made.recipe.quantizer is None
    assert not needs_loading(made.checkpoint)
    assert run(sharded).quantization_mode == "none"

    assert {name: data for name, data in files(dest).items() if name != MANIFEST} == files(sharded)
    with pytest.raises(InputError, match=rf"already quantized \({method}\)"):
        plan(sharded, mode="fp8")


def test_a_model_with_nothing_to_quantize_says_none(model, run, dest):
    # None of its matrices is made of whole blocks.
    write_model(model, intermediate_size=96)

    assert run(model, mode="fp8_block").quantization_mode == "none"
    assert "quantization_config" not in (dest / "config.json").read_text()


def test_a_cache_hit_moves_no_weights(hub, sharded, run):
    hub.add("org/model", sharded)
    first = run("org/model")
    hub.downloads.clear()

    again = run("org/model")

    assert (again.cache_hit, again.bytes_read, again.bytes_written) == (True, 0, 0)
    assert (first.cache_hit, again.bytes) == (False, first.bytes)
    assert hub.bytes_sent("org/model") < 3000


def test_a_file_lost_from_an_artifact_is_made_again_alone(sharded, run, dest):
    run(sharded)
    whole = files(dest)
    (dest / LAST_SHARD).write_bytes(b"cut")

    repaired = run(sharded)

    assert (repaired.cache_hit, repaired.bytes_written) == (False, len(whole[LAST_SHARD]))
    assert files(dest) == whole


def change_in_place(path):
    """Change the last byte, and keep the size and the modification time."""
    time.sleep(0.02)
    before, data = path.stat(), path.read_bytes()
    path.write_bytes(data[:-1] + bytes([data[-1] ^ 1]))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("is_large", [False, True])
def test_a_file_damaged_at_its_own_size_is_made_again(sharded, run, dest, monkeypatch, is_large):
    if is_large:
        monkeypatch.setattr(integrity, "_ALWAYS_HASHED_BYTES", 0)
    run(sharded)
    before = files(dest)
    change_in_place(dest / LAST_SHARD)

    again = run(sharded)

    assert (again.cache_hit, again.bytes_written) == (False, len(before[LAST_SHARD]))
    assert files(dest) == before


def test_a_source_that_changed_under_the_same_size_and_time_gets_a_new_key(model, plan):
    key = plan(model).key
    change_in_place(model / "model.safetensors")
    assert plan(model).key != key


def test_an_artifact_with_an_earlier_key_is_a_hit_until_its_source_changes(model, plan, run, dest):
    run(model)
    made = plan(model)
    edit_json(dest / MANIFEST, key=artifact_keys(made.checkpoint, made.recipe).earlier)
    assert run(model).cache_hit

    change_in_place(model / "model.safetensors")
    with pytest.raises(InputError, match="another artifact"):
        run(model)


def test_two_at_once_do_the_work_once(sharded, run, small_blocks):
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(run, [sharded, sharded]))

    assert sorted(result.cache_hit for result in results) == [False, True]


def test_a_stopped_prepare_has_no_manifest_and_resumes_at_the_first_unfinished_file(
    tmp_path, sharded, run, dest, small_blocks
):
    first_shard = dest / "model-00001-of-00003.safetensors"
    with pytest.raises(CancelledError):
        run(sharded, progress=stop_once_stored(first_shard))
    assert not (dest / MANIFEST).exists()
    (dest / ".left-by-a-kill.paddock-partial").write_bytes(b"half a shard")
    kept = first_shard.stat().st_ino, first_shard.stat().st_mtime_ns

    resumed, fresh = run(sharded), run(sharded, tmp_path / "fresh")

    assert resumed.bytes_read <= fresh.bytes_read - (sharded / first_shard.name).stat().st_size
    assert (first_shard.stat().st_ino, first_shard.stat().st_mtime_ns) == kept
    assert files(dest) == files(tmp_path / "fresh")


def test_unfinished_work_on_another_source_gives_way(tmp_path, sharded, model, run, dest):
    with pytest.raises(CancelledError):
        run(sharded, progress=stop_once_stored(dest / LAST_SHARD))
    with pytest.raises(InputError, match="another installation"):
        run(model, installation="theirs")

    run(model)

    run(model, tmp_path / "fresh")
    assert files(dest) == files(tmp_path / "fresh")


@pytest.mark.parametrize("occupant", ["notes.txt", "config.json", "deep/down.txt", "artifact"])
def test_a_destination_with_other_files_is_left_as_it_is(model, sharded, run, dest, occupant):
    if occupant == "artifact":
        run(sharded)
    else:
        (dest / occupant).parent.mkdir(parents=True)
        (dest / occupant).write_text("mine")
    before = files(dest)

    with pytest.raises(InputError, match="is not empty"):
        run(model)
    assert files(dest) == before


def test_a_half_deleted_artifact_in_the_store_is_made_again(tmp_path, model, plan, run):
    place = tmp_path / "artifacts" / plan(model).key
    run(model, place)
    (place / MANIFEST).unlink()

    assert not run(model, place).cache_hit
    assert not (place / JOURNAL).exists()


def test_progress_climbs_to_its_total_and_is_logged(
    sharded, run, small_blocks, monkeypatch, caplog
):
    monkeypatch.setattr(progress, "LOG_EVERY_SECONDS", 1e-9)
    monkeypatch.setattr(logging.getLogger("paddock"), "propagate", True)
    seen = []

    with caplog.at_level(logging.INFO, "paddock"):
        prepared = run(sharded, progress=lambda done, total: seen.append((done, total)))

    assert seen == sorted(seen)
    assert len(set(seen)) > 20
    assert seen[-1] == (prepared.bytes_read, prepared.bytes_read)
    assert "MB (100%)" in caplog.text


def test_a_manifest_from_a_newer_release_is_refused(model, run, dest):
    run(model)
    edit_json(dest / MANIFEST, format_version=99, files="in another shape")

    with pytest.raises(PermanentError, match="newer Paddock"):
        run(model)


def test_a_manifest_cannot_name_a_file_outside_its_artifact(tmp_path, model, run, dest):
    run(model)
    edit_json(dest / MANIFEST, files={"../model/config.json": {"size": 1, "sha256": "0"}})

    with pytest.raises(PermanentError, match="is damaged"):
        fetch(find_artifact(open_location(str(dest))), tmp_path / "copy")


def test_a_download_notices_a_changed_byte(tmp_path, model, run, dest):
    run(model)
    data = (dest / "model.safetensors").read_bytes()
    (dest / "model.safetensors").write_bytes(data[:-1] + bytes([data[-1] ^ 1]))

    with pytest.raises(PaddockError, match=r"model\.safetensors .* does not match its checksum"):
        fetch(find_artifact(open_location(str(dest))), tmp_path / "copy")
    assert not (tmp_path / "copy" / MANIFEST).exists()


def test_a_folder_store_lists_and_deletes_one_artifact(tmp_path, model, run):
    store = open_location(str(tmp_path / "store"))
    assert (store.children(), store.read_bytes("absent")) == ([], None)
    for name in ("m-v1", "m-v10"):
        run(model, store.child(name))

    for _ in range(2):
        store.child("m-v1").delete_all()

    assert store.children() == ["m-v10"]
    with pytest.raises(InputError):
        store.child("..")


def test_scratch_space_of_a_killed_run_is_removed_and_a_live_ones_is_not(home):
    dead = home / "scratch" / "paddock-scratch-dead"
    dead.mkdir(parents=True)
    (dead / ".owner").touch()

    with scratch_folder(Settings()) as first, scratch_folder(Settings()):
        assert (first.exists(), dead.exists()) == (True, False)
