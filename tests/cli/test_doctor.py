"""A whole, healthy installation is examined in tests/end_to_end/test_kubernetes.py."""

import pytest

from paddock.cli.doctor import cluster, services
from paddock.installation import Installation
from paddock.platforms.kubernetes.cluster import Kind
from tests.support.command import paddock
from tests.support.node import add_node
from tests.support.s3 import ADMIN
from tests.support.servers import free_port

pytestmark = pytest.mark.slow


def examine(part, monkeypatch, **env):
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    findings = {finding.name: finding for finding in part.examine(Installation())}
    assert all(finding.fix for finding in findings.values() if finding.status != "ok")
    return findings


def test_on_a_new_machine_only_the_stack_is_missing(hub, home):
    lines = paddock("doctor", status=1).stdout.splitlines()
    statuses = [tuple(line.split()[:2]) for line in lines if not line.startswith(" ")]
    expected = [("ok", name) for name in ("ledger", "store", "hub", "engine")]
    expected.insert(2, ("warning", "reconciler"))
    assert statuses == [*expected, ("failed", "airflow")]
    assert "paddock up" in lines[-1]
    assert list((home / "store").iterdir()) == []


def test_one_fault_hides_no_other_and_shows_no_secret(monkeypatch, s3_server):
    closed = f"127.0.0.1:{free_port()}"
    env = s3_server.env | {
        "AWS_ACCESS_KEY_ID": "unknown",
        "PADDOCK_STORE": s3_server.new_uri(),
        "PADDOCK_DATABASE_URL": f"postgresql://ada:must-never-leak@{closed}/paddock",
        "PADDOCK_ENGINE": "vlm",
        "PADDOCK_AIRFLOW_URL": f"http://{closed}",
        "HF_ENDPOINT": f"http://{closed}",
    }
    findings = examine(services, monkeypatch, **env)
    assert [finding.status for finding in findings.values()] == ["failed"] * 5
    assert "InvalidAccessKeyId" in findings["store"].detail
    assert "did you mean `vllm`" in findings["engine"].detail
    assert "must-never-leak" not in str(findings)
    assert ADMIN[1] not in str(findings)


def test_a_cluster_without_gpus_earns_a_warning_and_small_nodes_are_named(api, monkeypatch):
    findings = examine(cluster, monkeypatch, PADDOCK_STORE="s3://bucket")
    assert {n: f.status for n, f in findings.items() if f.status != "ok"} == {"gpus": "warning"}
    add_node(api, "a10", None, {"nvidia.com/gpu": "4"}, {"nvidia.com/gpu.memory": "23028"})
    try:
        assert "sized for 22.5 GiB" in examine(cluster, monkeypatch)["gpus"].detail
        api.patch("/api/v1/nodes/a10/status", {"status": {"allocatable": {"cpu": "3920m"}}})
        found = examine(cluster, monkeypatch, PADDOCK_PREPARE_CPU="4")["gpus"]
        assert (found.status, "needs 4 CPUs" in found.detail) == ("failed", True)
    finally:
        api.call("DELETE", "/api/v1/nodes/a10")
    assert (api.pods(), api.services()) == ({}, {})


def test_a_long_namespace_and_missing_rights_are_named(api, monkeypatch):
    findings = examine(cluster, monkeypatch, PADDOCK_NAMESPACE="n" * 19)
    assert "at most 18 characters" in findings["namespace"].fix
    assert "create inferenceservices" in findings["permissions"].detail
    assert "get pods/log" in findings["permissions"].detail


@pytest.mark.parametrize(
    ("env", "cause"),
    [
        ({"PADDOCK_STORE": "/a/folder"}, "is a folder"),
        ({"PADDOCK_PREPARE_SERVICE_ACCOUNT": "nobody"}, '"nobody" not found'),
        ({"PADDOCK_PREPARE_TOLERATIONS": '[{"kee": "a"}]'}, "kee"),
    ],
)
def test_settings_that_the_cluster_would_refuse_are_found(api, monkeypatch, env, cause):
    finding = examine(cluster, monkeypatch, **{"PADDOCK_STORE": "s3://bucket"} | env)["manifests"]
    assert finding.status == "failed"
    assert cause in finding.detail


def test_a_cluster_without_kserve_is_told_to_install_it(api, monkeypatch):
    monkeypatch.setattr(cluster, "INFERENCE_SERVICES", Kind("/apis/absent.io/v1", "kinds"))
    assert "Install KServe" in examine(cluster, monkeypatch)["crd"].fix
    findings = examine(
        cluster, monkeypatch, PADDOCK_SERVING="deployment", PADDOCK_STORE="s3://bucket"
    )
    assert "crd" not in findings
    assert "accepts the prepare pod and the Deployment" in findings["manifests"].detail


def test_a_taint_or_a_selector_that_keeps_pods_off_the_gpus_is_named(api, monkeypatch, tmp_path):
    def finding(taint, **env):
        api.patch(
            "/api/v1/nodes/a100", {"spec": {"taints": [{"key": taint, "effect": "NoSchedule"}]}}
        )
        return examine(cluster, monkeypatch, **env)["gpus"]

    add_node(api, "a100", None, {"nvidia.com/gpu": "4"})
    try:
        assert finding("nvidia.com/gpu").status == "ok"
        assert "a prepare pod: a100 has the taint spot" in finding("spot").detail
        assert (
            "a model's pod: a100 has the taint" in finding("spot", PADDOCK_PREPARE_GPUS="0").detail
        )
        patch = tmp_path / "patch.yaml"
        patch.write_text("spec: {predictor: {tolerations: [{key: spot, operator: Exists}]}}")
        assert finding("spot", PADDOCK_SERVICE_PATCH=str(patch)).status == "ok"
        patch.write_text("spec: {template: {spec: {nodeSelector: {pool: big}}}}")
        assert "lacks the label pool=big" in finding("nvidia.com/gpu").detail
    finally:
        api.call("DELETE", "/api/v1/nodes/a100")


def test_a_cache_claim_that_is_missing_or_fits_one_of_two_nodes_is_named(api, monkeypatch):
    assert (
        examine(cluster, monkeypatch, PADDOCK_MODEL_CACHE_CLAIM="own")["cache"].status == "failed"
    )
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    api.apply(
        {
            "apiVersion": "v1",
            "kind": "PersistentVolumeClaim",
            "metadata": {"name": "own"},
            "spec": spec,
        }
    )
    try:
        for name, status in (("first", "ok"), ("second", "warning")):
            add_node(api, name, None, {"nvidia.com/gpu": "1"})
            assert examine(cluster, monkeypatch)["cache"].status == status
    finally:
        api.call("DELETE", "/api/v1/nodes")


def test_missing_credentials_are_a_finding_and_no_traceback(hub, tmp_path):
    env = {"PADDOCK_PLATFORM": "kubernetes", "KUBERNETES_SERVICE_HOST": ""}
    result = paddock("doctor", env=env | {"KUBECONFIG": str(tmp_path / "none")}, status=1)
    assert "no usable credentials" in result.stdout
    assert "Traceback" not in result.stderr
