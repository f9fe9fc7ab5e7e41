"""`PADDOCK_SERVING=deployment`: a service is a plain Deployment, with a Service before it."""

from paddock.errors import ConflictError
from paddock.platforms.kubernetes import labels, model_pod
from paddock.platforms.kubernetes.cluster import DEPLOYMENTS, SERVICES, Cluster, Json
from paddock.platforms.kubernetes.diagnosis import TRANSIENT, Diagnosis, Warnings, condition, said
from paddock.platforms.kubernetes.patches import lay_over, merge, pod_part
from paddock.platforms.service import Service
from paddock.settings import Settings


def _for_deployment(patch: Json) -> Json:
    """In a patch, an InferenceService's `predictor` stands for the pod's spec."""
    spec = {key: value for key, value in (patch.get("spec") or {}).items() if key != "predictor"}
    template = {**(spec.get("template") or {}), "spec": pod_part(patch)}
    return patch | {"spec": spec | {"template": template}}


class DeploymentMode:
    kind = DEPLOYMENTS

    def manifest(self, service: Service, settings: Settings, patch: Json) -> Json:
        meta = model_pod.metadata(service, settings)
        spec = {
            "replicas": service.replicas,
            "strategy": model_pod.update_strategy(service),
            "template": {"spec": model_pod.pod_spec(service, settings)},
        }
        manifest: Json = {
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "metadata": meta,
            "spec": spec,
        }
        manifest = lay_over(manifest, _for_deployment(patch))
        # As with KServe, the pods get the labels and annotations of the whole.
        inherited = {key: manifest["metadata"].get(key) for key in ("labels", "annotations")}
        own = {key: value for key, value in meta["labels"].items() if key.startswith("paddock/")}
        fixed = {"selector": {"matchLabels": own}, "template": {"metadata": inherited}}
        return dict(merge(manifest, {"spec": fixed}))

    def scaling(self, replicas: int) -> Json:
        return {"spec": {"replicas": replicas}}

    def _service(self, cluster: Cluster, deployment: Json) -> Json | None:
        found = cluster.get(SERVICES, deployment["metadata"]["name"])
        return found if found and labels.owner(found) == labels.owner(deployment) else None

    def expose(self, cluster: Cluster, found: Json) -> None:
        meta, owners = found["metadata"], labels.owner(found)
        if existing := cluster.get(SERVICES, meta["name"]):
            if labels.owner(existing)[0] != owners[0]:
                raise ConflictError(
                    f"The Service {meta['name']} exists, and this ledger did not make it.",
                    "Rename that Service, or resubmit for a new name.",
                )
            if meta["uid"] in [
                each["uid"] for each in existing["metadata"].get("ownerReferences", ())
            ]:
                return
            self.withdraw(cluster, meta["name"], str(owners[0]), owners[1])
        # Through its owner it goes with the Deployment, whoever deletes that.
        owner = {
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "name": meta["name"],
            "uid": meta["uid"],
        }
        manifest = {
            "apiVersion": "v1",
            "kind": "Service",
            "metadata": {
                "name": meta["name"],
                "labels": meta["labels"],
                "ownerReferences": [owner],
            },
            "spec": {
                "selector": found["spec"]["selector"]["matchLabels"],
                "ports": [{"name": "http", "port": 80, "targetPort": model_pod.PORT}],
            },
        }
        cluster.create(SERVICES, manifest)

    def withdraw(self, cluster: Cluster, name: str, installation: str, attempt: int) -> None:
        cluster.remove(SERVICES, lambda: labels.own(cluster, SERVICES, name, installation, attempt))

    def address(self, cluster: Cluster, found: Json) -> str | None:
        name = found["metadata"]["name"]
        return f"http://{name}.{cluster.namespace}.svc" if self._service(cluster, found) else None

    def is_ready(self, found: Json) -> bool:
        return bool(found.get("status", {}).get("readyReplicas"))

    def diagnose(self, found: Json, warnings: Warnings) -> Diagnosis:
        if (failure := condition(found, "ReplicaFailure")).get("status") != "True":
            return Diagnosis("starting", "it has no pod")
        cause = said(failure)
        hint = "Check the namespace's quota and security level, and PADDOCK_SERVICE_PATCH."
        detail = f"its pod cannot be made ({cause})"
        return Diagnosis("starting" if TRANSIENT.search(cause) else "failed", detail, hint)
