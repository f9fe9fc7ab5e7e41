"""The Kubernetes API as plain JSON, and what its errors mean."""

import json
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from urllib.parse import urlencode

from paddock.errors import PaddockError, PermanentError

Json = dict[str, Any]

RBAC_HINT = "Upgrade the chart, and run Airflow as an account that has the role paddock-airflow."
_PAGE = 200
# Knative lets a pod finish its requests for up to ten minutes.
DELETE_SECONDS = 660.0


@dataclass(frozen=True)
class Kind:
    root: str
    plural: str


PODS = Kind("/api/v1", "pods")
CLAIMS = Kind("/api/v1", "persistentvolumeclaims")
CONFIG_MAPS = Kind("/api/v1", "configmaps")
EVENTS = Kind("/api/v1", "events")
SERVICES = Kind("/api/v1", "services")
DEPLOYMENTS = Kind("/apis/apps/v1", "deployments")
DISRUPTION_BUDGETS = Kind("/apis/policy/v1", "poddisruptionbudgets")
INFERENCE_SERVICES = Kind("/apis/serving.kserve.io/v1beta1", "inferenceservices")


class AbsentError(PermanentError):
    pass


class NotInstalledError(PermanentError):
    """The cluster does not know the kind."""


class MissingRightError(PaddockError):
    """Not permanent: an API server refuses everyone until it has read its roles."""


class ChangedError(PaddockError):
    """Someone else has changed the object since it was read."""


def default_client() -> Any:
    """The pod's service account, or else the kubeconfig, in the order that Airflow tries them."""
    try:
        from kubernetes import client, config
    except ImportError:
        raise PermanentError(
            "The Kubernetes client is not installed here.",
            "Install the `airflow` or `gateway` extra.",
        ) from None
    configuration = client.Configuration()
    try:
        config.load_incluster_config(client_configuration=configuration)
    except config.ConfigException:
        config.load_kube_config(client_configuration=configuration, persist_config=False)
    configuration.retries = 1
    return client.ApiClient(configuration)


def explain(method: str, what: str, status: int, body: bytes | str) -> PaddockError:
    try:
        answer = dict(json.loads(body))
    except (ValueError, TypeError):
        answer = {}
    said = str(answer.get("message") or "no reason given").rstrip(".")
    message = f"Kubernetes answered {status} about {what}: {said}."
    if status == 404:
        if answer.get("details", {}).get("name"):
            return AbsentError(message, "`paddock doctor` says what the cluster lacks.")
        return NotInstalledError(
            f"The cluster does not serve {what}.",
            "Install KServe, or set PADDOCK_SERVING=deployment.",
        )
    if status == 409:
        return ChangedError(message)
    if status == 401:
        return PaddockError(message, "Renew the credentials that Airflow has for the cluster.")
    if status == 403 and "exceeded quota" in said:
        return PaddockError(message, "Raise the namespace's quota, or wait for room in it.")
    if status == 403 and " cannot " in said:
        return (MissingRightError if method == "GET" else PermanentError)(message, RBAC_HINT)
    if status < 500 and status not in (408, 410, 429):
        return PermanentError(
            message, "Check the Kubernetes settings and patches with `paddock doctor`."
        )
    return PaddockError(message)


class Cluster:
    def __init__(self, namespace: str, make_client: Callable[[], Any] | None = None) -> None:
        self.namespace = namespace
        self._make_client = make_client or default_client

    @cached_property
    def _client(self) -> Any:
        try:
            return self._make_client()
        except PaddockError:
            raise
        except Exception as error:
            # A YAML error quotes the kubeconfig, so only the client's own words are passed on.
            kind = type(error).__name__
            raise PermanentError(
                f"There are no usable credentials for Kubernetes: "
                f"{str(error).rstrip('.') if kind == 'ConfigException' else kind}.",
                "Run in a pod with a service account, or set KUBECONFIG.",
            ) from None

    def send(self, method: str, path: str, body: Json | None = None, **query: object) -> bytes:
        """Straight through the client's pool, since its own methods differ between versions."""
        from urllib3 import Timeout
        from urllib3.exceptions import HTTPError

        configuration = self._client.configuration
        tokens = {each["key"]: each["value"] for each in configuration.auth_settings().values()}
        asked = urlencode({name: value for name, value in query.items() if value is not None})
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        try:
            response = self._client.rest_client.pool_manager.request(
                method,
                f"{configuration.host}{path}?{asked}",
                body=None if body is None else json.dumps(body),
                headers={**self._client.default_headers, "Content-Type": kind, **tokens},
                timeout=Timeout(connect=5, read=30),
            )
        except (HTTPError, OSError) as error:
            raise PaddockError(
                f"The Kubernetes API at {configuration.host} does not answer: "
                f"{getattr(error, 'reason', error)}",
                "Check that the cluster is up, and within reach of Airflow.",
            ) from None
        if response.status >= 300:
            what = path.rpartition(f"/namespaces/{self.namespace}/")[2]
            raise explain(method, what, response.status, response.data)
        return bytes(response.data)

    def call(self, method: str, path: str, body: Json | None = None, **query: object) -> Json:
        return dict(json.loads(self.send(method, path, body, **query)))

    def path(self, kind: Kind, *parts: str) -> str:
        return "/".join([kind.root, "namespaces", self.namespace, kind.plural, *parts])

    def get(self, kind: Kind, name: str) -> Json | None:
        try:
            return self.call("GET", self.path(kind, name))
        except AbsentError:
            return None

    def items(self, path: str, selector: str | None = None) -> list[Json]:
        """All pages, or an error."""
        found, token = [], None
        while True:
            query = {"labelSelector": selector, "limit": _PAGE, "continue": token}
            page = self.call("GET", path, None, **query)
            found += page["items"]
            if not (token := page["metadata"].get("continue")):
                return found

    def nodes(self) -> list[Json]:
        """Those that take new pods."""
        return [n for n in self.items("/api/v1/nodes") if not n["spec"].get("unschedulable")]

    def create(self, kind: Kind, manifest: Json) -> Json:
        return self.call("POST", self.path(kind), manifest, fieldValidation="Strict")

    def warnings(self, item: Json) -> list[Json]:
        """The events that warn about an object. A diagnosis stands without them."""
        selector = f"type=Warning,involvedObject.uid={item['metadata']['uid']}"
        try:
            return list(self.call("GET", self.path(EVENTS), fieldSelector=selector)["items"])
        except PaddockError:
            return []

    def try_create(self, kind: Kind, manifest: Json) -> None:
        """Pass validation, admission and quotas, and make nothing."""
        self.call("POST", self.path(kind), manifest, dryRun="All", fieldValidation="Strict")

    def read_log(self, pod: str, container: str, **options: object) -> str:
        path = self.path(PODS, pod, "log")
        return self.send("GET", path, None, container=container, **options).decode(errors="replace")

    def remove(self, kind: Kind, find: Callable[[], list[Json]]) -> None:
        """Delete what `find` gives, exactly as it was seen, until it gives nothing."""

        def delete_found() -> list[Json]:
            for item in (found := find()):
                meta = item["metadata"]
                if "deletionTimestamp" not in meta:
                    seen = {"uid": meta["uid"], "resourceVersion": meta["resourceVersion"]}
                    options = {"preconditions": seen, "propagationPolicy": "Background"}
                    try:
                        self.call("DELETE", self.path(kind, meta["name"]), options)
                    except (AbsentError, ChangedError):
                        continue
            return found

        wait_until_gone(kind, delete_found)


def wait_until_gone(kind: Kind, find: Callable[[], list[Json]]) -> None:
    started = time.monotonic()
    while found := find():
        if (waited := time.monotonic() - started) > DELETE_SECONDS:
            meta = found[0]["metadata"]
            held = f", held by {', '.join(meta['finalizers'])}" if meta.get("finalizers") else ""
            raise PaddockError(
                f"{kind.plural}/{meta['name']} is still there after {DELETE_SECONDS:g} s{held}.",
                "Check that the cluster's controllers run, and that the pod's node is healthy.",
            )
        time.sleep(min(0.05 + waited / 10, 2))
