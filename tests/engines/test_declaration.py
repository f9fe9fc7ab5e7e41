import json

import pytest

from paddock.engines.declaration import read_declarations
from paddock.engines.registry import available_engines, get_engine
from paddock.engines.spec import Workload
from paddock.errors import InputError
from paddock.lifecycle.submit.admission import admit
from paddock.prompts.formatter import Stops
from paddock.responders.clients.protocol import Sampling, Target, completion_body
from paddock.settings import Settings
from paddock.submission.request import GenerationParams
from tests.support.needs import ROOT

SERVE = {"command": ["serve", "{port}"]}
PREPARE = {"image": "maker:1", "command": ["make", "{destination}"]}
YAML = """\
fast:
  serve:
    command: [serve, --port, {port}, --tp, 01, --cache, no, '{"a": {"b": 1}}', "{name}/{gpus}"]
    environment: {THREADS: 4}
    health_path: /ready
    omit_fields: [min_p, stream_options]
"""


@pytest.fixture
def declare(tmp_path):
    def write(engines, **settings):
        path = tmp_path / "engines.yaml"
        path.write_bytes(engines if isinstance(engines, bytes) else json.dumps(engines).encode())
        return Settings(engines_file=path, **settings)

    return write


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_command_keeps_its_spelling_and_gets_its_placeholders(declare, encoding):
    settings = declare(YAML.replace("\n", "\r\n").encode(encoding))
    spec = get_engine("fast", settings).serving_spec(Workload("m_v1", 128, 4, 2))
    assert spec.command + spec.fill(model="/m", host="h", port=81) == [
        *("serve", "--port", "81", "--tp", "01", "--cache", "no", '{"a": {"b": 1}}', "m_v1/2")
    ]
    assert (spec.environment, spec.health_path) == ({"THREADS": "4"}, "/ready")


def test_fields_that_a_server_refuses_are_left_out(declare):
    spec = get_engine("fast", declare(YAML.encode())).serving_spec(Workload("m", 128, 4, 1))
    sampling = Sampling(GenerationParams(top_k=0), Stops([], []))
    body = completion_body(Target.serving("http://m", "m", spec), [1], sampling, stream=True)
    assert not body.keys() & {"min_p", "stream_options"}
    assert (body["stream"], body["top_k"]) == (True, -1)


@pytest.mark.parametrize(
    ("engines", "message"),
    [
        (b"", "is empty"),
        (b"a: [", "not valid JSON or YAML"),
        (b"a: {}\na: {}", "`a` appears twice"),
        ({"vllm": {"serve": SERVE}}, "`vllm` is built in"),
        ({"My Engine": {"serve": SERVE}}, "lower-case"),
        ({"serve": SERVE}, "under a name of its own"),
        ({"a": None}, "must be an object"),
        ({"a": {}}, "serve: field required"),
        ({"a": {"serve": SERVE, "stor": "/a"}}, "did you mean `store`"),
        ({"a": {"serve": SERVE, "store": "here"}}, "full path"),
        ({"a": {"serve": {"command": "serve {port}"}}}, "must be a list"),
        ({"a": {"serve": {"command": []}}}, "serve.command"),
        ({"a": {"serve": {"command": ["{model}", "{port}"]}}}, "start with a program"),
        ({"a": {"serve": {"command": ["serve"]}}}, "must use {port}"),
        ({"a": {"serve": {"command": ["serve", "{prot}"]}}}, "did you mean `port`"),
        ({"a": {"serve": {**SERVE, "health_path": "health"}}}, "such as /health"),
        ({"a": {"serve": {**SERVE, "omit_fields": ["prompt"]}}}, "omit_fields"),
        ({"a": {"serve": {**SERVE, "environment": {"P": "{port}"}}}}, "only `command` may"),
        ({"a": {"serve": {**SERVE, "environment": {"A_TOKEN": "hunter2"}}}}, "like a secret"),
        ({"a": {"serve": SERVE, "prepare": {"command": ["make"]}}}, "must use {destination}"),
    ],
)
def test_a_broken_file_is_named_with_its_fault(declare, engines, message):
    with pytest.raises(InputError, match=message) as raised:
        get_engine("a", declare(engines))
    assert "engines.yaml" in raised.value.message
    assert "PADDOCK_ENGINES_FILE" in raised.value.hint
    assert "hunter2" not in raised.value.message


def test_a_broken_file_leaves_the_built_in_engines_and_the_dags_form(declare):
    from paddock.airflow.params import submission_params

    settings = declare(b"a: [", engine="a")
    assert admit({"model_repo": "a/b", "engine": "llamacpp"}, settings).engine == "llamacpp"
    assert submission_params(settings)["engine"].resolve() == "a"
    assert available_engines(settings) == ["transformers", "vllm", "llamacpp", "a"]


def test_a_misspelt_engine_is_told_the_declared_name(declare):
    with pytest.raises(InputError, match="did you mean `sglang`"):
        get_engine("sglan", declare({"sglang": {"serve": SERVE}}))


def test_a_mode_is_taken_only_if_the_prepare_command_hears_of_it(declare):
    told = {"command": ["make", "{destination}", "{quantization_mode}"]}
    settings = declare(
        {"a": {"serve": SERVE, "prepare": PREPARE}, "b": {"serve": SERVE, "prepare": told}}
    )
    request = {"model_repo": "a/b", "quantization_mode": "fp8"}
    assert admit({**request, "engine": "b"}, settings).quantization_mode == "fp8"
    with pytest.raises(InputError, match="the engine a takes auto"):
        admit({**request, "engine": "a"}, settings)


def test_only_a_changed_prepare_step_changes_the_format(declare):
    def weight_format(serve=SERVE, **changes):
        settings = declare({"a": {"serve": serve, "prepare": PREPARE | changes}})
        return get_engine("a", settings).weight_format

    assert weight_format() == weight_format(serve={**SERVE, "image": "other"})
    changes = [{}, {"image": "maker:2"}, {"environment": {"A": "1"}}]
    changes.append({"command": [*PREPARE["command"], "-x"]})
    assert len({weight_format(**change) for change in changes}) == 4


def test_the_examples_in_the_docs_are_valid(declare):
    blocks = (ROOT / "docs" / "engines.md").read_text().split("```yaml\n")[1:]
    text = "".join(block.split("```")[0] for block in blocks)
    assert set(read_declarations(declare(text.encode()).engines_file)) == {"sglang", "mkml"}
