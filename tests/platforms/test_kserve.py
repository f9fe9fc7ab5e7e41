"""The KServe platform against a real API server, with only the rights of rbac.yaml."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from paddock.errors import ConflictError, PaddockError, PermanentError
from paddock.lifecycle.installation import Installation
from paddock.platforms.kubernetes.cluster import ChangedError, Cluster
from paddock.platforms.service import Listed
from tests.support.cluster import PODS, SERVICES
from tests.support.kserve import predictor_pod
from tests.support.node import stand_in_node
from tests.support.servers import free_port, wait_for

pytestmark = pytest.mark.slow
NAME = "acme-tiny-1-v1"
READY = {"conditions": [{"type": "Ready", "status": "True"}], "address": {"url": "http://m.svc"}}


@pytest.fixture
def platform(api):
    return Installation().platform


def patched(monkeypatch, tmp_path, patch):
    (tmp_path / "patch.json").write_text(json.dumps(patch))
    monkeypatch.setenv("PADDOCK_SERVICE_PATCH", str(tmp_path / "patch.json"))
    return Installation().platform


@pytest.mark.parametrize("engine", ["vllm", "transformers"])
@pytest.mark.parametrize("streams", ["true", "false"])
def test_the_service_and_its_pod_pass_strict_validation(
    api, platform, make_service, monkeypatch, engine, streams
):
    monkeypatch.setenv("PADDOCK_VLLM_STREAMING", streams)
    service = make_service(request={"engine": engine}, gpus=2)
    platform.apply(service)
    first = api.services()[NAME]
    assert first["spec"]["predictor"] == platform.render(service)["spec"]["predictor"]
    assert first["metadata"]["managedFields"][0]["operation"] == "Apply"
    api.call("POST", PODS, predictor_pod(api, first), dryRun="All", fieldValidation="Strict")
    platform.apply(service)
    assert api.services()[NAME] == first


def test_a_misspelt_field_in_a_patch_fails_for_good(api, make_service, monkeypatch, tmp_path):
    platform = patched(monkeypatch, tmp_path, {"spec": {"predictor": {"nodeSelecter": {"a": "b"}}}})
    with pytest.raises(PermanentError, match="nodeSelecter"):
        platform.apply(make_service())
    assert api.services() == {}


def test_a_redeploy_does_not_inherit_the_readiness_from_before(api, platform, make_service):
    first, second = make_service(), make_service(attempt=2)
    assert platform.observe(first).state == "absent"
    platform.apply(first)
    assert platform.observe(first).state == "starting"
    api.patch(f"{SERVICES}/{NAME}/status", {"status": READY})
    seen = platform.observe(first)
    assert (seen.state, seen.endpoint) == ("ready", "http://m.svc")
    platform.apply(second)
    assert (platform.observe(first).state, platform.observe(second).state) == ("absent", "starting")


def test_a_service_that_has_failed_is_made_anew(api, platform, make_service):
    platform.apply(service := make_service())
    refusal = {"type": "PredictorReady", "status": "False", "reason": "FailedCreate"}
    failed = api.patch(f"{SERVICES}/{NAME}/status", {"status": {"conditions": [refusal]}})
    assert platform.observe(service).state == "failed"
    platform.apply(service)
    assert platform.observe(service).state == "starting"
    assert api.services()[NAME]["metadata"]["uid"] != failed["metadata"]["uid"]


def test_a_late_step_of_an_old_attempt_leaves_the_new_service(api, platform, make_service):
    platform.apply(make_service(attempt=2))
    platform.apply(make_service(attempt=1))
    platform.delete(NAME, "ours", 1)
    assert platform.list() == [Listed(NAME, "ours", 2)]
    platform.delete(NAME, "ours", 3)
    platform.delete(NAME, "ours", 3)
    assert api.services() == {}


def test_a_stale_look_neither_overwrites_nor_deletes(api, platform, make_service, monkeypatch):
    platform.apply(make_service())
    stale = api.services()[NAME]
    platform.apply(make_service(attempt=2))
    answers = iter([None, stale, stale, None])
    monkeypatch.setattr(Cluster, "get", lambda *_: next(answers))
    for _ in range(2):
        with pytest.raises(ChangedError):
            platform.apply(make_service())
    platform.delete(NAME, "ours", 1)
    assert platform.list() == [Listed(NAME, "ours", 2)]


@pytest.mark.parametrize("labels", [{"paddock/installation": "theirs"}, None])
def test_someone_elses_service_is_left_alone(api, platform, make_service, labels):
    platform.apply(make_service())
    before = api.patch(f"{SERVICES}/{NAME}", {"metadata": {"labels": labels}})
    with pytest.raises(ConflictError, match="did not make it"):
        platform.apply(make_service())
    platform.delete(NAME, "ours", 9)
    assert platform.observe(make_service()).state == "absent"
    assert api.services() == {NAME: before}
    assert platform.list() == ([Listed(NAME, "theirs", 1)] if labels else [])


def test_deleting_waits_for_the_finalizer_and_then_for_the_pod(
    api, platform, make_service, monkeypatch
):
    platform.apply(make_service())
    service = api.patch(f"{SERVICES}/{NAME}", {"metadata": {"finalizers": ["test/hold"]}})
    api.call("POST", PODS, predictor_pod(api, service))
    with monkeypatch.context() as short:
        short.setattr("paddock.platforms.kubernetes.platform.DELETE_SECONDS", 0.2)
        with pytest.raises(PaddockError, match="held by test/hold"):
            platform.delete(NAME, "ours", 1)
    api.patch(f"{SERVICES}/{NAME}", {"metadata": {"finalizers": None}})
    with ThreadPoolExecutor() as pool:
        deleting = pool.submit(platform.delete, NAME, "ours", 1)
        with pytest.raises(TimeoutError):
            deleting.result(0.5)
        api.call("DELETE", PODS)
        deleting.result(60)


def test_listing_reads_every_page_or_raises(api, platform, make_service, monkeypatch):
    monkeypatch.setattr("paddock.platforms.kubernetes.cluster._PAGE", 2)
    for version in range(5):
        platform.apply(make_service(f"m_1_v{version}"))
    assert [each.name for each in platform.list()] == [f"m-1-v{n}" for n in range(5)]
    send = Cluster.send

    def lose_the_token(self, *arguments, **query):
        return send(self, *arguments, **query | {"continue": query["continue"] and "lost"})

    monkeypatch.setattr(Cluster, "send", lose_the_token)
    with pytest.raises(PaddockError):
        platform.list()


def test_the_role_reaches_no_other_namespace_and_no_secret(api, make_service, monkeypatch):
    with pytest.raises(PaddockError, match="403"):
        Installation().cluster.call("GET", "/api/v1/namespaces/paddock/secrets")
    monkeypatch.setenv("PADDOCK_NAMESPACE", "default")
    with pytest.raises(PaddockError, match="403") as refusal:
        Installation().platform.apply(make_service())
    assert "rbac.yaml" in refusal.value.hint


def test_an_api_server_that_is_down_is_a_fault_that_may_pass(api, make_service):
    def client():
        from kubernetes.client import ApiClient, Configuration

        return ApiClient(Configuration(f"https://127.0.0.1:{free_port()}"))

    with pytest.raises(PaddockError, match="does not answer") as fault:
        Installation(kubernetes_client=client).platform.observe(make_service())
    assert not isinstance(fault.value, PermanentError)


def failure(platform, service):
    platform.apply(service)
    return wait_for(lambda: (seen := platform.observe(service)).state == "failed" and seen, "it")


@pytest.mark.parametrize("mode", ["Standard", "Knative"])
def test_a_crash_loop_is_reported_with_its_last_lines(
    api, make_service, monkeypatch, tmp_path, mode
):
    monkeypatch.setenv("PADDOCK_VLLM_STREAMING", "true")
    patch = {"metadata": {"annotations": {"serving.kserve.io/deploymentMode": mode}}}
    platform = patched(monkeypatch, tmp_path, patch)
    with stand_in_node(api, lambda _: [sys.executable, "-c", "exit('CUDA out of memory')"]):
        seen = failure(platform, make_service())
        assert "CrashLoopBackOff, with exit code 1" in seen.detail
        assert seen.last_lines == ["CUDA out of memory"]
        platform.delete(NAME, "ours", 1)
        assert (api.services(), api.pods()) == ({}, {})


def test_a_failed_download_is_reported_as_one(api, platform, make_service, s3_server):
    api.put_secret("paddock-models", s3_server.env | {"S3_ENDPOINT": s3_server.url})
    with stand_in_node(api):
        seen = failure(platform, make_service(artifact_uri="s3://ready/nothing/"))
    assert "the download of its weights" in seen.detail
    assert "No model found" in seen.last_lines[-1]


def test_an_image_that_cannot_be_pulled_is_named(api, platform, make_service):
    with stand_in_node(api) as node:
        node.unpullable.add(NAME)
        assert "vllm-openai:v0.35.0 cannot be pulled" in failure(platform, make_service()).detail


def test_tasks_use_airflows_connection_if_there_is_one(api, platform, make_service, tmp_path):
    platform.apply(make_service())
    connection = {"conn_type": "kubernetes", "extra": {"kube_config_path": api.env["KUBECONFIG"]}}
    env = {
        "AIRFLOW_HOME": str(tmp_path),
        "AIRFLOW_CONN_KUBERNETES_DEFAULT": json.dumps(connection),
        "KUBECONFIG": str(tmp_path / "none"),
    }
    code = "from paddock.airflow.hooks import *; print(open_installation().platform.list())"
    assert (
        NAME in subprocess.check_output([sys.executable, "-c", code], env=os.environ | env).decode()
    )
