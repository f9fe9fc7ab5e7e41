"""What the statuses of an InferenceService and of pods mean."""

import json
import re
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Literal

from paddock.platforms.kubernetes.cluster import Json
from paddock.platforms.kubernetes.manifests import (
    CONVERTER,
    FETCHER,
    MODELS_SECRET,
    SERVER,
    UPLOADER,
)
from paddock.settings import Settings

_PULL = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")
_CREATE = ("CreateContainerConfigError", "CreateContainerError")
_PASSING = re.compile(
    r"time(d )?out|deadline exceeded|too ?many ?requests|rate limit|qps exceeded|exceeded quota"
    r"|connection reset|unexpected EOF|unavailable|bad gateway|context canceled",
    re.IGNORECASE,
)
_REFUSED = re.compile(
    r"RevisionFailed|FailedCreate|ReconcileFailed.*(denied the request| is invalid)", re.DOTALL
)
_DOWNLOADER = "storage-initializer"


@dataclass(frozen=True)
class Verdict:
    state: Literal["starting", "done", "failed"]
    detail: str = ""
    hint: str | None = None
    # A failure that another pod may not meet.
    may_pass: bool = False
    # The pod and container whose log says more, and whether it is that of the run before.
    log: tuple[str, str, bool] | None = None


def _condition(item: Json, kind: str) -> Json:
    conditions = item.get("status", {}).get("conditions") or []
    return next((each for each in conditions if each.get("type") == kind), {})


def _said(status: Json) -> str:
    parts = (status.get("reason"), status.get("message"))
    return ": ".join(str(part).strip().rstrip(".") for part in parts if part)


def _containers(pod: Json) -> list[Json]:
    status = pod.get("status", {})
    return [*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())]


def age(timestamp: str, now: float) -> float:
    return now - datetime.fromisoformat(timestamp).timestamp()


def _unstarted(pod: Json) -> Verdict | None:
    """Why a pod has no node, or one of its containers cannot be made."""
    scheduled = _condition(pod, "PodScheduled")
    if scheduled.get("status") == "False":
        hint = "Add a node that has room for it, or check its requests, selector and tolerations."
        return Verdict("starting", f"its pod cannot be scheduled ({_said(scheduled)})", hint)
    for container in _containers(pod):
        waiting = container.get("state", {}).get("waiting", {})
        if waiting.get("reason") in _PULL:
            detail = f"the image {container.get('image')} cannot be pulled ({_said(waiting)})"
            hint = "Check the image's name, and the service account's imagePullSecrets."
        elif waiting.get("reason") in _CREATE:
            detail = f"its container cannot be made ({_said(waiting)})"
            hint = "Check the secrets and volumes that the pod refers to."
        else:
            continue
        return Verdict("starting" if _PASSING.search(_said(waiting)) else "failed", detail, hint)
    return None


def _crash(pod: Json) -> Verdict | None:
    """One crash may be bad luck, and the kubelet restarts it at once. Two are a loop."""
    for container in _containers(pod):
        state, name = container.get("state", {}), container["name"]
        ended = state.get("terminated") or container.get("lastState", {}).get("terminated")
        is_done = name != SERVER and state.get("terminated", {}).get("exitCode") == 0
        loops = state.get("waiting", {}).get("reason") == "CrashLoopBackOff"
        if not (ended or loops) or is_done or container.get("ready"):
            continue
        ended = ended or {}
        log = (pod["metadata"]["name"], name, "terminated" not in state)
        if name == _DOWNLOADER:
            what = "the download of its weights"
            hint = f"Check the secret {MODELS_SECRET}: its keys, and the store's endpoint."
        else:
            what, hint = "its server" if name == SERVER else f"its container {name}", None
        if ended.get("reason") == "OOMKilled" and "running" not in state:
            hint = (
                "Raise storageInitializer's memoryLimit in KServe's inferenceservice-config."
                if name == _DOWNLOADER
                else "Raise its memory limit with PADDOCK_SERVICE_PATCH."
            )
            return Verdict("failed", f"{what} ran out of memory (OOMKilled)", hint, log=log)
        code = f"exit code {ended.get('exitCode', 'unknown')}"
        if loops or ("terminated" in state and container.get("restartCount")):
            return Verdict("failed", f"{what} is in CrashLoopBackOff, with {code}", hint, log=log)
        return Verdict("starting", f"{what} is restarting after {code}", hint, log=log)
    return None


def _progress(pod: Json) -> Verdict:
    running = [each["name"] for each in _containers(pod) if "running" in each.get("state", {})]
    for name, detail in ((SERVER, "loading the model"), (_DOWNLOADER, "downloading the weights")):
        if name in running:
            return Verdict("starting", detail, log=(pod["metadata"]["name"], name, False))
    return Verdict("starting", "its pod is starting, which includes pulling the image")


def is_ready(service: Json) -> bool:
    return _condition(service, "Ready").get("status") == "True" and bool(address(service))


def address(service: Json) -> str | None:
    """`status.url` is the ingress's, which a cluster-local service does not have."""
    url = service.get("status", {}).get("address", {}).get("url")
    return str(url).rstrip("/") if url else None


def judge_service(service: Json, pods: list[Json]) -> Verdict:
    """Of one that is not ready. `Ready: False` alone means little: a Deployment starts that way."""
    live = [pod for pod in pods if "deletionTimestamp" not in pod["metadata"]]
    live = [pod for pod in live if pod.get("status", {}).get("phase") != "Failed"]
    troubles = [found for pod in live if (found := _crash(pod) or _unstarted(pod))]
    if troubles:
        return max(troubles, key=lambda verdict: verdict.state == "failed")
    model = service.get("status", {}).get("modelStatus", {})
    failure, predictor = model.get("lastFailureInfo"), _condition(service, "PredictorReady")
    if failure and model.get("transitionStatus") in ("BlockedByFailedLoad", "InvalidSpec"):
        return Verdict("failed", f"KServe could not load the model ({_said(failure)})")
    if live:
        return _progress(live[0])
    if not service.get("status"):
        return Verdict("starting", "KServe has not taken it up", "Check that its controller runs.")
    # With Knative, the predictor only says that it has no revision, and this says why.
    if (revision := _condition(service, "PredictorConfigurationReady")).get("status") == "False":
        predictor = revision
    said = _said(predictor) or _said(_condition(service, "Ready"))
    is_refused = _REFUSED.match(said)
    if is_refused and predictor.get("status") == "False" and not _PASSING.search(said):
        return Verdict("failed", f"KServe cannot run its pod ({said})")
    return Verdict("starting", f"it has no pod ({said})" if said else "it has no pod")


def _reported(ended: Json) -> Verdict | None:
    """The error that `paddock prepare` left as its termination message."""
    try:
        error = json.loads(ended.get("message", ""))["error"]
        return Verdict("failed", error["message"], error["hint"], not error["permanent"])
    except (ValueError, KeyError, TypeError):
        return None


def started_containers(pod: Json) -> list[str]:
    """Those of a prepare pod's own containers that have a log, in the order that they run."""
    begun = {c["name"] for c in _containers(pod) if c.get("state", {}).keys() - {"waiting"}}
    return [name for name in (FETCHER, CONVERTER, UPLOADER) if name in begun]


def judge_upload(pod: Json, settings: Settings, now: float) -> Verdict:
    """A failure's detail is a whole sentence."""
    status, name = pod.get("status", {}), pod["metadata"]["name"]
    endings = {each["name"]: each.get("state", {}).get("terminated") for each in _containers(pod)}
    faulty = (each for each in (FETCHER, CONVERTER) if (endings.get(each) or {}).get("exitCode"))
    container = next(faulty, UPLOADER)
    ended, log = endings.get(container), (name, container, False)

    def failed(detail: str, hint: str | None = None, may_pass: bool = False) -> Verdict:
        return Verdict("failed", f"The pod {name} failed: {detail}.", hint, may_pass)

    if status.get("phase") == "Succeeded" or (ended and ended.get("exitCode") == 0):
        return Verdict("done")
    if ended and ended.get("reason") == "OOMKilled":
        memory = pod["spec"]["containers"][0].get("resources", {}).get("limits", {}).get("memory")
        detail = f"it ran out of memory (OOMKilled) at its limit of {memory}"
        return failed(detail, "Raise PADDOCK_PREPARE_MEMORY.")
    deadline = pod["spec"].get("activeDeadlineSeconds", settings.prepare_timeout)
    stuck, has_ended = _unstarted(pod), bool(ended) or status.get("phase") == "Failed"
    # The kubelet keeps the deadline, unless its node is lost.
    is_overdue = age(status["startTime"], now) > deadline + 60 if "startTime" in status else False
    if status.get("reason") == "DeadlineExceeded" or (is_overdue and not has_ended):
        detail = f"it passed its deadline of {deadline} s (DeadlineExceeded)"
        if stuck:
            return failed(f"{detail}, because {stuck.detail}", stuck.hint)
        return failed(detail, "Raise PADDOCK_PREPARE_TIMEOUT.")
    disruption = _condition(pod, "DisruptionTarget")
    if has_ended and (status.get("reason") or disruption.get("status") == "True"):
        return failed(f"its node stopped it ({_said(status) or _said(disruption)})", may_pass=True)
    if ended:
        what = "the engine's prepare command" if container == CONVERTER else "it"
        detail = f"{what} ended with exit code {ended.get('exitCode')} ({_said(ended)})"
        cannot_start = ended.get("reason") in ("StartError", "ContainerCannotRun")
        may_pass = not cannot_start and container != CONVERTER
        return _reported(ended) or replace(failed(detail, may_pass=may_pass), log=log)
    if has_ended:
        return failed("it ended before its container started", may_pass=True)
    if stuck and stuck.state == "failed":
        return failed(stuck.detail, stuck.hint)
    limit = settings.prepare_schedule_timeout
    if "startTime" not in status and age(pod["metadata"]["creationTimestamp"], now) > limit:
        cause = stuck or Verdict("starting", "no node has taken it")
        waited = f"after {limit} s (PADDOCK_PREPARE_SCHEDULE_TIMEOUT), {cause.detail}"
        return failed(waited.replace("its pod", "it"), cause.hint)
    return stuck or Verdict("starting")
