"""The Kubernetes API as plain JSON, and what its errors mean."""

import json
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from paddock.errors import PaddockError, PermanentError

Json = dict[str, Any]

RBAC_HINT = "Apply containers/kubernetes/rbac.yaml, and run Airflow as its service account."
_CONNECT_AND_READ_SECONDS = (5, 30)
_PAGE = 200


@dataclass(frozen=True)
class Kind:
    root: str
    plural: str


PODS = Kind("/api/v1", "pods")
SERVICES = Kind("/apis/serving.kserve.io/v1beta1", "inferenceservices")


class AbsentError(PermanentError):
    pass


class NotInstalledError(PermanentError):
    """The cluster does not know the kind."""


class ChangedError(PaddockError):
    """Someone else has changed the object since it was read."""


def default_client() -> Any:
    """The pod's service account, or else the kubeconfig, in the order that Airflow tries them."""
    try:
        from kubernetes import client, config
    except ImportError:
        raise PermanentError(
            "The Kubernetes client is not installed here.", "Install the `airflow` extra."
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
            f"The cluster does not serve {what}.", "Install KServe, as docs/production.md shows."
        )
    if status == 409 or (status == 422 and "metadata.uid" in said):
        return ChangedError(message)
    if status == 401:
        return PaddockError(message, "Renew the credentials that Airflow has for the cluster.")
    if status == 403 and "exceeded quota" in said:
        return PaddockError(message, "Raise the namespace's quota, or wait for room in it.")
    if status == 403 and " cannot " in said:
        # An API server that has just started refuses everyone until it has read its roles.
        return (PaddockError if method == "GET" else PermanentError)(message, RBAC_HINT)
    # A patch that does not match the schema earns a 500.
    if (status < 500 and status not in (408, 410, 429)) or "typed patch object" in said:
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
        from urllib3.exceptions import HTTPError

        client = self._client
        content = "application/apply-patch+yaml" if method == "PATCH" else "application/json"
        request = client.param_serialize(
            method,
            path,
            query_params=[(name, value) for name, value in query.items() if value is not None],
            header_params={"Content-Type": content},
            body=body,
            auth_settings=["BearerToken"],
        )
        try:
            response = client.call_api(*request, _request_timeout=_CONNECT_AND_READ_SECONDS)
            data: bytes = response.read()
        except Exception as error:
            # The client reports a TLS fault as an ApiException.
            if not isinstance(error, HTTPError | OSError) and not hasattr(error, "status"):
                raise
            raise PaddockError(
                f"The Kubernetes API at {client.configuration.host} does not answer: "
                f"{getattr(error, 'reason', error)}",
                "Check that the cluster is up, and within reach of Airflow.",
            ) from None
        if response.status >= 300:
            what = path.rpartition(f"/namespaces/{self.namespace}/")[2]
            raise explain(method, what, response.status, data)
        return data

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

    def try_create(self, kind: Kind, manifest: Json) -> None:
        """Pass validation, admission and quotas, and make nothing."""
        self.call("POST", self.path(kind), manifest, dryRun="All", fieldValidation="Strict")

    def read_log(self, pod: str, container: str, **options: object) -> str:
        path = self.path(PODS, pod, "log")
        return self.send("GET", path, None, container=container, **options).decode(errors="replace")

    def remove(self, kind: Kind, find: Callable[[], list[Json]], seconds: float) -> None:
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

        wait_until_gone(kind, delete_found, seconds)


def wait_until_gone(kind: Kind, find: Callable[[], list[Json]], seconds: float) -> None:
    started = time.monotonic()
    while found := find():
        if (waited := time.monotonic() - started) > seconds:
            meta = found[0]["metadata"]
            held = f", held by {', '.join(meta['finalizers'])}" if meta.get("finalizers") else ""
            raise PaddockError(
                f"{kind.plural}/{meta['name']} is still there after {seconds:g} s{held}.",
                "Check that KServe's controller runs, and that the pod's node is healthy.",
            )
        time.sleep(min(0.05 + waited / 10, 2))
