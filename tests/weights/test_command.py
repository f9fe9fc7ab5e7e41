import json
import os
import pty
import subprocess
import sys

import pytest

from tests.support.command import paddock, paddock_json
from tests.support.models import edit_json, rewrite_tensors, write_adapter, write_model

pytestmark = pytest.mark.slow


def test_a_pasted_url_is_prepared_and_reported(tmp_path, hub, model, dest):
    commit = hub.add("org/model", model)
    url, result = f"https://huggingface.co/org/model/tree/{commit}", tmp_path / "result"

    printed = paddock_json("prepare", url, dest, "--installation=ours", f"--result-file={result}")

    assert printed == json.loads(result.read_text())
    assert printed.keys() >= {"bytes_read", "bytes_written", "seconds", "model_num_parameters"}
    expected = {"uri": str(dest), "quantization_mode": "fp8", "cache_hit": False}
    assert printed.items() >= {**expected, "model_architecture": "LlamaForCausalLM"}.items()
    assert json.loads((dest / "paddock-manifest.json").read_text())["installation"] == "ours"


def test_a_long_error_fits_a_termination_message(tmp_path, model, dest):
    edit_json(model / "config.json", model_type="é" * 5000)

    paddock("prepare", model, dest, "--result-file", tmp_path / "result", status=2)

    assert (tmp_path / "result").stat().st_size < 4096
    error = json.loads((tmp_path / "result").read_text())["error"]
    assert (error["message"][:11], error["permanent"]) == ("config.json", True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["/no/such/folder", "{dest}"], "does not exist"),
        (["{model}", "{model}/config.json"], "Name a folder"),
        (["{model}", "{model}"], "is not empty"),
        (["{model}", "gs://bucket/x"], "cannot store to gs://"),
        (["~no-such-user/model", "{dest}"], "Cannot read ~no-such-user"),
        (["{model}", "~no-such-user/model"], "unknown user"),
        (["{model}", "{dest}", "--revision", "v2"], "has no revisions"),
        (["{model}", "s3://"], "no valid bucket name"),
        (["{model}", "{dest}", "--engine", "nope"], "nope"),
    ],
)
def test_bad_arguments_exit_with_2(model, dest, arguments, message):
    filled = [argument.format(model=model, dest=dest) for argument in arguments]

    assert message in paddock("prepare", *filled, status=2).stderr


@pytest.mark.parametrize("mode", ["fp8", "none"])
def test_streaming_imports_no_heavy_library(hub, model, dest, mode):
    hub.add("org/model", model)
    env = {"PYTHONPROFILEIMPORTTIME": "1", "CUDA_VISIBLE_DEVICES": ""}

    log = paddock("prepare", "org/model", dest, "--quantization-mode", mode, env=env).stderr

    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "paddock.store.stream" in imported
    assert not imported & {"torch", "transformers", "boto3", "botocore"}


def test_a_terminal_gets_a_bar(model, dest):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "paddock", "prepare", model, dest]
    env = {**os.environ, "TERM": "xterm", "COLUMNS": "200"}

    subprocess.run(command, stderr=theirs, env=env, check=True)

    assert "━" in os.read(ours, 1 << 16).decode(errors="replace")
    os.close(ours)
    os.close(theirs)


def test_a_plans_arguments_make_the_same_artifact_after_its_repos_have_moved_on(
    tmp_path, hub, model, plan, dest
):
    write_adapter(tmp_path / "run/checkpoint-5", "/scratch/gone")
    hub.add("org/run", tmp_path / "run")
    hub.add("org/base", model)
    made = plan("org/run", subfolder="checkpoint-5", base_model="org/base")
    for name in ("org/run", "org/base"):
        hub.add(name, write_model(tmp_path / "newer", seed=1))

    assert paddock_json("prepare", *made.prepare_arguments(str(dest)))["key"] == made.key


def test_a_url_names_the_subfolder_and_warnings_are_reported(tmp_path, hub, dest):
    inner = write_model(tmp_path / "run/checkpoint-5")
    rewrite_tensors(inner, lambda t: [t._replace(name=f"_orig_mod.{t.name}")])
    hub.add("org/run", tmp_path / "run")

    done = paddock("prepare", "hf.co/org/run/tree/main/checkpoint-5", dest, "--json")

    (warning,) = json.loads(done.stdout)["warnings"]
    assert "_orig_mod" in warning
    assert warning in done.stderr
