"""Checks of the Kubernetes platform."""

from collections.abc import Iterator

from paddock.cli.doctor.findings import CautionError, Finding, check
from paddock.cli.doctor.nodes import check_cache, check_gpus, sample_prepare_pod
from paddock.cli.doctor.services import sample_service
from paddock.errors import PaddockError
from paddock.installation import Installation
from paddock.platforms.kubernetes.cluster import INFERENCE_SERVICES, PODS, RBAC_HINT, Cluster
from paddock.platforms.kubernetes.kserve import MAX_NAME_AND_NAMESPACE
from paddock.platforms.kubernetes.platform import MODES
from paddock.settings import Settings
from paddock.submission.names import MAX_SERVICE_NAME_LENGTH

# By group, resource and subresource. A test holds the chart's role to exactly these.
Rights = dict[tuple[str, str, str], tuple[str, ...]]
_MANAGE = ("create", "delete", "get", "list")
_SCALE = (*_MANAGE, "patch")
RIGHTS: Rights = {
    ("", "pods", ""): _MANAGE,
    ("", "pods", "log"): ("get",),
    ("policy", "poddisruptionbudgets", ""): ("create",),
}
MODE_RIGHTS: dict[str, Rights] = {
    "kserve": {("serving.kserve.io", "inferenceservices", ""): _SCALE},
    "deployment": {("apps", "deployments", ""): _SCALE, ("", "services", ""): _MANAGE[:3]},
}
# Without these, adapters can only be merged, and some failures are explained less well.
OPTIONAL_RIGHTS: Rights = {
    ("", "configmaps", ""): (*_MANAGE, "patch"),
    ("", "pods", ""): ("patch",),
    ("", "events", ""): ("list",),
    ("", "persistentvolumeclaims", ""): ("get",),
}


def examine(installation: Installation) -> Iterator[Finding]:
    settings, cluster = installation.settings, installation.cluster
    needs_kserve = settings.serving == "kserve"
    if needs_kserve:
        yield check("namespace", lambda: _namespace(settings))
    yield (reached := check("cluster", lambda: _version(cluster)))
    if reached.status != "ok":
        return
    needed = [check("crd", lambda: _crd(cluster))] if needs_kserve else []
    needed.append(check("permissions", lambda: _rights(cluster, settings)))
    yield from needed
    yield check("gpus", lambda: check_gpus(installation))
    if settings.model_cache_claim:
        yield check("cache", lambda: check_cache(installation))
    if all(finding.status != "failed" for finding in needed):
        yield check("manifests", lambda: _manifests(installation), "Check the Kubernetes settings.")


def _namespace(settings: Settings) -> str:
    name, room = settings.namespace, MAX_NAME_AND_NAMESPACE - MAX_SERVICE_NAME_LENGTH
    if len(name) > room:
        raise PaddockError(
            f"{name} has {len(name)} characters, so some models' host names would pass 63.",
            f"Set PADDOCK_NAMESPACE to a name of at most {room} characters.",
        )
    return f"{name} is short enough for every model's host name."


def _version(cluster: Cluster) -> str:
    return f"Kubernetes {cluster.call('GET', '/version')['gitVersion']} answers."


def _crd(cluster: Cluster) -> str:
    resources = cluster.call("GET", INFERENCE_SERVICES.root)["resources"]
    if all(resource["name"] != INFERENCE_SERVICES.plural for resource in resources):
        raise PaddockError(
            "The cluster has no InferenceService CRD.",
            "Install KServe, or set PADDOCK_SERVING=deployment.",
        )
    return "KServe's InferenceService is installed."


def _rights(cluster: Cluster, settings: Settings) -> str:
    def is_allowed(verb: str, group: str, resource: str, subresource: str) -> bool:
        asked = {"verb": verb, "group": group, "resource": resource, "subresource": subresource}
        review = {"spec": {"resourceAttributes": asked | {"namespace": cluster.namespace}}}
        path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
        return bool(cluster.call("POST", path, review)["status"]["allowed"])

    def lacking(rights: Rights) -> str:
        return ", ".join(
            f"{verb} {'/'.join(filter(None, target[1:]))}"
            for target, verbs in rights.items()
            for verb in verbs
            if not is_allowed(verb, *target)
        )

    needed = {**RIGHTS, **MODE_RIGHTS[settings.serving]}
    for rights, fault in ((needed, PaddockError), (OPTIONAL_RIGHTS, CautionError)):
        if refused := lacking(rights):
            raise fault(f"In {cluster.namespace}, it may not {refused}.", RBAC_HINT)
    return f"It may manage pods and services in {cluster.namespace}."


def _manifests(installation: Installation) -> str:
    settings, cluster = installation.settings, installation.cluster
    service = sample_service(settings, installation.store_of(None).uri)
    manifest = installation.platform.render(service)
    cluster.try_create(MODES[service.serving].kind, manifest)
    if template := manifest["spec"].get("template"):
        # Only a pod meets the namespace's security level and its quota.
        cluster.try_create(PODS, {"metadata": {"name": service.name}, "spec": template["spec"]})
    cluster.try_create(PODS, sample_prepare_pod(settings))
    return f"A dry run accepts the prepare pod and the {manifest['kind']}."
