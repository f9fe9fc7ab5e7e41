"""The prepare pod's life without Airflow, on a real API server and a real S3."""

import sys
import time
import uuid

import pytest

from paddock.errors import ConflictError, PaddockError, PermanentError
from paddock.installation import Installation
from paddock.ledger.runs import OwnershipLostError
from paddock.lifecycle import pod_leases
from paddock.lifecycle.submit import deploying, templating
from paddock.lifecycle.submit.registering import register
from paddock.lifecycle.submit.uploading import Uploader
from paddock.lifecycle.teardown import retiring
from paddock.store.progress import ProgressLine
from tests.support.cluster import PODS
from tests.support.cluster_stack import put_secrets
from tests.support.models import write_model
from tests.support.node import stand_in_node
from tests.support.servers import wait_for
from tests.support.stack import SMALL

pytestmark = pytest.mark.slow


class Bench:
    def __init__(self, api, node):
        self.api, self.node, self.shown = api, node, []
        self.installation = Installation()
        self.ledger = self.installation.ledger

    def register(self, **conf):
        conf = {"model_repo": "acme/tiny", "generation_params": SMALL, **conf}
        return register(self.installation, uuid.uuid4().hex, conf, "ada")

    def uploader(self, run):
        return Uploader(self.installation, run, self.shown.append)

    def create(self, manifest):
        self.api.call("POST", PODS, manifest)

    def start(self, run):
        return self.uploader(run).advance(self.create, was_started=False)

    def finish(self, run):
        wait_for(self.uploader(run).has_ended, "the pod's end", 120)
        assert self.uploader(run).advance(self.create, was_started=True) is None
        return self.ledger.runs.check(run).artifact

    def play(self, script):
        """Pods run this in place of `paddock prepare`."""
        self.node.program = lambda _: [sys.executable, "-c", script]

    def running_pod(self):
        return wait_for(lambda: next((p for p in self.node.started if p.is_running()), None), "it")

    def holds_nothing(self):
        leases = [each.lease_owner for each in self.ledger.artifacts.all()]
        return not self.api.pods() and not any(leases)


@pytest.fixture
def bench(api, s3_server, hub, monkeypatch, tmp_path):
    # SeaweedFS takes a second to set up a new bucket.
    store = f"s3://ready/{uuid.uuid4().hex}"
    for name, value in {**s3_server.env, "PADDOCK_STORE": store}.items():
        monkeypatch.setenv(name, value)
    hub.add("acme/tiny", write_model(tmp_path / "tiny"))
    put_secrets(api, s3_server, hub)
    with stand_in_node(api) as node:
        yield Bench(api, node)


def test_two_submissions_of_one_model_share_one_pod(bench):
    first, second = bench.register(), bench.register()
    assert (bench.start(first), bench.start(second)) == ("pod", "lease")
    assert not pod_leases.is_free(bench.installation, second)
    # The first run's task need not have come back for the second to go on.
    wait_for(lambda: pod_leases.is_free(bench.installation, second), "the lease", 120)
    assert bench.start(second) is None
    made = bench.finish(first)
    assert (made["cache_hit"], made["quantization_mode"]) == (False, "fp8")
    assert bench.ledger.runs.check(second).artifact == {**made, "cache_hit": True}
    assert len(bench.node.started) == 1
    assert bench.holds_nothing()


def test_only_a_calibration_asks_for_a_gpu(bench):
    bench.play("pass")
    for mode, gpus in (("none", None), ("fp8", None), ("w4a16", "1")):
        run = bench.register(quantization_mode=mode)
        bench.start(run)
        pod = bench.api.pods()[f"{bench.ledger.runs.check(run).service_name}-uploader"]
        assert pod["spec"]["containers"][0]["resources"]["limits"].get("nvidia.com/gpu") == gpus


def test_a_retry_reattaches_and_shows_each_line_once(bench):
    report = ProgressLine(activity="Preparing", done=5e8, total=2e9, bytes_per_second=9e6)
    bench.play(
        "import time\nfor n in range(40): print('same' if n % 2 else n); time.sleep(0.05)\n"
        f"print({report.model_dump_json()!r}); time.sleep(600)"
    )
    run = bench.register()
    bench.start(run)
    first = bench.uploader(run)
    wait_for(lambda: first.has_ended() or len(bench.shown) > 10, "some lines")
    assert bench.start(run) == "pod"
    later = bench.uploader(run)
    wait_for(lambda: later.has_ended() or "Preparing" in bench.shown[-1], "all lines")
    expected = ["same" if n % 2 else str(n) for n in range(40)]
    assert [line.partition("] ")[2] for line in bench.shown[:-1]] == expected
    stored = [line.text for line in bench.ledger.logs.read(run.submission_id)]
    assert stored[-41:] == bench.shown
    assert stored[-1].endswith("] Preparing: 500.0 MB of 2.00 GB (25%), 9.0 MB/s")
    assert bench.ledger.runs.check(run).progress == {"done": 5e8, "total": 2e9, "unit": "bytes"}
    assert len(bench.node.started) == 1


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("memory", r"out of memory \(OOMKilled\) at its limit of 4Gi"),
        ("image", "the image paddock-prepare:0.3.0 cannot be pulled"),
        ("room", "cannot be scheduled .*Insufficient nvidia.com/gpu"),
        ("time", "deadline of 1 s"),
        ("silence", "succeeded, but .* has no manifest"),
    ],
)
def test_a_pod_that_cannot_work_fails_for_good_and_is_removed(bench, fault, cause):
    settings, run = bench.installation.settings, bench.register()
    bench.play("pass" if fault == "silence" else "import time; time.sleep(600)")
    if fault == "image":
        bench.node.unpullable.add("uploader")
    elif fault == "room":
        bench.node.unschedulable.add("uploader")
        settings.prepare_schedule_timeout = 3
    elif fault == "time":
        settings.prepare_timeout = 1
    bench.start(run)
    if fault == "memory":
        bench.running_pod().run_out_of_memory()
    with pytest.raises(PermanentError, match=cause):
        bench.finish(run)
    assert bench.holds_nothing()


def test_the_pods_own_error_arrives_with_its_hint(bench, s3_server, hub):
    bench.api.put_secret("paddock-prepare", s3_server.env | hub.env | {"AWS_ACCESS_KEY_ID": "no"})
    run = bench.register()
    bench.start(run)
    with pytest.raises(PermanentError, match="InvalidAccessKeyId") as failure:
        bench.finish(run)
    assert "AWS_*" in failure.value.hint


def test_a_pod_that_is_deleted_or_dies_is_replaced_by_the_retry(bench):
    run = bench.register()
    for script, cause in (("exit('Segfault')", "exit code 1(?s:.*)Segfault"), (None, "deleted")):
        bench.play(script or "import time; time.sleep(600)")
        assert bench.start(run) == "pod"
        if script is None:
            bench.api.call("DELETE", PODS, {"gracePeriodSeconds": 0})
        with pytest.raises(PaddockError, match=cause) as failure:
            bench.finish(run)
        assert not isinstance(failure.value, PermanentError)
        assert bench.holds_nothing()


@pytest.mark.parametrize("end", ["rollback", "teardown"])
def test_ending_a_submission_stops_its_pod_before_its_weights_go(bench, end):
    bench.play("import time; time.sleep(600)")
    run = bench.register()
    bench.start(run)
    pod, installation = bench.running_pod(), bench.installation
    installation.location(bench.ledger.runs.check(run).artifact_reference).write_bytes("a", b"half")
    if end == "rollback":
        retiring.roll_back(installation, run, "Cancelled.")
    else:
        retiring.tear_down(installation, run.submission_id, "a test")
    assert not pod.is_running()
    assert (bench.api.pods(), bench.ledger.artifacts.all()) == ({}, [])
    assert installation.store.children() == []


def test_a_waiting_run_takes_over_from_one_that_has_lost_its_submission(bench):
    bench.play("import time; time.sleep(600)")
    first, second = bench.register(), bench.register()
    bench.start(first)
    pod = bench.running_pod()
    bench.ledger.runs.begin_rollback(first, "Its rollback was killed after this.")
    assert bench.start(second) == "pod"
    assert not pod.is_running()
    assert list(bench.api.pods()) == [f"{bench.ledger.runs.check(second).service_name}-uploader"]


def test_a_holder_that_never_made_its_pod_is_not_waited_for_long(bench, monkeypatch):
    first, second = bench.register(), bench.register()
    bench.uploader(first).advance(lambda manifest: None, was_started=False)
    assert bench.start(second) == "lease"
    clock = time.time
    monkeypatch.setattr(time, "time", lambda: clock() + 301)
    assert pod_leases.is_free(bench.installation, second)


def test_a_try_cut_off_after_a_cache_hit_keeps_nobody_waiting(bench, monkeypatch):
    first, second, third = (bench.register() for _ in range(3))
    bench.start(first)
    bench.finish(first)
    with monkeypatch.context() as patch:
        patch.setattr(pod_leases, "end", lambda *_: sys.exit())
        with pytest.raises(SystemExit):
            bench.start(second)
    assert bench.start(third) == "lease"
    assert bench.start(second) is None
    assert bench.holds_nothing()
    assert bench.start(third) is None


def test_a_pod_made_just_after_the_rollback_is_removed_again(bench):
    run = bench.register()

    def create_late(manifest):
        retiring.roll_back(bench.installation, run, "Cancelled.")
        bench.create(manifest)

    with pytest.raises(OwnershipLostError):
        bench.uploader(run).advance(create_late, was_started=False)
    assert bench.holds_nothing()


def test_someone_elses_pod_of_that_name_is_left_alone(bench):
    run = bench.register()
    name = f"{bench.ledger.runs.check(run).service_name}-uploader"
    bench.node.unschedulable.add(name)
    spec = {"serviceAccountName": "paddock-prepare", "containers": [{"name": "a", "image": "a"}]}
    bench.create({"metadata": {"name": name}, "spec": spec})
    with pytest.raises(ConflictError, match="did not make it"):
        bench.start(run)
    retiring.roll_back(bench.installation, run, "It failed.")
    assert list(bench.api.pods()) == [name]


def test_a_misspelt_patch_and_a_model_that_cannot_fit_start_no_pod(bench, tmp_path):
    settings = bench.installation.settings
    settings.prepare_patch = tmp_path / "patch.yaml"
    settings.prepare_patch.write_text("spec: {priorityClass: low}")
    with pytest.raises(PermanentError, match="priorityClass"):
        bench.start(bench.register())
    settings.gpu_memory = 1e-6
    with pytest.raises(PermanentError, match="PADDOCK_MAX_GPUS_PER_MODEL"):
        bench.start(bench.register())
    assert bench.holds_nothing()
    assert bench.node.started == []


def test_a_service_that_never_gets_ready_fails_at_the_timeout_with_its_log(bench):
    run, installation = bench.register(), bench.installation
    bench.start(run)
    bench.finish(run)
    installation.settings.vllm_streaming = True
    installation.settings.max_submissions_per_service = 1
    bench.play("import time; print('Capturing CUDA graphs'); time.sleep(600)")
    templating.template(installation, run)
    deploying.deploy(installation, run)
    wait_for(lambda: any(pod.main.log for pod in bench.node.pods("predictor")), "the server")
    reasons = []
    wait_for(
        lambda: deploying.is_ready(installation, run, reasons.append) or "loading" in reasons[-1],
        "its status",
    )
    installation.settings.ready_timeout = 5
    bench.ledger.runs.update(run, stage_started_at=time.time() - 6)
    with pytest.raises(PermanentError, match=r"after 5 s: loading the model(?s:.*)CUDA graphs"):
        deploying.is_ready(installation, run)
