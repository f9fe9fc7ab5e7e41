"""A stand-in for KServe's controller and the garbage collector.

It follows v0.20's pkg/apis/serving/v1beta1/inference_service_status.go. It makes a service's pod
directly, where KServe would go through a Deployment or a Knative revision.
"""

from tests.support.cluster import PODS, SERVICES

FINALIZER = "inferenceservice.finalizers"
OF_SERVICE = "serving.kserve.io/inferenceservice"
_NOT_OF_THE_POD = ("minReplicas", "maxReplicas", "timeout", "deploymentStrategy")


def predictor_pod_spec(predictor):
    return {key: value for key, value in predictor.items() if key not in _NOT_OF_THE_POD}


def predictor_pod(service):
    meta, spec = service["metadata"], predictor_pod_spec(service["spec"]["predictor"])
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": f"{meta['name']}-predictor-{meta['uid'][:8]}",
            "labels": {**meta["labels"], OF_SERVICE: meta["name"], "component": "predictor"},
            "annotations": {"owner": meta["uid"]},
        },
        "spec": spec,
    }


def _model_status(pod, is_ready):
    def state(transition, target, **more):
        active = "Loaded" if is_ready else ""
        states = {"activeModelState": active, "targetModelState": target}
        return {"transitionStatus": transition, "states": states, **more}

    if is_ready:
        return state("UpToDate", "Loaded")
    status = pod.get("status", {})
    for each in (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())):
        loops = each["state"].get("waiting", {}).get("reason") == "CrashLoopBackOff"
        ended = (each["lastState"] if loops else each["state"]).get("terminated", {})
        if loops or ended.get("reason") == "Error":
            info = {"message": ended.get("message", ""), "exitCode": ended["exitCode"]}
            failure = {"reason": "ModelLoadFailed", **info}
            return state("BlockedByFailedLoad", "FailedToLoad", lastFailureInfo=failure)
    return state("InProgress", "Pending")


def service_status(service, pod, address, mode):
    conditions = pod.get("status", {}).get("conditions", ())
    is_ready = any((each["type"], each["status"]) == ("Ready", "True") for each in conditions)
    if is_ready:
        predictor = {"status": "True"}
    elif mode == "Standard":
        message = "Deployment does not have minimum availability."
        predictor = {"status": "False", "reason": "MinimumReplicasUnavailable", "message": message}
    else:
        message = "Configuration is waiting for a Revision to become ready."
        predictor = {"status": "Unknown", "reason": "RevisionMissing", "message": message}
    status = {
        "deploymentMode": mode,
        "conditions": [{"type": kind, **predictor} for kind in ("PredictorReady", "Ready")],
        "modelStatus": _model_status(pod, is_ready),
    }
    if address and (is_ready or mode == "Standard"):
        status |= {
            "address": {"url": address},
            "url": f"http://{service['metadata']['name']}.invalid",
        }
    return status


class Controller:
    def __init__(self, api, address_of):
        self._api, self._address_of = api, address_of

    def step(self, pods):
        api, services = self._api, self._api.services()
        owned = {
            pod["metadata"]["annotations"]["owner"]: pod
            for pod in pods.values()
            if OF_SERVICE in pod["metadata"].get("labels", {})
        }
        for name, service in services.items():
            meta, path = service["metadata"], f"{SERVICES}/{name}"
            pod = owned.pop(meta["uid"], None)
            if "deletionTimestamp" in meta:
                api.patch(path, {"metadata": {"finalizers": None}})
            elif FINALIZER not in meta.get("finalizers", ()):
                api.patch(path, {"metadata": {"finalizers": [FINALIZER]}})
            elif pod is None:
                api.call("POST", PODS, predictor_pod(service), fieldValidation="Strict")
            else:
                annotations = meta.get("annotations", {})
                mode = annotations.get("serving.kserve.io/deploymentMode", "Standard")
                status = service_status(service, pod, self._address_of(pod), mode)
                if status != service.get("status"):
                    api.call("PUT", f"{path}/status", {**service, "status": status})
        for pod in owned.values():
            if "deletionTimestamp" not in pod["metadata"]:
                api.call("DELETE", f"{PODS}/{pod['metadata']['name']}")
