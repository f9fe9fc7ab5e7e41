import json

import pytest
import yaml

from paddock.engines.spec import PrepareSpec
from paddock.errors import InputError, PermanentError
from paddock.platforms.kubernetes.patches import read_patch
from paddock.platforms.kubernetes.platform import MODES
from paddock.platforms.kubernetes.prepare_pod import Upload, prepare_pod
from paddock.settings import load_settings
from paddock.store.cache import entry_path
from paddock.weights.convert.engine_command import EngineCommand
from paddock.weights.plan import make_plan
from tests.support.kserve import predictor_pod_spec
from tests.support.models import write_model
from tests.support.pod_process import expand

MODE = "serving.kserve.io/deploymentMode"
NO_ROLE = "eks.amazonaws.com/skip-containers"
PATCH = """\
# Café: nodes with H100s
metadata:
  name: renamed
  labels: {team: chat, paddock/attempt: "9"}
spec:
  predictor:
    nodeSelector: {gpu: h100}
    containers:
      - name: kserve-container
        args: [--enforce-eager]
        env: [{name: VLLM_NO_USAGE_STATS, value: "0"}, {name: EXTRA, value: x}]
        livenessProbe: null
        startupProbe: {periodSeconds: 5}
"""


@pytest.fixture(autouse=True)
def on_kserve(monkeypatch):
    monkeypatch.setenv("PADDOCK_SERVING", "kserve")


def render(service, patch=None):
    return MODES[service.serving].manifest(service, load_settings(), patch or {})


def server(manifest):
    return manifest["spec"]["predictor"]["containers"][0]


def variables(container):
    return {entry["name"]: entry["value"] for entry in container["env"]}


def pod(arguments=(), wants_gpu=True):
    upload = Upload("m", "ours", 1, PrepareSpec("image"), list(arguments), wants_gpu)
    return prepare_pod(upload, load_settings(), {})


def test_the_service_follows_the_request_and_the_settings(make_service, monkeypatch):
    monkeypatch.setenv("PADDOCK_READY_TIMEOUT", "901")
    monkeypatch.setenv("PADDOCK_REPLICAS", "3")
    request = {"generation_params": {"max_input_tokens": 2000, "max_output_tokens": 48}}
    manifest = render(make_service(request=request, gpus=2, artifact_uri="s3://bucket/m-v1"))
    predictor, container = manifest["spec"]["predictor"], server(manifest)
    assert container["image"] == "vllm/vllm-openai:v0.32.0"
    (fetcher,) = predictor["initContainers"]
    assert fetcher["args"][:3] == ["fetch", "s3://bucket/m-v1", "/mnt/models"]
    assert fetcher["envFrom"][0]["secretRef"]["name"] == "paddock-models"
    assert [each["key"] for each in predictor["tolerations"]] == ["nvidia.com/gpu"]
    assert container["args"][0] == "/mnt/models"
    flags = {
        "--max-model-len=2048",
        "--tensor-parallel-size=2",
        "--served-model-name=acme-tiny_1_v1",
    }
    assert flags <= set(container["args"])
    assert container["resources"]["limits"]["nvidia.com/gpu"] == "2"
    assert (predictor["minReplicas"], predictor["maxReplicas"]) == (3, 3)
    assert predictor["volumes"][0]["emptyDir"]["medium"] == "Memory"
    probe = container["startupProbe"]
    assert probe["periodSeconds"] * probe["failureThreshold"] == 901
    assert manifest["metadata"]["annotations"]["serving.knative.dev/progress-deadline"] == "901s"
    assert manifest["metadata"]["labels"]["networking.kserve.io/visibility"] == "cluster-local"
    assert "envFrom" not in container
    assert manifest["metadata"]["annotations"][NO_ROLE] == container["name"]


def test_streaming_replaces_the_download(make_service, monkeypatch):
    monkeypatch.setenv("PADDOCK_VLLM_STREAMING", "true")
    container = server(manifest := render(make_service()))
    assert "initContainers" not in manifest["spec"]["predictor"]
    assert container["args"][0] == "s3://bucket/artifacts/key/"
    assert NO_ROLE not in manifest["metadata"]["annotations"]
    assert "--load-format=runai_streamer" in container["args"]
    assert container["envFrom"][0]["secretRef"]["name"] == "paddock-models"


def test_weights_take_room_on_the_node_unless_they_are_in_the_cache(make_service, monkeypatch):
    service = make_service(artifact_bytes=70 * 2**30)
    assert server(render(service))["resources"]["requests"]["ephemeral-storage"] == "72Gi"
    monkeypatch.setenv("PADDOCK_MODEL_CACHE_CLAIM", "shared")
    monkeypatch.setenv("PADDOCK_MODEL_CACHE_SIZE", "1GiB")
    container = server(manifest := render(service))
    assert container["resources"]["requests"]["ephemeral-storage"] == "2Gi"
    *_, mount, home = container["volumeMounts"]
    assert home["subPath"] == entry_path(service.artifact_uri).replace("/model", "/.home")
    assert {"name": "HOME", "value": home["mountPath"]} in container["env"]
    assert (mount["subPath"], mount["readOnly"]) == (entry_path(service.artifact_uri), True)
    (holder,) = manifest["spec"]["predictor"]["initContainers"]
    assert (holder["restartPolicy"], holder["args"][:2]) == ("Always", ["cache", "hold"])
    assert f"--capacity={2**30}" in holder["args"]


def test_an_update_needs_no_spare_gpu_and_no_knative(make_service, monkeypatch):
    manifest = render(make_service())
    assert manifest["metadata"]["annotations"][MODE] == "Standard"
    assert manifest["spec"]["predictor"]["deploymentStrategy"] == {"type": "Recreate"}
    monkeypatch.setenv("PADDOCK_REPLICAS", "2")
    strategy = render(make_service())["spec"]["predictor"]["deploymentStrategy"]
    assert strategy["rollingUpdate"]["maxSurge"] == 0
    on_knative = render(make_service(), {"metadata": {"annotations": {MODE: "Knative"}}})
    assert "deploymentStrategy" not in on_knative["spec"]["predictor"]


def test_both_modes_make_the_same_pod_from_the_same_patch(make_service, monkeypatch):
    patch = yaml.safe_load(PATCH)
    predictor = render(make_service(), patch)["spec"]["predictor"]
    monkeypatch.setenv("PADDOCK_SERVING", "deployment")
    spec = render(make_service(), patch)["spec"]
    assert spec["template"]["spec"] == predictor_pod_spec(predictor)
    labels = spec["template"]["metadata"]["labels"]
    assert (labels["team"], labels["paddock/attempt"]) == ("chat", "1")
    assert spec["selector"]["matchLabels"].items() < labels.items()
    patch["spec"] = {"template": {"spec": patch["spec"]["predictor"]}}
    assert render(make_service(), patch)["spec"] == spec


def test_pythonpath_is_refused_only_where_kserve_would_refuse_it(make_service):
    service = make_service()
    spec = service.spec.model_copy(update={"environment": {"PYTHONPATH": "/opt"}})
    with pytest.raises(PermanentError, match="PYTHONPATH"):
        render(service.model_copy(update={"spec": spec}))
    assert "PYTHONPATH" in str(
        render(service.model_copy(update={"spec": spec, "serving": "deployment"}))
    )


def test_the_transformers_engine_runs_from_our_own_image(make_service, monkeypatch):
    monkeypatch.setenv("PADDOCK_PREPARE_IMAGE", "ours:1")
    container = server(render(make_service(request={"engine": "transformers"})))
    assert (container["image"], container["command"]) == ("ours:1", ["paddock", "serve"])


def test_a_declared_engines_containers_get_only_the_secrets_that_it_names(make_service, tmp_path):
    def secrets(container):
        assert not container.get("envFrom")
        return [each["name"] for each in container["env"] if "valueFrom" in each]

    service = make_service()
    spec = service.spec.model_copy(update={"secrets": ["LICENCE"]})
    assert secrets(server(render(service.model_copy(update={"spec": spec})))) == ["LICENCE"]
    step = EngineCommand("maker", ["make", "{model}", "{destination}"], {}, ("LICENCE",))
    plan = make_plan(write_model(tmp_path / "model"), mode="none", settings=load_settings())
    upload = Upload("m", "ours", 1, PrepareSpec("image", step=step), [], wants_gpu=True, plan=plan)
    manifest = prepare_pod(upload, load_settings(), {})
    converter = manifest["spec"]["initContainers"][-1]
    assert secrets(converter) == ["LICENCE"]
    assert manifest["metadata"]["annotations"][NO_ROLE] == converter["name"]


@pytest.mark.parametrize(
    "setting", ["VLLM_IMAGE", "VLLM_STREAMING", "FETCH_IMAGE", "SERVICE_PATCH"]
)
def test_the_fingerprint_follows_images_and_flags_and_not_the_request(
    make_service, monkeypatch, tmp_path, setting
):
    before = make_service().fingerprint
    request = {"generation_params": {"max_input_tokens": 99, "best_of": 3}}
    assert make_service("other_1_v2", request, gpus=2).fingerprint == before
    (patch := tmp_path / "patch.yaml").write_text(PATCH)
    monkeypatch.setenv(f"PADDOCK_{setting}", str(patch) if "PATCH" in setting else "1")
    assert make_service().fingerprint != before


def test_a_host_name_that_is_too_long_is_refused(make_service, monkeypatch):
    service = make_service("1" * 24 + "_1234_v1")
    monkeypatch.setenv("PADDOCK_NAMESPACE", "n" * 18)
    assert len(f"{render(service)['metadata']['name']}-predictor-{'n' * 18}") == 63
    monkeypatch.setenv("PADDOCK_NAMESPACE", "n" * 19)
    with pytest.raises(PermanentError, match="63 characters"):
        render(service)


def test_a_store_that_pods_cannot_reach_is_refused(make_service):
    with pytest.raises(PermanentError, match="is a folder"):
        render(make_service(artifact_uri="/home/ada/store/key"))


def test_the_kubelet_expands_nothing_in_our_arguments(make_service):
    text, secrets = "s3://bucket/$(HF_TOKEN)$$(HF_TOKEN)$/", {"HF_TOKEN": "leaked"}
    assert expand(pod([text])["spec"]["containers"][0]["args"][0], secrets) == text
    uri = render(make_service(artifact_uri=text))["spec"]["predictor"]["initContainers"][0]["args"][
        1
    ]
    assert expand(uri, secrets) == text


def test_a_patch_merges_by_name_and_keeps_what_paddock_finds_it_by(make_service, tmp_path):
    (tmp_path / "patch.yaml").write_text(PATCH)
    plain = render(make_service())
    patched = render(make_service(), read_patch(tmp_path / "patch.yaml"))
    assert patched["metadata"]["name"] == plain["metadata"]["name"]
    assert patched["metadata"]["labels"] == {**plain["metadata"]["labels"], "team": "chat"}
    assert patched["spec"]["predictor"]["nodeSelector"] == {"gpu": "h100"}
    before, after = server(plain), server(patched)
    assert after["args"] == [*before["args"], "--enforce-eager"]
    assert variables(after) == {**variables(before), "VLLM_NO_USAGE_STATS": "0", "EXTRA": "x"}
    assert after["startupProbe"] == {**before["startupProbe"], "periodSeconds": 5}
    assert "livenessProbe" not in after


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_patch_reads_the_same_however_it_was_saved(tmp_path, encoding):
    clean, saved = tmp_path / "clean", tmp_path / "saved"
    clean.write_text(PATCH)
    for text in (PATCH, json.dumps(read_patch(clean), indent="\t")):
        saved.write_bytes(text.replace("\n", "\r\n").encode(encoding))
        assert read_patch(saved) == read_patch(clean)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("spec:\n  a: [1", "not valid YAML or JSON at line 2"),
        ("- a", "neither `metadata` nor `spec`"),
        ("predictor: {}", "neither `metadata` nor `spec`"),
    ],
)
def test_a_bad_patch_is_refused_with_its_cause(tmp_path, text, cause):
    (tmp_path / "patch").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_patch(tmp_path / "patch")


def test_the_prepare_pod_follows_the_settings_and_holds_no_secret(monkeypatch):
    given = {
        "GPUS": "2",
        "CPU": "500m",
        "MEMORY": "3Gi",
        "NODE_SELECTOR": "pool=gpu, zone=a",
        "TOLERATIONS": '[{"key": "spot", "operator": "Exists"}]',
        "SERVICE_ACCOUNT": "writer",
        "TIMEOUT": "77",
    }
    for name, value in given.items():
        monkeypatch.setenv(f"PADDOCK_PREPARE_{name}", value)
    for name in ("HF_TOKEN", "AWS_SECRET_ACCESS_KEY", "PADDOCK_DATABASE_URL"):
        monkeypatch.setenv(name, "must-never-leak")
    manifest = pod()
    spec = manifest["spec"]
    assert manifest["metadata"]["name"] == "m-uploader"
    assert spec["containers"][0]["resources"] == {
        "requests": {"cpu": "500m", "memory": "3Gi", "nvidia.com/gpu": "2"},
        "limits": {"memory": "3Gi", "nvidia.com/gpu": "2"},
    }
    assert spec["nodeSelector"] == {"pool": "gpu", "zone": "a"}
    assert spec["tolerations"] == [{"key": "spot", "operator": "Exists"}]
    assert (spec["serviceAccountName"], spec["activeDeadlineSeconds"]) == ("writer", 77)
    assert "must-never-leak" not in json.dumps(manifest)
    assert "nvidia.com/gpu" not in json.dumps(pod(wants_gpu=False))


@pytest.mark.parametrize(
    ("mode", "volume", "wanted"),
    [("fp8", {}, None), ("fp8_block", {}, "1Gi"), ("fp8_block", {"emptyDir": None}, None)],
)
def test_a_prepare_pod_requests_the_disk_that_its_work_takes(tmp_path, mode, volume, wanted):
    folder = write_model(tmp_path / "model", hidden_size=256, intermediate_size=256)
    plan = make_plan(folder, mode=mode, settings=load_settings())
    upload = Upload("m", "ours", 1, PrepareSpec("image"), [], wants_gpu=True, plan=plan)
    patch = {"spec": {"volumes": [{"name": "scratch", **volume}]}}
    (container,) = prepare_pod(upload, load_settings(), patch)["spec"]["containers"]
    assert container["resources"]["requests"].get("ephemeral-storage") == wanted


@pytest.mark.parametrize(
    ("mode", "setting", "wanted"),
    [
        ("w4a16", "1Gi", "7Gi"),
        ("w4a16", "20G", "20G"),
        ("fp8_block", "1Gi", "7Gi"),
        ("fp8", "1Gi", "1Gi"),
    ],
)
def test_a_pod_that_loads_the_model_gets_the_file_and_enough_memory(
    tmp_path, monkeypatch, mode, setting, wanted
):
    folder = write_model(tmp_path / "model", hidden_size=256, intermediate_size=256)
    plan = make_plan(folder, mode=mode, settings=load_settings())
    monkeypatch.setenv("PADDOCK_CALIBRATION_FILE", "s3://models/chats.jsonl")
    monkeypatch.setenv("PADDOCK_PREPARE_MEMORY", setting)
    upload = Upload("m", "ours", 1, PrepareSpec("image"), [], wants_gpu=True, plan=plan)
    (container,) = prepare_pod(upload, load_settings(), {})["spec"]["containers"]
    variables = {each["name"]: each["value"] for each in container["env"]}
    assert variables["PADDOCK_CALIBRATION_FILE"] == "s3://models/chats.jsonl"
    assert [each["memory"] for each in container["resources"].values()] == [wanted, wanted]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("PREPARE_NODE_SELECTOR", "gpu"),
        ("PREPARE_TOLERATIONS", "spot"),
        ("PREPARE_MEMORY", "16 GB"),
        ("NAMESPACE", "My_Space"),
    ],
)
def test_a_bad_setting_is_named(monkeypatch, name, value):
    monkeypatch.setenv(f"PADDOCK_{name}", value)
    with pytest.raises(InputError, match=f"PADDOCK_{name}"):
        load_settings()
