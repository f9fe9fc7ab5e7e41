"""What a CPU cannot run of vLLM is checked against its source. tests/cluster runs the rest."""

import ast
import re
import subprocess
import sys
import zipfile
from importlib.util import find_spec
from pathlib import Path

import pytest

from paddock.engines.logs import telling_lines
from paddock.engines.sizing import ModelSize
from paddock.engines.spec import Workload
from paddock.engines.vllm import MAX_STOP_STRINGS, VERSION, VllmEngine
from paddock.engines.vllm_limits import DROPPED, METHODS, NEVER_HAD, is_later
from paddock.errors import PermanentError
from paddock.installation import Installation
from paddock.lifecycle.submit.admission import admit
from paddock.lifecycle.submit.templating import describe_service
from paddock.prompts.formatter import Stops
from paddock.responders.clients.protocol import Sampling, Target, completion_body
from paddock.responders.clients.wire import read_completion
from paddock.settings import load_settings
from paddock.submission.request import GenerationParams
from tests.support import stub_engine
from tests.support.models import write_model
from tests.support.needs import missing
from tests.support.servers import wait_for
from tests.support.vllm import CPU_VERSION


@pytest.fixture(scope="module")
def source(request):
    """Reads a file of the wheel, which is downloaded once into pytest's cache."""
    folder = request.config.cache.mkdir(f"vllm-{VERSION}")
    if not any(folder.glob("*.whl")):
        command = [sys.executable, "-m", "pip", "download", "--no-deps", "--only-binary=:all:"]
        command += ["--platform=manylinux_2_28_x86_64", f"--dest={folder}", f"vllm=={VERSION}"]
        if subprocess.run(command, capture_output=True).returncode:
            missing(f"pip could not download vllm {VERSION}")
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        yield lambda name: wheel.read(f"vllm/{name}").decode()


def fields(text, name):
    """A class's annotated fields, and their types as text."""
    found = next(n for n in ast.walk(ast.parse(text)) if getattr(n, "name", None) == name)
    annotated = (node for node in found.body if isinstance(node, ast.AnnAssign))
    return {node.target.id: ast.unparse(node.annotation) for node in annotated}


@pytest.fixture
def spec(monkeypatch):
    monkeypatch.setenv("PADDOCK_VLLM_STREAMING", "true")
    size = ModelSize(1, 1, quant_method="fbgemm_fp8")
    workload = Workload("m", 1088, 8, 2, "s3://bucket/key/", size, adapter_rank=8)
    return VllmEngine(load_settings()).serving_spec(workload)


def test_the_default_image_is_the_release_that_the_tests_run(spec):
    assert spec.image == f"vllm/vllm-openai:v{VERSION}" == f"vllm/vllm-openai:v{CPU_VERSION}"


@pytest.mark.slow
def test_every_flag_and_variable_exists(source, spec):
    frontend = source("entrypoints/launchers/cli_args.py")
    known = set(re.findall(r'add_argument\(\s*"(--[\w-]+)"', source("engine/arg_utils.py")))
    known |= {"--" + name.replace("_", "-") for name in fields(frontend, "FrontendArgs")}
    model, *flags = spec.arguments
    assert (model, '"model_tag"' in frontend) == ("{model}", True)
    assert {flag.partition("=")[0] for flag in flags if flag.startswith("-")} - known == set()
    declared = re.findall(r'^    "(VLLM_\w+)": ', source("envs.py"), re.MULTILINE)
    assert {name for name in spec.environment if name.startswith("VLLM_")} <= set(declared)


@pytest.mark.slow
def test_the_values_of_flags_and_the_health_route_exist(source, spec):
    values = dict(flag.split("=") for flag in spec.arguments if "=" in flag)
    loaders = source("model_executor/model_loader/__init__.py")
    assert f'"{values["--load-format"]}": RunaiModelStreamerLoader' in loaders
    assert re.search(f'== "{values["--generation-config"]}"', source("config/model.py"))
    assert "RUNAI_STREAMER_MEMORY_LIMIT" in spec.environment
    assert "RUNAI_STREAMER_MEMORY_LIMIT" in source(
        "model_executor/model_loader/runai_streamer_loader.py"
    )
    assert f'@router.get("{spec.health_path}"' in source(
        "entrypoints/serve/instrumentator/health.py"
    )


@pytest.mark.slow
def test_every_request_field_exists_with_a_fitting_type(source):
    known = fields(source("entrypoints/openai/completion/protocol.py"), "CompletionRequest")
    sampling = Sampling(GenerationParams(), Stops(["\n"], [2]), n=8, logprobs=True, seed=1)
    body = completion_body(Target("http://m", "m"), [1, 2], sampling)
    body |= {"stream": True, "stream_options": {"include_usage": True}}
    assert body.keys() - known.keys() == set()
    for name, value in body.items():
        if not isinstance(value, list | dict):
            assert re.search(type(value).__name__.replace("int", "int|float"), known[name]), name
    assert known["prompt"].startswith("list[Annotated[int")
    assert "include_usage" in fields(
        source("entrypoints/generate/base/protocol.py"), "StreamOptions"
    )


def assigned(text, name):
    nodes = (node for node in ast.parse(text).body if isinstance(node, ast.Assign))
    value = next(node.value for node in nodes if ast.unparse(node.targets[0]) == name)
    return ast.literal_eval(getattr(value, "slice", value))


@pytest.mark.slow
def test_the_allowed_methods_are_those_that_it_reads_from_a_checkpoint(source, spec):
    text = source("model_executor/layers/quantization/__init__.py")
    loaders = set(re.findall(r'^        "([\w-]+)": \w+,', text, re.MULTILINE)) - {
        "online",
        "fp_quant",
    }
    assert '== "auto-round"' in source("model_executor/layers/quantization/inc/inc.py")
    assert loaders | {"auto-round"} == METHODS - {"w4afp8", "inkling2", "modelopt_int8"}
    assert "fbgemm_fp8" in assigned(text, "DEPRECATED_QUANTIZATION_METHODS")
    assert "--allow-deprecated-quantization" in spec.arguments


@pytest.mark.slow
def test_the_refused_architectures_have_no_code_in_it_and_cannot_run_on_transformers(source):
    registry = source("model_executor/models/registry.py")
    dropped = assigned(registry, "_PREVIOUSLY_SUPPORTED_MODELS")
    gone = {name: last for name, last in DROPPED.items() if is_later(f":v{VERSION}", last)}
    assert {name: tuple(map(int, dropped[name].split(".")[:2])) for name in gone} == gone
    assert [name for name in NEVER_HAD if f'"{name}"' in registry] == []
    assert "does not dispatch through the" in source("model_executor/models/transformers/base.py")
    wanted = {*DROPPED, *NEVER_HAD} - {"MPTForCausalLM"}
    for path in Path(find_spec("transformers").origin).parent.glob("models/*/modeling_*.py"):
        code = path.read_text()
        if found := wanted & set(re.findall(r"^class (\w+)", code, re.MULTILINE)):
            wanted -= found
            has_others = re.search(r"class \w+(Mixer|Mamba|Recurrent|Lightning|CrossAtt)", code)
            assert has_others or "ALL_ATTENTION_FUNCTIONS" not in code, found
    assert not wanted


def test_the_cause_of_a_failed_start_is_not_crowded_out_by_the_traceback_that_points_at_it():
    frames = ["Traceback (most recent call last):", *['  File "a.py"', "    call()"] * 30]
    cause, last = "ValueError: no kernel", "RuntimeError: It failed. See root cause above."
    for prefix in ("", "(APIServer pid=1) "):
        lines = [*frames, cause, *(prefix + line for line in frames), last]
        assert telling_lines(lines) == [cause, last]
    assert telling_lines([*frames, cause]) == [*frames[-19:], cause]


def test_a_reply_that_a_shutdown_cut_short_is_no_reply():
    with pytest.raises(ValueError, match="aborted"):
        read_completion({"choices": [{"text": "Once upon a", "finish_reason": "abort"}]})


def test_the_server_takes_more_stop_strings_than_a_request_can_have(spec):
    assert int(spec.environment["VLLM_MAX_STOP_STRINGS"]) == MAX_STOP_STRINGS >= 32 + 1 + 32


def local_service(folder):
    settings = load_settings()
    request = admit({"model_repo": "a/b", "engine": "vllm"}, settings)
    identity = {"installation": "ours", "attempt": 1, "gpus": 1, "artifact_uri": str(folder)}
    return describe_service(request, "a-b_1_v1", settings=settings, **identity)


def test_on_the_local_platform_a_missing_vllm_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(PermanentError, match="`vllm` is not installed") as fault:
        Installation().platform.render(local_service(tmp_path))
    assert f"vllm=={VERSION}" in fault.value.hint


@pytest.mark.slow
def test_on_the_local_platform_the_vllm_on_path_is_started_on_loopback(tmp_path, monkeypatch):
    program = tmp_path / "vllm"
    program.write_text(
        f'#!/bin/sh\necho "$VLLM_MAX_STOP_STRINGS $*" > {tmp_path}/started\n'
        f'exec {sys.executable} {stub_engine.__file__} "${{5#--port=}}"\n'
    )
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    # Streaming is for S3, so a folder is still read in place.
    monkeypatch.setenv("PADDOCK_VLLM_STREAMING", "true")
    folder = write_model(tmp_path / "model")
    platform, service = Installation().platform, local_service(folder)
    try:
        platform.apply(service)
        wait_for(lambda: platform.observe(service).state == "ready", "the server")
    finally:
        platform.delete(service.name, "ours", 1)
    started = (tmp_path / "started").read_text()
    assert started.startswith(f"128 serve {folder} --served-model-name=a-b_1_v1 --host=127.0.0.1")
    assert "runai" not in started
