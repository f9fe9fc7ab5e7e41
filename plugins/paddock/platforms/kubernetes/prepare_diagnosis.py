"""What the status of a prepare pod means."""

from dataclasses import replace

from paddock.platforms.kubernetes.cluster import Json
from paddock.platforms.kubernetes.diagnosis import (
    Diagnosis,
    Warnings,
    age,
    condition,
    container_statuses,
    reported,
    said,
    unstarted,
)
from paddock.platforms.kubernetes.prepare_pod import CONVERTER, FETCHER, UPLOADER
from paddock.settings import Settings


def started_containers(pod: Json) -> list[str]:
    """Those of a prepare pod's own containers that have a log, in the order that they run."""
    begun = {c["name"] for c in container_statuses(pod) if c.get("state", {}).keys() - {"waiting"}}
    return [name for name in (FETCHER, CONVERTER, UPLOADER) if name in begun]


def judge_upload(
    pod: Json, settings: Settings, now: float, warnings: Warnings = lambda _: []
) -> Diagnosis:
    """A failure's detail is a whole sentence."""
    status, name = pod.get("status", {}), pod["metadata"]["name"]
    endings = {
        each["name"]: each.get("state", {}).get("terminated") for each in container_statuses(pod)
    }
    faulty = (each for each in (FETCHER, CONVERTER) if (endings.get(each) or {}).get("exitCode"))
    container = next(faulty, UPLOADER)
    ended, log = endings.get(container), (name, container, False)

    def failed(detail: str, hint: str | None = None, is_transient: bool = False) -> Diagnosis:
        return Diagnosis("failed", f"The pod {name} failed: {detail}.", hint, is_transient)

    if status.get("phase") == "Succeeded" or (ended and ended.get("exitCode") == 0):
        return Diagnosis("done")
    if ended and ended.get("reason") == "OOMKilled":
        memory = pod["spec"]["containers"][0].get("resources", {}).get("limits", {}).get("memory")
        detail = f"it ran out of memory (OOMKilled) at its limit of {memory}"
        return failed(detail, "Raise PADDOCK_PREPARE_MEMORY.")
    deadline = pod["spec"].get("activeDeadlineSeconds", settings.prepare_timeout)
    stuck, has_ended = unstarted(pod, warnings), bool(ended) or status.get("phase") == "Failed"
    # The kubelet keeps the deadline, unless its node is lost.
    is_overdue = age(status["startTime"], now) > deadline + 60 if "startTime" in status else False
    if status.get("reason") == "DeadlineExceeded" or (is_overdue and not has_ended):
        detail = f"it passed its deadline of {deadline} s (DeadlineExceeded)"
        if stuck:
            return failed(f"{detail}, because {stuck.detail}", stuck.hint)
        return failed(detail, "Raise PADDOCK_PREPARE_TIMEOUT.")
    disruption = condition(pod, "DisruptionTarget")
    if has_ended and (status.get("reason") or disruption.get("status") == "True"):
        return failed(
            f"its node stopped it ({said(status) or said(disruption)})", is_transient=True
        )
    if ended:
        what = "the engine's prepare command" if container == CONVERTER else "it"
        detail = f"{what} ended with exit code {ended.get('exitCode')} ({said(ended)})"
        cannot_start = ended.get("reason") in ("StartError", "ContainerCannotRun")
        is_transient = not cannot_start and container != CONVERTER
        return reported(ended) or replace(failed(detail, is_transient=is_transient), log=log)
    if has_ended:
        return failed("it ended before its container started", is_transient=True)
    if stuck and stuck.state == "failed":
        return failed(stuck.detail, stuck.hint)
    limit = settings.prepare_schedule_timeout
    if "startTime" not in status and age(pod["metadata"]["creationTimestamp"], now) > limit:
        cause = stuck or Diagnosis("starting", "no node has taken it")
        waited = f"after {limit} s (PADDOCK_PREPARE_SCHEDULE_TIMEOUT), {cause.detail}"
        return failed(waited.replace("its pod", "it"), cause.hint)
    return stuck or Diagnosis("starting")
