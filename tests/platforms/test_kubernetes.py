"""Both modes against a real API server, with only the rights of rbac.yaml."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from paddock.errors import ConflictError, PaddockError, PermanentError
from paddock.installation import Installation
from paddock.platforms.kubernetes.cluster import ChangedError, Cluster
from paddock.platforms.service import Listed
from tests.support.cluster import CORE, DEPLOYMENTS, PODS, SERVICES
from tests.support.kserve import predictor_pod
from tests.support.node import stand_in_node
from tests.support.servers import free_port, wait_for

pytestmark = pytest.mark.slow
NAME = "acme-tiny-1-v1"
READY = {"conditions": [{"type": "Ready", "status": "True"}], "address": {"url": "http://m.svc"}}


@pytest.fixture
def platform(api):
    return Installation().platform


@pytest.fixture(params=[SERVICES, DEPLOYMENTS], ids=["kserve", "deployment"])
def path(api, request, monkeypatch):
    """Where services are, in each mode in turn. It has to come before `platform`."""
    monkeypatch.setenv("PADDOCK_SERVING", "kserve" if request.param == SERVICES else "deployment")
    return request.param


def listing(api, path):
    return api.call("GET", path)["items"]


def become_ready(api, path):
    status = READY if path == SERVICES else {"replicas": 1, "readyReplicas": 1}
    api.patch(f"{path}/{NAME}/status", {"status": status})


def patched(monkeypatch, tmp_path, patch):
    (tmp_path / "patch.json").write_text(json.dumps(patch))
    monkeypatch.setenv("PADDOCK_SERVICE_PATCH", str(tmp_path / "patch.json"))
    return Installation().platform


@pytest.mark.parametrize(
    "setting",
    ["PADDOCK_VLLM_STREAMING=true", "PADDOCK_MODEL_CACHE_CLAIM=cache", "PADDOCK_REPLICAS=2"],
)
def test_the_service_and_its_pod_pass_strict_validation_and_the_baseline_level(
    api, path, make_service, monkeypatch, setting
):
    monkeypatch.setenv(*setting.split("="))
    platform, service = Installation().platform, make_service(gpus=2)
    platform.apply(service)
    (first,) = listing(api, path)
    spec = (first["spec"].get("template") or predictor_pod(first))["spec"]
    pod = {"metadata": {"name": "pod"}, "spec": spec}
    api.call("POST", PODS, pod, dryRun="All", fieldValidation="Strict")
    platform.apply(service)
    assert listing(api, path) == [first]


def test_a_misspelt_field_in_a_patch_fails_for_good(api, path, make_service, monkeypatch, tmp_path):
    platform = patched(monkeypatch, tmp_path, {"spec": {"predictor": {"nodeSelecter": {"a": "b"}}}})
    with pytest.raises(PermanentError, match="nodeSelecter"):
        platform.apply(make_service())
    assert listing(api, path) == []


def test_a_redeploy_does_not_inherit_the_readiness_from_before(api, path, platform, make_service):
    first, second = make_service(), make_service(attempt=2)
    assert platform.observe(first).state == "absent"
    platform.apply(first)
    assert platform.observe(first).state == "starting"
    become_ready(api, path)
    seen = platform.observe(first)
    endpoint = "http://m.svc" if path == SERVICES else f"http://{NAME}.paddock.svc"
    assert (seen.state, seen.endpoint) == ("ready", endpoint)
    platform.apply(second)
    assert (platform.observe(first).state, platform.observe(second).state) == ("absent", "starting")


def test_a_service_is_ready_with_one_replica_and_says_what_ails_the_other(
    api, path, make_service, monkeypatch
):
    monkeypatch.setenv("PADDOCK_REPLICAS", "2")
    platform, service = Installation().platform, make_service()
    platform.apply(service)
    platform.apply(service)
    (found,) = listing(api, path)
    budgets = api.call("GET", "/apis/policy/v1/namespaces/paddock/poddisruptionbudgets")["items"]
    assert found["metadata"]["uid"] in [b["metadata"]["ownerReferences"][0]["uid"] for b in budgets]
    status = (
        {"address": READY["address"]} if path == SERVICES else {"replicas": 2, "readyReplicas": 1}
    )
    api.patch(f"{path}/{NAME}/status", {"status": status})
    spec = (found["spec"].get("template") or predictor_pod(found))["spec"]
    for name, kind, holds in (("up", "Ready", "True"), ("stuck", "PodScheduled", "False")):
        meta = {"name": name, "labels": found["metadata"]["labels"]}
        api.call("POST", PODS, {"metadata": meta, "spec": spec})
        api.patch(
            f"{PODS}/{name}/status", {"status": {"conditions": [{"type": kind, "status": holds}]}}
        )
    seen = platform.observe(service)
    assert seen.state == "ready"
    assert seen.detail.startswith("1 of its 2 replicas answer: its pod cannot be scheduled")


def test_a_service_keeps_its_mode_until_it_is_redeployed(api, make_service, monkeypatch):
    Installation().platform.apply(old := make_service())
    become_ready(api, SERVICES)
    monkeypatch.setenv("PADDOCK_SERVING", "deployment")
    platform = Installation().platform
    # As KServe makes it, with the labels of its InferenceService.
    copy = platform.render(make_service())
    api.apply(copy | {"metadata": copy["metadata"] | {"name": f"{NAME}-predictor"}})
    assert (platform.observe(old).state, platform.list()) == ("ready", [Listed(NAME, "ours", 1)])
    platform.apply(make_service(attempt=2))
    assert (api.services(), platform.list()) == ({}, [Listed(NAME, "ours", 2)])


def test_a_deployment_gets_its_service_back_and_leaves_a_strangers(api, make_service, monkeypatch):
    monkeypatch.setenv("PADDOCK_SERVING", "deployment")
    platform, service, address = Installation().platform, make_service(), f"{CORE}/services/{NAME}"
    platform.apply(service)
    become_ready(api, DEPLOYMENTS)
    api.call("DELETE", address)
    assert platform.observe(service).detail == "its Service has been deleted"
    platform.apply(service)
    assert api.call("GET", address)["spec"]["selector"]["paddock/service"] == NAME
    theirs = api.patch(address, {"metadata": {"labels": None}})
    with pytest.raises(ConflictError, match="The Service"):
        platform.apply(service)
    platform.delete(NAME, "ours", 1)
    assert (listing(api, DEPLOYMENTS), api.call("GET", address)) == ([], theirs)


def test_a_cluster_without_knative_is_found_out_from_the_event(api, platform, make_service):
    platform.apply(service := make_service())
    about = {
        "kind": "InferenceService",
        "namespace": "paddock",
        "uid": api.services()[NAME]["metadata"]["uid"],
    }
    event = {"type": "Warning", "reason": "ServerlessModeRejected", "involvedObject": about}
    api.call("POST", f"{CORE}/events", {"metadata": {"name": "event"}, **event})
    seen = platform.observe(service)
    assert (seen.state, "Install Knative" in seen.hint) == ("failed", True)


def test_a_cache_that_cannot_be_cleaned_is_an_error_that_leaves_no_pod(api, monkeypatch):
    monkeypatch.setenv("PADDOCK_MODEL_CACHE_CLAIM", "cache")
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    claims = f"{CORE}/persistentvolumeclaims"
    with stand_in_node(api) as node:
        api.call("POST", claims, {"metadata": {"name": "cache"}, "spec": spec})
        Installation().platform.evict("s3://bucket/key/")
        assert node.started == []
        api.patch(f"{claims}/cache/status", {"status": {"phase": "Bound"}})
        Installation().platform.evict("s3://bucket/key/")
        node.unpullable.add("cleaner")
        with pytest.raises(PaddockError, match=r"cannot be cleaned: the image .* cannot be pulled"):
            Installation().platform.evict("s3://bucket/key/")
        assert (len(node.started), api.pods()) == (2, {})


def test_a_service_that_has_failed_is_made_anew(api, platform, make_service):
    platform.apply(service := make_service())
    refusal = {"type": "PredictorReady", "status": "False", "reason": "FailedCreate"}
    failed = api.patch(f"{SERVICES}/{NAME}/status", {"status": {"conditions": [refusal]}})
    assert platform.observe(service).state == "failed"
    platform.apply(service)
    assert platform.observe(service).state == "starting"
    assert api.services()[NAME]["metadata"]["uid"] != failed["metadata"]["uid"]


def test_a_late_step_of_an_old_attempt_leaves_the_new_service(api, path, platform, make_service):
    platform.apply(make_service(attempt=2))
    platform.apply(make_service(attempt=1))
    platform.delete(NAME, "ours", 1)
    assert platform.list() == [Listed(NAME, "ours", 2)]
    platform.delete(NAME, "ours", 3)
    platform.delete(NAME, "ours", 3)
    assert listing(api, path) == listing(api, f"{CORE}/services") == []


def test_a_stale_look_neither_overwrites_nor_deletes(
    api, path, platform, make_service, monkeypatch
):
    platform.apply(make_service())
    (stale,) = listing(api, path)
    platform.apply(make_service(attempt=2))
    get, answers = Cluster.get, [None]

    def get_late(self, kind, name):
        return answers.pop() if answers and self.path(kind) == path else get(self, kind, name)

    monkeypatch.setattr(Cluster, "get", get_late)
    with pytest.raises(ChangedError):
        platform.apply(make_service())
    answers.append(stale)
    platform.delete(NAME, "ours", 1)
    assert (answers, platform.list()) == ([], [Listed(NAME, "ours", 2)])


@pytest.mark.parametrize("labels", [{"paddock/installation": "theirs"}, None])
def test_someone_elses_service_is_left_alone(api, path, platform, make_service, labels):
    platform.apply(make_service())
    before = api.patch(f"{path}/{NAME}", {"metadata": {"labels": labels}})
    with pytest.raises(ConflictError, match="did not make it"):
        platform.apply(make_service())
    platform.delete(NAME, "ours", 9)
    assert platform.observe(make_service()).state == "absent"
    assert api.call("GET", f"{path}/{NAME}") == before
    assert platform.list() == ([Listed(NAME, "theirs", 1)] if labels else [])


def test_deleting_waits_for_the_finalizer_and_then_for_the_pod(
    api, platform, make_service, monkeypatch
):
    platform.apply(make_service())
    service = api.patch(f"{SERVICES}/{NAME}", {"metadata": {"finalizers": ["test/hold"]}})
    api.call("POST", PODS, predictor_pod(service))
    with monkeypatch.context() as short:
        short.setattr("paddock.platforms.kubernetes.cluster.DELETE_SECONDS", 0.2)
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
    assert "paddock-airflow" in refusal.value.hint


def test_an_api_server_that_is_down_is_a_transient_fault(api, make_service):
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
    api.put_secret("paddock-models", s3_server.env)
    with stand_in_node(api):
        seen = failure(platform, make_service(artifact_uri="s3://ready/nothing/"))
    assert "the download of its weights" in seen.detail
    assert "paddock-manifest.json" in seen.detail


def test_an_image_that_cannot_be_pulled_is_named(api, platform, make_service):
    with stand_in_node(api) as node:
        node.unpullable.add(NAME)
        assert "vllm-openai:v0.32.0 cannot be pulled" in failure(platform, make_service()).detail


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
