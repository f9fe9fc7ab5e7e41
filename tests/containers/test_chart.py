"""The chart, as helm and an API server see it. tests/cluster runs it."""

import base64
import json
import subprocess
import sys

import pytest
import yaml

from paddock.cli.doctor.cluster import MODE_RIGHTS, OPTIONAL_RIGHTS, RIGHTS
from paddock.settings import load_settings
from tests.support.cluster import CORE, DEPLOYMENTS, PODS, SERVICES
from tests.support.needs import ROOT, program
from tests.support.servers import wait_for

pytestmark = pytest.mark.slow
BUCKET = {"store": {"uri": "s3://bucket/prefix", "accessKeyId": "a", "secretAccessKey": "b"}}
EVERYTHING = BUCKET | {
    "image": {"registry": "example.com/team/", "pullSecrets": ["pull"]},
    "ingress": {"enabled": True, "host": "paddock.example.com", "tlsSecret": "tls"},
    "modelCache": {"accessMode": "ReadWriteMany"},
    "extraSecrets": ["providers"],
    "serviceMonitor": {"enabled": True, "tokenSecret": "metrics"},
    "settings": {"PADDOCK_MAX_GPUS": 2_000_000, "PADDOCK_PREPARE_TOLERATIONS": [{"key": "spot"}]},
    "servicePatch": {"spec": {"predictor": {"nodeSelector": {"note": "{{ x }}: 'a'"}}}},
    "serviceAccounts": {"models": {"eks.amazonaws.com/role-arn": "arn"}},
}
OWN_AIRFLOW = {
    "enabled": False,
    "external": {
        "url": "https://airflow.example.com",
        "token": "t",
        "serviceAccounts": [{"name": "worker", "namespace": "airflow"}],
    },
}


def helm(values, *options):
    command = [program("helm"), "template", "p", ROOT / "charts" / "paddock", "-npaddock", "-f-"]
    given = json.dumps({"newSecrets": True} | values)
    return subprocess.run([*command, *options], input=given, capture_output=True, text=True)


def by_name(text):
    found = filter(None, yaml.load_all(text, yaml.CSafeLoader))
    return {f"{each['kind']}/{each['metadata']['name']}": each for each in found}


def render(values, *options):
    result = helm(values, *options)
    assert result.returncode == 0, result.stderr
    return by_name(result.stdout)


def secret(objects, name):
    return {k: base64.b64decode(v).decode() for k, v in objects[f"Secret/{name}"]["data"].items()}


def assert_accepted(api, objects):
    for manifest in objects.values():
        # Their definitions come with Prometheus's operator.
        if manifest["kind"] not in ("ServiceMonitor", "PrometheusRule"):
            assert api.apply(manifest, dryRun="All")["kind"] == manifest["kind"]
        if manifest["kind"] in ("Deployment", "Job"):
            # Only a pod meets the namespace's security level.
            spec = manifest["spec"]["template"]["spec"] | {"serviceAccountName": "paddock-prepare"}
            api.call("POST", PODS, {"metadata": {"name": "pod"}, "spec": spec}, dryRun="All")


@pytest.mark.parametrize("values", [BUCKET, EVERYTHING, BUCKET | {"airflow": OWN_AIRFLOW}])
def test_the_api_server_accepts_the_chart_strictly(api, values):
    assert_accepted(api, render(values))


@pytest.mark.parametrize("cloud", ["eks", "gke"])
def test_a_clouds_values_render_and_are_accepted(api, cloud):
    objects = render({}, f"--values={ROOT}/charts/paddock/values-{cloud}.yaml")
    assert objects["PersistentVolumeClaim/paddock-model-cache"]["spec"]["accessModes"] == [
        "ReadWriteMany"
    ]
    assert_accepted(api, objects)


def test_the_chart_says_where_things_are_and_overrides_no_other_default(monkeypatch):
    defaults = load_settings().model_dump()
    for name, value in render(BUCKET)["ConfigMap/paddock"]["data"].items():
        monkeypatch.setenv(name, value)
    changed = {name for name, value in load_settings() if value != defaults[name]}
    places = {"platform", "store", "url", "airflow_url", "airflow_public_url"}
    assert changed <= places


def test_the_role_grants_what_the_doctor_asks_for_and_no_more():
    granted = {
        (group, *resource.partition("/")[::2]): tuple(rule["verbs"])
        for rule in render(BUCKET)["Role/paddock-airflow"]["rules"]
        for group in rule["apiGroups"]
        for resource in rule["resources"]
    }
    needed = RIGHTS | MODE_RIGHTS["kserve"] | MODE_RIGHTS["deployment"]
    both = {key: needed.get(key, ()) + verbs for key, verbs in OPTIONAL_RIGHTS.items()}
    assert granted == needed | both


def test_values_become_the_settings_that_they_mean(monkeypatch):
    objects = render(EVERYTHING)
    given = objects["ConfigMap/paddock"]["data"] | secret(objects, "paddock")
    for name, value in given.items():
        monkeypatch.setenv(name, value)
    settings = load_settings()
    assert {f"PADDOCK_{name.upper()}" for name in settings.model_fields_set} >= set(given)
    assert (settings.serving, settings.model_cache_size) == ("deployment", 200 * 2**30)
    assert (settings.max_gpus, settings.prepare_tolerations) == (2_000_000, [{"key": "spot"}])
    assert settings.fetch_image == "example.com/team/paddock-gateway:0.3.0"
    assert settings.url == "https://paddock.example.com"
    patch = objects["ConfigMap/paddock-files"]["data"][settings.service_patch.name]
    assert json.loads(patch) == EVERYTHING["servicePatch"]


def test_models_get_neither_the_hubs_token_nor_the_writers_keys():
    reader = {"reader": {"accessKeyId": "c", "secretAccessKey": "d"}, "sessionToken": "s"}
    objects = render({"store": BUCKET["store"] | reader, "hub": {"token": "hf"}})
    assert sorted(secret(objects, "paddock-prepare").values()) == ["a", "b", "hf", "s"]
    assert sorted(secret(objects, "paddock-models").values()) == ["c", "d"]


def test_with_one_pair_of_keys_models_get_the_signer_and_no_keys():
    objects = render(BUCKET | {"engines": {"own": {"store": "s3://own"}, "plain": {}}})
    assert set(secret(objects, "paddock-models")) == {"STORE_SIGNER_URL", "STORE_SIGNER_TOKEN"}
    (signer,) = objects["Deployment/paddock-signer"]["spec"]["template"]["spec"]["containers"]
    assert signer["args"] == ["s3://bucket/prefix", "s3://own"]


@pytest.mark.parametrize(("tls", "scheme"), [("external", "https"), ("none", "http")])
def test_an_ingress_may_decline_a_certificate(tls, scheme):
    objects = render(BUCKET | {"ingress": {"enabled": True, "host": "a.example.com", "tls": tls}})
    assert objects["ConfigMap/paddock"]["data"]["PADDOCK_URL"] == f"{scheme}://a.example.com"


def test_helm_that_reads_a_cluster_makes_secrets_once_and_then_keeps_them(api):
    values, options = BUCKET | {"newSecrets": False}, [*api.helm_options(), "--take-ownership"]
    # An install renders before --create-namespace has made the namespace.
    assert "Secret/paddock" in render(values, *options, "--namespace=not-yet-made")
    first = {name: each for name, each in render(values, *options).items() if "Secret/" in name}
    try:
        for manifest in first.values():
            api.apply(manifest)
        assert first.items() <= render(values, *options).items()
    finally:
        api.call("DELETE", f"{CORE}/secrets")


def test_the_uninstall_hook_deletes_what_paddock_made_and_nothing_else(api, tmp_path):
    objects = render(BUCKET)
    for kind in ("ServiceAccount", "Role", "RoleBinding"):
        api.apply(objects[f"{kind}/paddock-uninstall"])
    pod = {"serviceAccountName": "paddock-models", "containers": [{"name": "c", "image": "i"}]}
    for name, labels in (("ours", {"paddock/installation": "a"}), ("theirs", {"app": "b"})):
        meta = {"name": name, "labels": labels}
        api.call("POST", PODS, {"metadata": meta, "spec": pod})
        spec = {"selector": {"matchLabels": labels}, "template": {"metadata": meta, "spec": pod}}
        api.call("POST", DEPLOYMENTS, {"metadata": meta, "spec": spec})
        kind = {"apiVersion": "serving.kserve.io/v1beta1", "kind": "InferenceService"}
        api.apply(kind | {"metadata": meta, "spec": {"predictor": pod}})
    token = api.call("POST", f"{CORE}/serviceaccounts/paddock-uninstall/token", {})["status"]
    (tmp_path / "token").write_text(token["token"])
    (tmp_path / "namespace").write_text("paddock")
    (tmp_path / "ca.crt").symlink_to(api.certificate)
    (hook,) = objects["Job/paddock-uninstall"]["spec"]["template"]["spec"]["containers"]
    command = [sys.executable, *hook["command"][1:], api.url, tmp_path]
    # As the Job retries: a new role takes a moment to apply.
    wait_for(lambda: subprocess.call(command) == 0, "the hook", 10)
    for path in (PODS, DEPLOYMENTS, SERVICES):
        assert [each["metadata"]["name"] for each in api.call("GET", path)["items"]] == ["theirs"]


def test_an_airflow_and_a_database_of_ones_own_replace_the_charts():
    database = {"enabled": False, "ledgerUrl": "postgresql://own/ledger"}
    objects = render(BUCKET | {"airflow": OWN_AIRFLOW, "postgresql": database})
    assert not {"Deployment/paddock-airflow", "StatefulSet/paddock-postgresql"} & set(objects)
    wanted = {"PADDOCK_DATABASE_URL": "postgresql://own/ledger", "PADDOCK_AIRFLOW_TOKEN": "t"}
    assert secret(objects, "paddock") == wanted
    assert objects["RoleBinding/paddock-airflow"]["subjects"][-1]["name"] == "worker"
    assert "airflow" in str(
        objects["NetworkPolicy/paddock-models"]["spec"]["ingress"][0]["from"][1]
    )


def test_with_secrets_of_ones_own_the_chart_makes_none():
    own = {"paddock": "mine", "airflow": "also-mine", "store": True}
    values = {"existingSecrets": own, "postgresql": {"enabled": False}, "newSecrets": False}
    objects = render(BUCKET | values)
    assert not any(name.startswith("Secret/") for name in objects)
    assert "also-mine" in str(objects["Deployment/paddock-airflow"])


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"store": {}}, "Set store.uri"),
        ({"store": {"uri": "bucket"}}, "/store/uri"),
        ({"store": {"uri": "s3://bucket", "accessKeyId": "a"}}, "needs both"),
        ({"modelcache": {}}, "modelcache"),
        ({"settings": {"MAX_GPUS": 1}}, "MAX_GPUS"),
        ({"postgresql": {"ledgerUrl": "postgresql://own/ledger"}}, "postgresql.enabled to false"),
        ({"postgresql": {"enabled": False}}, "Set postgresql.airflowUrl"),
        ({"airflow": {"enabled": False}}, "Set airflow.external"),
        ({"ingress": {"enabled": True}}, "Set ingress.host"),
        ({"ingress": {"enabled": True, "host": "a.example.com"}}, "ingress.tlsSecret"),
        ({"newSecrets": False}, "would make new passwords"),
        ({"settings": {"PADDOCK_VLLM_STREAMING": True}}, "Set store.reader"),
        (
            {"store": BUCKET["store"] | {"reader": {"accessKeyId": "a", "secretAccessKey": "b"}}},
            "the key that writes",
        ),
    ],
)
def test_wrong_values_are_refused_with_their_cause(values, cause):
    assert cause in helm(BUCKET | values).stderr
