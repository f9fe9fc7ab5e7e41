"""llama.cpp and a declared engine, on a real API server, a real S3 and the stand-in node."""

import json

import pytest

from paddock.errors import PermanentError
from paddock.installation import Installation
from paddock.lifecycle.submit import checking, deploying, templating
from paddock.lifecycle.teardown import retiring
from tests.platforms.test_uploading import bench  # noqa: F401
from tests.support import llamacpp
from tests.support.declared import declaration
from tests.support.models import edit_json, write_json, write_model
from tests.support.servers import wait_for

pytestmark = pytest.mark.slow


@pytest.fixture
def cluster(bench, s3_server, tmp_path, monkeypatch):  # noqa: F811
    bench.own_store = s3_server.new_uri()
    own = declaration(bench.own_store, "{source}@{commit}", "$(HF_ENDPOINT)")
    write_json(tmp_path / "engines.json", {"own": own})
    patch = {"containers": [{"name": "base", "env": [{"name": "PATCHED", "value": "yes"}]}]}
    write_json(tmp_path / "patch.json", {"spec": patch})
    monkeypatch.setenv("PADDOCK_ENGINES_FILE", str(tmp_path / "engines.json"))
    monkeypatch.setenv("PADDOCK_PREPARE_PATCH", str(tmp_path / "patch.json"))
    monkeypatch.setenv("PADDOCK_STRESS_REQUESTS", "2")
    monkeypatch.setenv("PADDOCK_FLUENCY_CHECK", "false")
    bench.installation = Installation()
    return bench


def deploy(cluster, **conf):
    installation, run = cluster.installation, cluster.register(**conf)
    cluster.start(run)
    cluster.finish(run)
    templating.template(installation, run)
    deploying.deploy(installation, run)
    wait_for(lambda: deploying.is_ready(installation, run), "the service", 120)
    checking.stress_check(installation, run)
    cluster.ledger.runs.mark_deployed(run)
    return cluster.ledger.submissions.get(run.submission_id)


def test_llamacpp_quantizes_in_a_pod_and_serves(cluster, hub, smollm, tmp_path, monkeypatch):
    llamacpp.put_on_path(monkeypatch)
    monkeypatch.setattr("paddock.serving.services.ROUTING_SECONDS", 0)
    source = llamacpp.convertible_model(tmp_path / "source", smollm)
    hub.add("acme/gguf", source)
    cluster.installation.settings.llamacpp_image = "llama.cpp:server"
    model = deploy(cluster, model_repo="acme/gguf", engine="llamacpp", quantization_mode="q4_k_m")
    assert (model.status, model.artifact["quantization_mode"]) == ("deployed", "q4_k_m")
    size = cluster.installation.location(model.artifact["uri"]).sizes()["model.gguf"]
    assert size < 0.5 * (source / "model.safetensors").stat().st_size
    uploader, server = (pod.spec["containers"][0] for pod in cluster.node.started)
    assert "nvidia.com/gpu" not in uploader["resources"]["limits"]
    settings = cluster.installation.settings
    assert uploader["image"] == settings.llamacpp_prepare_image
    assert server["image"] == settings.llamacpp_image
    retiring.tear_down(cluster.installation, model.id, "a test")
    assert (cluster.installation.store.children(), cluster.holds_nothing()) == ([], True)


def test_a_declared_engine_prepares_in_its_own_image_and_store(cluster, monkeypatch):
    monkeypatch.setattr("paddock.serving.services.ROUTING_SECONDS", 0)
    model = deploy(cluster, engine="own")
    assert model.artifact["uri"].startswith(cluster.own_store)
    stored = cluster.installation.location(model.artifact["uri"])
    seen = json.loads(stored.read_bytes("seen.json"))
    assert seen["notes"] == [f"acme/tiny@{model.revision}", "$(HF_ENDPOINT)"]
    assert (seen["environment"]["PROFILE"], seen["environment"]["PATCHED"]) == ("s0", "yes")
    fetcher, maker = cluster.node.started[0].spec["initContainers"]
    assert (fetcher["image"], maker["image"]) == ("paddock-prepare:0.3.0", "maker")
    assert maker["resources"]["limits"]["nvidia.com/gpu"] == "1"
    assert sum("prepare] packing acme/tiny" in line for line in cluster.shown) == 1
    retiring.tear_down(cluster.installation, model.id, "a test")
    assert (stored.sizes(), cluster.holds_nothing()) == ({}, True)


def test_a_declared_command_that_fails_in_its_pod_is_quoted(cluster, hub, tmp_path):
    source = write_model(tmp_path / "source")
    edit_json(source / "generation_config.json", maker={"dies_saying": "licence expired"})
    hub.add("acme/unlicensed", source)
    run = cluster.register(model_repo="acme/unlicensed", engine="own")
    cluster.start(run)
    with pytest.raises(PermanentError, match=r"(?s)prepare command ended.*licence expired"):
        cluster.finish(run)
    retiring.roll_back(cluster.installation, run, "a test")
    assert (cluster.ledger.artifacts.all(), cluster.holds_nothing()) == ([], True)
