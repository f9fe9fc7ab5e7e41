"""What the statuses and events of pods mean."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from paddock.platforms.kubernetes.cluster import Json
from paddock.platforms.kubernetes.model_pod import ADAPTER_LOADER, FETCHER, MODELS_SECRET, SERVER

# Finds the events that warn about an object.
Warnings = Callable[[Json], list[Json]]

TRANSIENT = re.compile(
    r"time(d )?out|deadline exceeded|too ?many ?requests|rate limit|qps exceeded|exceeded quota"
    r"|connection reset|unexpected EOF|unavailable|bad gateway|context canceled",
    re.IGNORECASE,
)
_PULL = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")
_CREATE = ("CreateContainerConfigError", "CreateContainerError")
_NO_CLAIM = re.compile(r'persistentvolumeclaim "[^"]*" not found')
_PAST_OWN_LIMIT = re.compile(r"exceeds the .*limit|exceeded its local ephemeral storage limit")
_RECENT_SECONDS = 600
_VOLUME_HINT = (
    "Check the pod's volumes. The claim PADDOCK_MODEL_CACHE_CLAIM must be bound, "
    "and ReadWriteMany if models run on several nodes."
)


@dataclass(frozen=True)
class Diagnosis:
    state: Literal["starting", "done", "failed"]
    detail: str = ""
    hint: str | None = None
    # A failure that another pod may not meet.
    is_transient: bool = False
    # The pod and container whose log says more, and whether it is that of the run before.
    log: tuple[str, str, bool] | None = None
    lacks_a_node: bool = False


def condition(item: Json, kind: str) -> Json:
    conditions = item.get("status", {}).get("conditions") or []
    return next((each for each in conditions if each.get("type") == kind), {})


def said(status: Json) -> str:
    parts = (status.get("reason"), status.get("message"))
    return ": ".join(str(part).strip().rstrip(".") for part in parts if part)


def container_statuses(pod: Json) -> list[Json]:
    status = pod.get("status", {})
    return [*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())]


def age(timestamp: str, now: float) -> float:
    return now - datetime.fromisoformat(timestamp).timestamp()


def is_serving(pod: Json) -> bool:
    is_leaving = "deletionTimestamp" in pod["metadata"]
    return condition(pod, "Ready").get("status") == "True" and not is_leaving


def unstarted(pod: Json, warnings: Warnings = lambda _: []) -> Diagnosis | None:
    """Why a pod has no node, or one of its containers cannot be made."""
    scheduled = condition(pod, "PodScheduled")
    if scheduled.get("status") == "False":
        # The rest is about pods that the scheduler could not push out.
        cause = re.split(r"\.? (no new claims to deallocate, )?preemption:", said(scheduled))[0]
        hint = "Add a node that has room for it, or check its requests, selector and tolerations."
        return Diagnosis(
            "failed" if _NO_CLAIM.search(cause) else "starting",
            f"its pod cannot be scheduled ({cause})",
            _VOLUME_HINT if "volume" in cause.lower() else hint,
            lacks_a_node=True,
        )
    for container in container_statuses(pod):
        waiting = container.get("state", {}).get("waiting", {})
        if waiting.get("reason") in _PULL:
            detail = f"the image {container.get('image')} cannot be pulled ({said(waiting)})"
            hint = "Check the image's name, and the service account's imagePullSecrets."
        elif waiting.get("reason") in _CREATE:
            detail = f"its container cannot be made ({said(waiting)})"
            hint = "Check the secrets and volumes that the pod refers to."
        else:
            continue
        causes = [waiting]
        if waiting["reason"] == "ImagePullBackOff":
            # Before Kubernetes 1.32, a back-off does not repeat the error that led to it.
            causes += [event for event in warnings(pod) if event.get("reason") == "Failed"]
        is_transient = any(TRANSIENT.search(said(each)) for each in causes)
        return Diagnosis("starting" if is_transient else "failed", detail, hint)
    return None


def reported(ended: Json) -> Diagnosis | None:
    """The error that a `paddock` command left as its termination message."""
    try:
        error = json.loads(ended.get("message", ""))["error"]
        return Diagnosis("failed", error["message"], error["hint"], not error["permanent"])
    except (ValueError, KeyError, TypeError):
        return None


def _crash(pod: Json) -> Diagnosis | None:
    """One crash may be bad luck, and the kubelet restarts it at once. Two are a loop."""
    for container in container_statuses(pod):
        state, name = container.get("state", {}), container["name"]
        ended = state.get("terminated") or container.get("lastState", {}).get("terminated")
        is_done = name != SERVER and state.get("terminated", {}).get("exitCode") == 0
        loops = state.get("waiting", {}).get("reason") == "CrashLoopBackOff"
        if not (ended or loops) or is_done or container.get("ready"):
            continue
        ended = ended or {}
        loops = loops or container.get("restartCount", 0) + ("terminated" in state) > 1
        log = (pod["metadata"]["name"], name, "terminated" not in state)
        names = {SERVER: "its server", FETCHER: "the download of its weights"}
        what = names.get(name, f"its container {name}")
        if ended.get("reason") == "OOMKilled":
            hint = f"Raise the memory limit of the container {name} with PADDOCK_SERVICE_PATCH."
            return Diagnosis("failed", f"{what} ran out of memory (OOMKilled)", hint, log=log)
        if error := reported(ended):
            return Diagnosis(
                "starting" if error.is_transient and not loops else "failed",
                f"{what} failed: {error.detail.rstrip('.')}",
                f"{error.hint or ''} The pod reads with the secret {MODELS_SECRET}.".strip(),
            )
        code = f"exit code {ended.get('exitCode', 'unknown')}"
        if ended.get("reason") == "StartError":
            return Diagnosis("failed", f"{what} cannot be started ({said(ended)})")
        if loops:
            return Diagnosis("failed", f"{what} is in CrashLoopBackOff, with {code}", log=log)
        return Diagnosis("starting", f"{what} is restarting after {code}", None, True, log)
    return None


def _stopped(pods: list[Json], replicas: int, now: float) -> Diagnosis | None:
    """Pods that a node has evicted or refused. As with crashes, a second one is no accident."""

    def since_its_end(pod: Json) -> float:
        ended = condition(pod, "Ready").get("lastTransitionTime")
        return age(ended or pod["metadata"]["creationTimestamp"], now)

    # Stopped pods stay listed for weeks.
    pods = [pod for pod in pods if since_its_end(pod) < _RECENT_SECONDS]
    if not pods:
        return None
    newest = min(pods, key=since_its_end)
    cause = said(newest["status"]) or said(condition(newest, "DisruptionTarget"))
    is_lasting = len(pods) > replicas or _PAST_OWN_LIMIT.search(cause)
    hint = "Give the node more room, or change the pod's resources with PADDOCK_SERVICE_PATCH."
    detail = f"its node stopped its pod ({cause})"
    return Diagnosis("failed" if is_lasting else "starting", detail, hint)


def _progress(pod: Json, warnings: Warnings) -> Diagnosis:
    running = [c["name"] for c in container_statuses(pod) if "running" in c.get("state", {})]
    ready = [c["name"] for c in container_statuses(pod) if c.get("ready")]
    fetched = FETCHER in ready
    if SERVER in ready and ADAPTER_LOADER in running:
        log = (pod["metadata"]["name"], ADAPTER_LOADER, False)
        return Diagnosis("starting", "loading its adapters", log=log)
    if SERVER in running:
        return Diagnosis(
            "starting", "loading the model", log=(pod["metadata"]["name"], SERVER, False)
        )
    if FETCHER in running and not fetched:
        log = (pod["metadata"]["name"], FETCHER, False)
        return Diagnosis("starting", "fetching the weights", log=log)
    # A volume that does not come shows only in events.
    for event in warnings(pod) if not fetched else ():
        if event.get("reason") in ("FailedAttachVolume", "FailedMount"):
            return Diagnosis("starting", f"its pod lacks a volume ({said(event)})", _VOLUME_HINT)
    return Diagnosis("starting", "its pod is starting, which includes pulling the image")


def diagnose_pods(
    pods: list[Json], warnings: Warnings, replicas: int, now: float
) -> Diagnosis | None:
    """Why a service's pods are not ready. None if it has no pod to blame."""
    pods = [pod for pod in pods if "deletionTimestamp" not in pod["metadata"]]
    ended = [pod for pod in pods if pod.get("status", {}).get("phase") in ("Failed", "Succeeded")]
    live = [pod for pod in pods if pod not in ended and not is_serving(pod)]
    stopped = _stopped(ended, replicas, now)
    troubles = [found for pod in live if (found := _crash(pod) or unstarted(pod, warnings))]
    if troubles := [*troubles, *filter(None, [stopped])]:
        return max(troubles, key=lambda each: each.state == "failed")
    return _progress(live[0], warnings) if live else None
