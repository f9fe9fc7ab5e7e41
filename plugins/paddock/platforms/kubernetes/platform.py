"""Apply, observe and delete InferenceServices."""

import contextlib
import time
from typing import Any

from paddock.errors import ConflictError, PaddockError
from paddock.platforms.kubernetes import diagnosis, labels
from paddock.platforms.kubernetes.cluster import (
    PODS,
    SERVICES,
    Cluster,
    Json,
    NotInstalledError,
    wait_until_gone,
)
from paddock.platforms.kubernetes.manifests import inference_service
from paddock.platforms.kubernetes.patches import read_patch
from paddock.platforms.service import Listed, Observation, Service
from paddock.settings import Settings

# Knative lets a pod finish its requests for up to ten minutes.
DELETE_SECONDS = 660.0
_LAST_LINES = 40


def find_pods(
    cluster: Cluster, name: str, installation: str, attempt: int, role: str
) -> list[Json]:
    pods = cluster.items(cluster.path(PODS), labels.selector(installation, name, role))
    return labels.up_to(pods, installation, attempt)


def remove_uploader(cluster: Cluster, name: str, installation: str, attempt: int) -> None:
    def find() -> list[Json]:
        return find_pods(cluster, name, installation, attempt, labels.PREPARE)

    cluster.remove(PODS, find, DELETE_SECONDS)


def last_lines(cluster: Cluster, verdict: diagnosis.Verdict) -> list[str]:
    if verdict.log:
        pod, container, previous = verdict.log
        # The log goes with its node, and the verdict stands without it.
        with contextlib.suppress(PaddockError):
            text = cluster.read_log(pod, container, previous=previous, tailLines=_LAST_LINES)
            return [line[:500] for line in text.splitlines() if line.strip()]
    return []


class KServePlatform:
    def __init__(self, cluster: Cluster, settings: Settings) -> None:
        self._cluster, self._settings = cluster, settings

    def render(self, service: Service) -> dict[str, Any]:
        return inference_service(service, self._settings, read_patch(self._settings.service_patch))

    def apply(self, service: Service) -> None:
        cluster, manifest = self._cluster, self.render(service)
        if found := cluster.get(SERVICES, service.name):
            installation, attempt = labels.owner(found)
            if installation != service.installation:
                raise ConflictError(
                    f"The InferenceService {service.name} exists, and this ledger did not make it.",
                    "Give each installation its own PADDOCK_NAMESPACE, or resubmit for a new name.",
                )
            if attempt > service.attempt:
                return
            if self._judge(service, found).state in ("absent", "failed"):
                # After an update, `Ready` would still be true of an earlier attempt's pods. And a
                # pod that keeps crashing would stay on its node, and wait up to five minutes.
                self._delete_service(service.name, service.installation, attempt)
                found = None
            else:
                manifest["metadata"]["uid"] = found["metadata"]["uid"]
        # Each attempt is its own field manager, so one that has lost a race to make the service
        # meets a conflict on the labels, and does not take the service over.
        cluster.call(
            "PATCH",
            cluster.path(SERVICES, service.name),
            manifest,
            fieldManager=f"paddock-{service.installation}-{service.attempt}",
            fieldValidation="Strict",
            force=found is not None,
        )

    def observe(self, service: Service) -> Observation:
        try:
            found = self._cluster.get(SERVICES, service.name)
        except NotInstalledError as error:
            # It was there for `apply`, so this is an API server that is still starting.
            raise PaddockError(error.message, error.hint) from None
        return self._judge(service, found)

    def _judge(self, service: Service, found: Json | None) -> Observation:
        cluster = self._cluster
        if (
            found is None
            or labels.owner(found) != (service.installation, service.attempt)
            or "deletionTimestamp" in found["metadata"]
        ):
            return Observation("absent")
        endpoint = diagnosis.address(found)
        if diagnosis.is_ready(found):
            return Observation("ready", endpoint)
        pods = find_pods(cluster, service.name, service.installation, service.attempt, labels.MODEL)
        own = [pod for pod in pods if labels.owner(pod)[1] == service.attempt]
        verdict = diagnosis.judge_service(found, own)
        # A log comes by way of its node, which is too much to ask at each look of a long wait.
        waited = diagnosis.age(found["metadata"]["creationTimestamp"], time.time())
        is_last_look = verdict.state == "failed" or waited > self._settings.ready_timeout - 30
        return Observation(
            "failed" if verdict.state == "failed" else "starting",
            endpoint,
            verdict.detail,
            verdict.hint,
            last_lines(cluster, verdict) if is_last_look else [],
        )

    def delete(self, name: str, installation: str, attempt: int) -> None:
        """The prepare pod goes too, so that nothing writes to the store afterwards."""
        remove_uploader(self._cluster, name, installation, attempt)
        with contextlib.suppress(NotInstalledError):
            self._delete_service(name, installation, attempt)

    def _delete_service(self, name: str, installation: str, attempt: int) -> None:
        cluster = self._cluster

        def service() -> list[Json]:
            found = cluster.get(SERVICES, name)
            return labels.up_to([found] if found else [], installation, attempt)

        def pods() -> list[Json]:
            return find_pods(cluster, name, installation, attempt, labels.MODEL)

        cluster.remove(SERVICES, service, DELETE_SECONDS)
        # Its GPUs are free only once the garbage collector has ended its pods.
        wait_until_gone(PODS, pods, DELETE_SECONDS)

    def evict(self, artifact_uri: str) -> None:
        """A pod's copy of the weights goes with the pod."""

    def list(self) -> list[Listed]:
        found = self._cluster.items(self._cluster.path(SERVICES), labels.INSTALLATION)
        owners = ((item["metadata"]["name"], *labels.owner(item)) for item in found)
        return [Listed(name, owner, attempt) for name, owner, attempt in owners if owner]
