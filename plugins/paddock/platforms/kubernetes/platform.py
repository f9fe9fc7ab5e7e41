"""Make, observe and delete services on a cluster, in either mode."""

import contextlib
import time
from collections.abc import Iterator
from functools import partial
from typing import Any, Protocol

from httpx import URL

from paddock.errors import ConflictError, PaddockError
from paddock.platforms.adapters import WantedAdapter
from paddock.platforms.kubernetes import labels
from paddock.platforms.kubernetes.adapter_list import AdapterList, remove_list
from paddock.platforms.kubernetes.cache_cleaner import cleaner_pod, run_cleaner
from paddock.platforms.kubernetes.cluster import (
    CLAIMS,
    CONFIG_MAPS,
    DISRUPTION_BUDGETS,
    PODS,
    AbsentError,
    ChangedError,
    Cluster,
    Json,
    Kind,
    MissingRightError,
    NotInstalledError,
    wait_until_gone,
)
from paddock.platforms.kubernetes.containers import require_s3
from paddock.platforms.kubernetes.deployment import DeploymentMode
from paddock.platforms.kubernetes.diagnosis import (
    Diagnosis,
    Warnings,
    age,
    diagnose_pods,
    is_serving,
)
from paddock.platforms.kubernetes.kserve import KServeMode
from paddock.platforms.kubernetes.logs import last_lines
from paddock.platforms.kubernetes.model_pod import PORT, disruption_budget
from paddock.platforms.kubernetes.patches import merge, pod_part, read_patch
from paddock.platforms.service import Listed, Observation, Service
from paddock.settings import Settings


class ServingMode(Protocol):
    """The object that keeps a service's pods running. `found` is that object, as it is now."""

    kind: Kind

    def manifest(self, service: Service, settings: Settings, patch: Json) -> Json: ...

    def scaling(self, replicas: int) -> Json | None:
        """The patch that gives it that many pods. None if only deleting it can."""

    def expose(self, cluster: Cluster, found: Json) -> None:
        """Give it an address, unless it has one."""

    def withdraw(self, cluster: Cluster, name: str, installation: str, attempt: int) -> None:
        """Undo `expose`."""

    def address(self, cluster: Cluster, found: Json) -> str | None: ...

    def is_ready(self, found: Json) -> bool: ...

    def diagnose(self, found: Json, warnings: Warnings) -> Diagnosis:
        """Why it is not ready, where no pod tells."""


MODES: dict[str, ServingMode] = {"kserve": KServeMode(), "deployment": DeploymentMode()}


def remove_uploader(cluster: Cluster, name: str, installation: str, attempt: int) -> None:
    cluster.remove(
        PODS, lambda: labels.own_pods(cluster, name, installation, attempt, labels.PREPARE)
    )


class KubernetesPlatform:
    """A service stays in the mode in which it was made, so both modes may be in use at once."""

    def __init__(self, cluster: Cluster, settings: Settings) -> None:
        self._cluster, self._settings = cluster, settings

    def render(self, service: Service) -> dict[str, Any]:
        patch = read_patch(self._settings.service_patch)
        return MODES[service.serving].manifest(service, self._settings, patch)

    def apply(self, service: Service) -> None:
        cluster, mode = self._cluster, MODES[service.serving]
        which = (service.name, service.installation, service.attempt)
        if service.replicas:
            self._make(service)
        if (patch := mode.scaling(service.replicas)) is None:
            self._delete_service(*which)
        for found in labels.own(cluster, mode.kind, *which) if patch else ():
            if merge(found, patch) != found:
                self._mark_surplus(service)
                cluster.call("PATCH", cluster.path(mode.kind, service.name), patch)
        # GPUs are free only once the pods have ended.
        wait_until_gone(PODS, lambda: self._pods(service)[service.replicas :])

    def _pods(self, service: Service) -> list[Json]:
        """Those that hold a node's room: the ones that answer first, and of those the oldest."""
        which = (service.name, service.installation, service.attempt)
        pods = labels.own_pods(self._cluster, *which, labels.MODEL)
        pods = [pod for pod in pods if pod["status"].get("phase") not in ("Failed", "Succeeded")]
        return sorted(
            pods, key=lambda pod: (not is_serving(pod), pod["metadata"]["creationTimestamp"])
        )

    def _mark_surplus(self, service: Service) -> None:
        """Have Kubernetes delete the very pods that have been drained."""
        patch = {"metadata": {"annotations": {"controller.kubernetes.io/pod-deletion-cost": "-1"}}}
        for pod in self._pods(service)[service.replicas :] if service.replicas else ():
            with contextlib.suppress(AbsentError):
                self._cluster.call(
                    "PATCH", self._cluster.path(PODS, pod["metadata"]["name"]), patch
                )

    def _make(self, service: Service) -> None:
        cluster, mode, manifest = self._cluster, MODES[service.serving], self.render(service)
        if found := cluster.get(mode.kind, service.name):
            installation, attempt = labels.owner(found)
            if installation != service.installation:
                raise ConflictError(
                    f"The {manifest['kind']} {service.name} exists, "
                    "and this ledger did not make it.",
                    "Give each installation its own PADDOCK_NAMESPACE, or resubmit for a new name.",
                )
            if attempt > service.attempt:
                return
            if self._judge(service, found).state in ("absent", "failed"):
                # A pod that keeps crashing would stay on its node, and wait up to five minutes.
                self._delete_service(service.name, service.installation, attempt)
                found = None
        else:
            # An earlier attempt may have been in the other mode.
            self._delete_service(service.name, service.installation, service.attempt - 1)
        if service.spec.max_adapter_rank:
            AdapterList(cluster, service).ensure()
        mode.expose(cluster, found := found or cluster.create(mode.kind, manifest))
        if service.replicas > 1:
            with contextlib.suppress(ChangedError):
                cluster.create(DISRUPTION_BUDGETS, disruption_budget(found))

    def observe(self, service: Service) -> Observation:
        try:
            found = self._cluster.get(MODES[service.serving].kind, service.name)
        except NotInstalledError as error:
            # It was there for `apply`, so this is an API server that is still starting.
            raise PaddockError(error.message, error.hint) from None
        return self._judge(service, found)

    def _judge(self, service: Service, found: Json | None) -> Observation:
        cluster, mode = self._cluster, MODES[service.serving]
        if (
            found is None
            or labels.owner(found) != (service.installation, service.attempt)
            or "deletionTimestamp" in found["metadata"]
        ):
            return Observation("absent")
        endpoint = mode.address(cluster, found)
        is_ready = mode.is_ready(found)
        if is_ready and not endpoint:
            return Observation("failed", None, "its Service has been deleted")
        if is_ready and service.replicas == 1:
            return Observation("ready", endpoint)
        which = (service.name, service.installation, service.attempt)
        pods = labels.own_pods(cluster, *which, labels.MODEL)
        pods = [pod for pod in pods if labels.owner(pod)[1] == service.attempt]
        diagnosis = diagnose_pods(pods, cluster.warnings, service.replicas, time.time())
        serving = sum(map(is_serving, pods))
        # KServe calls a service unready when some of its replicas are.
        if is_ready or (endpoint and serving and service.replicas > 1):
            ready = [pod for pod in self._pods(service) if is_serving(pod)]
            hosts = [pod["status"]["podIP"] for pod in ready if "podIP" in pod["status"]]
            addresses = [str(URL(scheme="http", host=each, port=PORT)) for each in hosts]
            if serving >= service.replicas or diagnosis is None:
                return Observation("ready", endpoint, addresses=addresses)
            detail = f"{serving} of its {service.replicas} replicas answer: {diagnosis.detail}"
            return Observation("ready", endpoint, detail, diagnosis.hint, addresses=addresses)
        diagnosis = diagnosis or mode.diagnose(found, cluster.warnings)
        # A log comes by way of its node, which is too much to ask at each look of a long wait.
        waited = age(found["metadata"]["creationTimestamp"], time.time())
        has_failed = diagnosis.state == "failed" or diagnosis.is_transient
        wants_log = has_failed or waited > self._settings.ready_timeout - 30
        return Observation(
            "failed" if diagnosis.state == "failed" else "starting",
            endpoint,
            diagnosis.detail,
            diagnosis.hint,
            last_lines(cluster, diagnosis) if wants_log else [],
            is_restarting=diagnosis.is_transient,
            lacks_a_node=diagnosis.lacks_a_node,
        )

    @contextlib.contextmanager
    def _if_available(self, mode: ServingMode) -> Iterator[None]:
        """The cluster may lack KServe, and the role may not cover the mode that is not in use."""
        try:
            yield
        except (NotInstalledError, MissingRightError):
            if mode is MODES[self._settings.serving]:
                raise

    def delete(self, name: str, installation: str, attempt: int) -> None:
        """The prepare pod goes too, so that nothing writes to the store afterwards."""
        remove_uploader(self._cluster, name, installation, attempt)
        self._delete_service(name, installation, attempt)
        # A role that does not cover ConfigMaps has made none.
        with contextlib.suppress(MissingRightError):
            remove_list(self._cluster, name, installation, attempt)

    def stop(self, service: Service) -> None:
        self._delete_service(service.name, service.installation, service.attempt)

    def add_adapter(self, service: Service, name: str, uri: str) -> None:
        service.require_adapters()
        require_s3(uri)
        listing = AdapterList(self._cluster, service)
        if (listed := listing.get(name)) and listed.uri == uri:
            return
        # Someone may have deleted the list of a service that runs.
        if self.observe(service).state != "absent":
            listing.ensure()
        listing.put(name, WantedAdapter(name=name, uri=uri))

    def remove_adapter(self, service: Service, name: str) -> None:
        if service.spec.max_adapter_rank:
            AdapterList(self._cluster, service).put(name, None)

    def observe_adapter(self, service: Service, name: str) -> Observation:
        listing = AdapterList(self._cluster, service)
        if not service.spec.max_adapter_rank or (adapter := listing.get(name)) is None:
            return Observation("absent")
        seen = self.observe(service)
        return listing.observe(adapter, seen.endpoint) if seen.state == "ready" else seen

    def _delete_service(self, name: str, installation: str, attempt: int) -> None:
        cluster, which = self._cluster, (name, installation, attempt)
        for mode in MODES.values():
            with self._if_available(mode), contextlib.suppress(NotInstalledError):
                cluster.remove(mode.kind, partial(labels.own, cluster, mode.kind, *which))
                mode.withdraw(cluster, *which)
        # Its GPUs are free only once the garbage collector has ended its pods.
        wait_until_gone(PODS, partial(labels.own_pods, cluster, *which, labels.MODEL))

    def cancel_prepare(self, name: str, installation: str, attempt: int) -> None:
        remove_uploader(self._cluster, name, installation, attempt)

    def evict(self, artifact_uri: str) -> None:
        """Without a model cache, a pod's copy of the weights goes with the pod."""
        settings = self._settings
        claim = settings.model_cache_claim
        found = self._cluster.get(CLAIMS, claim) if claim else None
        # A claim that no model has used is empty, and must not be bound where the cleaner lands.
        if claim and found and found["status"].get("phase") == "Bound":
            patched = pod_part(read_patch(settings.service_patch))
            run_cleaner(self._cluster, cleaner_pod(artifact_uri, claim, settings, patched))

    def list(self) -> list[Listed]:
        listed = []
        for mode in MODES.values():
            with self._if_available(mode):
                for item in self._cluster.items(self._cluster.path(mode.kind), labels.INSTALLATION):
                    name, (installation, attempt) = item["metadata"]["name"], labels.owner(item)
                    # KServe copies the labels to a Deployment of its own, with another name.
                    if installation and item["metadata"]["labels"].get(labels.SERVICE) == name:
                        listed.append(Listed(name, installation, attempt))
        with contextlib.suppress(MissingRightError):
            # A deletion that was cut short may have left only its list of adapters.
            selector = f"{labels.ROLE}={labels.ADAPTERS},{labels.SERVICE}"
            for item in self._cluster.items(self._cluster.path(CONFIG_MAPS), selector):
                installation, attempt = labels.owner(item)
                if installation:
                    name = item["metadata"]["labels"][labels.SERVICE]
                    listed.append(Listed(name, installation, attempt))
        return [*dict.fromkeys(listed)]
