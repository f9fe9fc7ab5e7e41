"""Statuses that the stand-in node does not produce, as the kubelet and KServe write them."""

import json
from datetime import datetime

import pytest

from paddock.platforms.kubernetes.deployment import DeploymentMode
from paddock.platforms.kubernetes.diagnosis import diagnose_pods
from paddock.platforms.kubernetes.kserve import KServeMode
from paddock.platforms.kubernetes.prepare_diagnosis import judge_upload
from paddock.settings import load_settings

START = "2026-01-01T00:00:00Z"
NOW = datetime.fromisoformat(START).timestamp()
CRASHED = {"terminated": {"exitCode": 1, "reason": "Error"}}
LOOPING = {"waiting": {"reason": "CrashLoopBackOff"}}
SLOW_REGISTRY = {"waiting": {"reason": "ErrImagePull", "message": "429 Too Many Requests"}}
NO_SECRET = {"waiting": {"reason": "CreateContainerConfigError", "message": 'secret "x" not found'}}
UNSCHEDULABLE = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
NO_CLAIM = {"message": 'persistentvolumeclaim "cache" not found'}
BLOCKED = {
    "transitionStatus": "BlockedByFailedLoad",
    "lastFailureInfo": {"reason": "ModelLoadFailed", "message": "no such bucket"},
}


def pod(state=None, name="kserve-container", last=None, **status):
    if state:
        container = {"name": name, "image": "image:1", "state": state, "lastState": last or {}}
        status["containerStatuses"] = [container]
    meta = {"name": "p", "creationTimestamp": START}
    return {"metadata": meta, "spec": {"activeDeadlineSeconds": 100}, "status": status}


def evicted(message):
    return pod(CRASHED, phase="Failed", reason="Evicted", message=message)


def fetch_error(permanent):
    error = {"message": "S3 said no.", "hint": None, "permanent": permanent}
    return {"terminated": {"exitCode": 1, "message": json.dumps({"error": error})}}


def service(reason="MinimumReplicasUnavailable", message="", **status):
    condition = {"type": "PredictorReady", "status": "False", "reason": reason, "message": message}
    return {"status": {"conditions": [condition], **status}}


def failed_revision(message):
    found = service("RevisionMissing", "Configuration does not have any ready Revision.")
    cause = {"status": "False", "reason": "RevisionFailed", "message": message}
    found["status"]["conditions"].append({"type": "PredictorConfigurationReady", **cause})
    return found


@pytest.mark.parametrize(
    ("found", "pods", "state", "detail"),
    [
        ({}, [], "starting", "KServe has not taken it up"),
        (service("ProgressDeadlineExceeded"), [pod({"running": {}})], "starting", "loading"),
        (service("RevisionFailed"), [pod(conditions=[UNSCHEDULABLE])], "starting", "Unschedulable"),
        (service("RevisionFailed", "Unable to fetch image"), [], "failed", "Unable to fetch image"),
        (failed_revision(""), [pod(conditions=[UNSCHEDULABLE])], "starting", "Unschedulable"),
        (failed_revision("Unable to fetch image"), [], "failed", "Unable to fetch image"),
        (service("ReconcileFailed", "webhook denied the request: x"), [], "failed", "denied"),
        (service("ReconcileFailed", "the object has been modified"), [], "starting", "modified"),
        (service("FailedCreate", "serviceaccount not found"), [], "failed", "serviceaccount"),
        (service("FailedCreate", "exceeded quota: gpus"), [], "starting", "exceeded quota"),
        (service(modelStatus=BLOCKED), [], "starting", "no pod"),
        (service(modelStatus=BLOCKED), [pod({"running": {}})], "starting", "loading"),
        (
            service(modelStatus=BLOCKED | {"transitionStatus": "InvalidSpec"}),
            [],
            "failed",
            "bucket",
        ),
        (service(modelStatus=BLOCKED), [pod(CRASHED)], "starting", "restarting after exit code 1"),
        (service(), [pod({"running": {}}), pod(LOOPING, last=CRASHED)], "failed", "CrashLoop"),
        (service(), [pod(LOOPING, "fetch", CRASHED)], "failed", "the download"),
        (service(), [pod(LOOPING, last={"terminated": {"reason": "OOMKilled"}})], "failed", "OOM"),
        (service(), [pod(SLOW_REGISTRY)], "starting", "Too Many Requests"),
        (service(), [pod(NO_SECRET)], "failed", 'secret "x" not found'),
        (
            service(),
            [pod({"running": {}}, last={"terminated": {"reason": "OOMKilled"}})],
            "failed",
            "OOM",
        ),
        (service(), [evicted("The node was low on memory"), pod()], "starting", "low on memory"),
        (service(), [evicted("The node was low on memory")] * 2, "failed", "low on memory"),
        (service(), [evicted("Usage of EmptyDir volume exceeds the limit")], "failed", "Evicted"),
        (service(), [pod(fetch_error(permanent=True), "fetch")], "failed", "failed: S3 said no"),
        (service(), [pod(fetch_error(permanent=False), "fetch")], "starting", "S3 said no"),
        (service(), [pod(conditions=[UNSCHEDULABLE | NO_CLAIM])], "failed", '"cache" not found'),
    ],
)
def test_a_service_fails_early_only_if_waiting_cannot_help(found, pods, state, detail):
    diagnosis = diagnose_pods(pods, lambda _: [], 1, NOW) or KServeMode().diagnose(
        found, lambda _: []
    )
    assert diagnosis.state == state
    assert detail in diagnosis.detail


def test_old_evictions_and_one_for_each_replica_are_no_failure():
    pods = [evicted("Node shutdown"), evicted("Node shutdown"), pod({"running": {}})]
    assert diagnose_pods(pods, lambda _: [], 1, NOW + 3600).detail == "loading the model"
    assert diagnose_pods(pods, lambda _: [], 2, NOW).state == "starting"


def test_a_back_off_is_waited_out_if_its_events_say_that_the_registry_throttles():
    pods, event = [pod({"waiting": {"reason": "ImagePullBackOff"}})], {"reason": "Failed"}
    for message, state in (("429 Too Many Requests", "starting"), ("not found", "failed")):
        event["message"] = message
        assert diagnose_pods(pods, lambda _: [event], 1, NOW).state == state


def test_a_volume_that_another_node_holds_is_found_in_the_events():
    event = {"reason": "FailedAttachVolume", "message": "Multi-Attach error"}
    diagnosis = diagnose_pods([pod()], lambda _: [event], 1, NOW)
    assert "Multi-Attach" in diagnosis.detail
    assert "ReadWriteMany" in diagnosis.hint


@pytest.mark.parametrize(
    ("message", "state"), [("violates PodSecurity", "failed"), ("exceeded quota", "starting")]
)
def test_a_deployment_that_cannot_make_its_pod_says_why(message, state):
    failure = {"type": "ReplicaFailure", "status": "True", "message": message}
    diagnosis = DeploymentMode().diagnose({"status": {"conditions": [failure]}}, lambda _: [])
    assert (diagnosis.state, message in diagnosis.detail) == (state, True)


@pytest.mark.parametrize(
    ("found", "age", "state", "is_transient", "detail"),
    [
        (pod(conditions=[UNSCHEDULABLE]), 1799, "starting", False, "cannot be scheduled"),
        (pod(conditions=[UNSCHEDULABLE]), 1801, "failed", False, "cannot be scheduled"),
        (pod(), 1801, "failed", False, "no node has taken it"),
        (pod({"running": {}}, "base", startTime=START), 99, "starting", False, ""),
        (pod({"running": {}}, "base", startTime=START), 200, "failed", False, "deadline of 100 s"),
        (pod(SLOW_REGISTRY, "base", startTime=START), 200, "failed", False, "cannot be pulled"),
        (pod(phase="Failed", reason="DeadlineExceeded"), 1, "failed", False, "DeadlineExceeded"),
        (pod(phase="Failed", reason="Evicted", message="low on disk"), 1, "failed", True, "disk"),
        (pod(CRASHED, "base", phase="Failed"), 1, "failed", True, "exit code 1"),
        # An injected sidecar can keep the pod running after the work is done.
        (pod({"terminated": {"exitCode": 0}}, "base", phase="Running"), 1, "done", False, ""),
    ],
)
def test_a_prepare_pod_is_retried_only_if_another_may_pass(found, age, state, is_transient, detail):
    diagnosis = judge_upload(found, load_settings(), NOW + age)
    assert (diagnosis.state, diagnosis.is_transient) == (state, is_transient)
    assert detail in diagnosis.detail
