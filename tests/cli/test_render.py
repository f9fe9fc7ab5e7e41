import json

import pytest
import yaml

from tests.support.command import paddock, paddock_json
from tests.support.models import write_model
from tests.support.servers import free_port

pytestmark = pytest.mark.slow


@pytest.fixture
def file(tmp_path):
    (tmp_path / "request.yaml").write_text("model_repo: acme/tiny\n")
    return tmp_path / "request.yaml"


def server(manifest):
    return manifest["spec"]["template"]["spec"]["containers"][0]


def test_without_a_network_it_says_what_it_assumes(file, home):
    env = {"HF_ENDPOINT": f"http://127.0.0.1:{free_port()}"}
    result = paddock("render", file, "--version", 7, env=env)
    manifest = yaml.safe_load(result.stdout)
    assert manifest["kind"] == "Deployment"
    assert manifest["metadata"]["name"].endswith("-v7")
    assert server(manifest)["command"] == ["vllm", "serve"]
    assert "one GPU is assumed" in result.stderr
    assert "BUCKET stands for the store" in result.stderr
    assert not home.exists()


def test_with_the_weights_in_sight_it_sizes_the_service(file, hub, tmp_path):
    hub.add("acme/tiny", write_model(tmp_path / "model"))
    file.write_text(
        "model_repo: acme/tiny\ngeneration_params: {max_input_tokens: 1024, max_output_tokens: 64}"
    )
    env = {"PADDOCK_STORE": "s3://bucket/prefix", "PADDOCK_GPU_MEMORY": "0.0003"}
    result = paddock("render", file, "--json", env=env)
    container = server(json.loads(result.stdout))
    assert "--tensor-parallel-size=2" in container["args"]
    fetcher, _ = json.loads(result.stdout)["spec"]["template"]["spec"]["initContainers"]
    assert fetcher["args"][1].startswith("s3://bucket/prefix/artifacts/")
    assert result.stderr == ""


def test_the_operators_patch_is_applied_and_a_missing_one_is_named(file, tmp_path):
    env = {"HF_HUB_OFFLINE": "1", "PADDOCK_SERVICE_PATCH": str(tmp_path / "patch.yaml")}
    assert "patch.yaml" in paddock("render", file, env=env, status=2).stderr
    (tmp_path / "patch.yaml").write_text("spec: {predictor: {priorityClassName: high}}")
    assert (
        paddock_json("render", file, env=env)["spec"]["template"]["spec"]["priorityClassName"]
        == "high"
    )
