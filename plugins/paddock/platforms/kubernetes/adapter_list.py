"""A service's adapters: a ConfigMap lists them, and a sidecar in each pod says how they fare.

The ConfigMap has no owner, so it outlasts a Deployment that is deleted and made again.
"""

import contextlib
import time

from pydantic import ValidationError

from paddock.errors import ConflictError, PaddockError
from paddock.platforms.adapters import AdapterState, AdapterStates, WantedAdapter, file_name
from paddock.platforms.kubernetes import labels
from paddock.platforms.kubernetes.cluster import (
    CONFIG_MAPS,
    PODS,
    AbsentError,
    ChangedError,
    Cluster,
    Json,
)
from paddock.platforms.kubernetes.diagnosis import is_serving
from paddock.platforms.kubernetes.model_pod import ADAPTER_LOADER, adapter_list_name
from paddock.platforms.service import Observation, Service

_NUDGE = "paddock/adapters-changed"
_LOG_LINES = 100


def remove_list(cluster: Cluster, name: str, installation: str, attempt: int) -> None:
    which = (adapter_list_name(name), installation, attempt)
    cluster.remove(CONFIG_MAPS, lambda: labels.own(cluster, CONFIG_MAPS, *which))


class AdapterList:
    def __init__(self, cluster: Cluster, service: Service) -> None:
        self._cluster, self._service = cluster, service
        self._name = adapter_list_name(service.name)
        self._owner = (service.installation, service.attempt)

    def _find(self) -> Json | None:
        found = self._cluster.get(CONFIG_MAPS, self._name)
        return found if found and labels.owner(found) == self._owner else None

    def ensure(self) -> None:
        cluster, service = self._cluster, self._service
        remove_list(cluster, service.name, service.installation, service.attempt - 1)
        if found := cluster.get(CONFIG_MAPS, self._name):
            if labels.owner(found)[0] != service.installation:
                raise ConflictError(
                    f"The ConfigMap {self._name} exists, and this ledger did not make it.",
                    "Rename that ConfigMap, or resubmit for a new name.",
                )
            return
        own = labels.labels(service.installation, service.name, service.attempt, labels.ADAPTERS)
        meta = {"name": self._name, "labels": own}
        # Another caller may make it meanwhile.
        with contextlib.suppress(ChangedError):
            cluster.create(CONFIG_MAPS, {"apiVersion": "v1", "kind": "ConfigMap", "metadata": meta})

    def get(self, name: str) -> WantedAdapter | None:
        text = (self._find() or {}).get("data", {}).get(file_name(name))
        return WantedAdapter.model_validate_json(text) if text else None

    def put(self, name: str, adapter: WantedAdapter | None) -> None:
        """A patch of one key, so that callers at the same time lose none of each other's."""
        if found := self._find():
            patch = {
                "metadata": {"uid": found["metadata"]["uid"]},
                "data": {file_name(name): adapter and adapter.model_dump_json()},
            }
            with contextlib.suppress(AbsentError):
                self._cluster.call("PATCH", self._cluster.path(CONFIG_MAPS, self._name), patch)
            for pod in self._pods():
                self._nudge(pod)

    def _pods(self) -> list[Json]:
        pods = labels.own_pods(self._cluster, self._service.name, *self._owner, labels.MODEL)
        return [pod for pod in pods if labels.owner(pod) == self._owner]

    def _nudge(self, pod: Json) -> None:
        """A kubelet updates a pod's copy of a ConfigMap once a minute, or when the pod changes."""
        patch = {"metadata": {"annotations": {_NUDGE: f"{time.time():.3f}"}}}
        with contextlib.suppress(PaddockError):
            self._cluster.call("PATCH", self._cluster.path(PODS, pod["metadata"]["name"]), patch)

    def observe(self, adapter: WantedAdapter, endpoint: str | None) -> Observation:
        """It is ready once it is in every pod that gets requests."""
        waits_for = None if (pods := list(filter(is_serving, self._pods()))) else "it has no pod"
        for pod in pods:
            if (seen := self._states(pod).get(adapter.id)) is None:
                self._nudge(pod)
                waits_for = "its pod has not heard of the adapter yet"
            elif seen.state == "failed":
                return Observation("failed", endpoint, seen.detail, seen.hint)
            elif seen.state == "starting":
                waits_for = seen.detail
        return Observation("starting" if waits_for else "ready", endpoint, waits_for or "")

    def _states(self, pod: Json) -> dict[str, AdapterState]:
        """From the log, which takes no open port, and no rights for the pod."""
        with contextlib.suppress(AbsentError):
            name = pod["metadata"]["name"]
            log = self._cluster.read_log(name, ADAPTER_LOADER, tailLines=_LOG_LINES)
            for line in reversed(log.splitlines()):
                with contextlib.suppress(ValidationError):
                    return AdapterStates.model_validate_json(line).adapters
        return {}
