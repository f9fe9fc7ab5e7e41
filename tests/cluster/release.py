"""Paddock as `helm install` leaves it, reached through its Services."""

import base64
import json
import re
import subprocess

import httpx

from paddock.gateway.airflow_api import AirflowApi
from tests.cluster.images import REGISTRY, image
from tests.cluster.node import kubectl
from tests.support.needs import ROOT
from tests.support.stack import Client

GATEWAY, AIRFLOW = "http://gateway.paddock.svc:8000", "http://airflow.paddock.svc:8080"
# The node has 2 cores in all.
_LITTLE = {"requests": {"cpu": "10m", "memory": "64Mi"}}
_ON_GPU_NODES = [{"key": "nvidia.com/gpu", "operator": "Exists"}]


_DIES_WHEN_ASKED = """
import http.server, os, sys
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
    def do_POST(self):
        print("That was one request too many", flush=True)
        os._exit(3)
http.server.HTTPServer(("", int(sys.argv[1])), Handler).serve_forever()
"""


def _misbehaving(code, image_name="paddock-gateway"):
    return {"serve": {"image": image(image_name), "command": ["python", "-c", code, "{port}"]}}


VALUES = {
    "image": {"registry": REGISTRY},
    "tolerations": _ON_GPU_NODES,
    "postgresql": {"image": image("postgres"), "resources": _LITTLE},
    "gateway": {"replicas": 1, "resources": _LITTLE},
    "airflow": {
        "resources": dict.fromkeys(
            ("api-server", "scheduler", "dag-processor", "triggerer"), _LITTLE
        ),
        "env": {"AWS_EC2_METADATA_DISABLED": "true", "HF_HUB_DISABLE_XET": "1"},
    },
    "settings": {
        "PADDOCK_VLLM_IMAGE": image("vllm"),
        "PADDOCK_LLAMACPP_IMAGE": image("llamacpp"),
        "PADDOCK_PREPARE_CPU": "10m",
        "PADDOCK_PREPARE_MEMORY": "2Gi",
        "PADDOCK_REQUEST_TIMEOUT": 240,
        "PADDOCK_STRESS_REQUESTS": 2,
        # Some of the models here have random weights.
        "PADDOCK_MAX_BITS_PER_BYTE": 1000,
        "PADDOCK_SAFETY_SAMPLE": 4,
        "PADDOCK_PROFILE_SECONDS": 10,
        "PADDOCK_SWEEP_MINUTES": 600,
    },
    "servicePatch": {
        "spec": {
            "predictor": {
                "containers": [
                    {
                        "name": "kserve-container",
                        "env": [{"name": "HF_HUB_DISABLE_XET", "value": "1"}],
                        "resources": {
                            "requests": {**_LITTLE["requests"], "ephemeral-storage": "100Mi"},
                            "limits": {"memory": "4Gi", "ephemeral-storage": "300Mi"},
                        },
                    }
                ]
            }
        }
    },
    "engines": {
        "imageless": _misbehaving("", "never-built"),
        "greedy": _misbehaving("b'x' * 5 * 2**30"),
        "messy": _misbehaving(
            "open('/tmp/junk', 'wb').write(bytes(2**29)); __import__('signal').pause()"
        ),
        "fragile": _misbehaving(_DIES_WHEN_ASKED),
        "crashing": _misbehaving("exit('The weights are of no use to me')"),
    },
}


def items(kind, *options):
    return json.loads(kubectl("get", kind, "--output=json", *options))["items"]


def secrets():
    found = items("secrets", "--field-selector=type=Opaque")
    return {
        each["metadata"]["name"]: {k: base64.b64decode(v).decode() for k, v in each["data"].items()}
        for each in found
    }


class Release(Client):
    def __init__(self, folder, values):
        self.folder, self._values = folder, folder / "values.json"
        self._values.write_text(json.dumps(values))

    def helm(self, verb, *options):
        command = ["helm", verb, "paddock", ROOT / "charts" / "paddock", "--namespace=paddock"]
        command += [f"--values={self._values}", "--wait", "--timeout=10m", *options]
        result = subprocess.run(command, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr + kubectl("describe", "pods")
        return result.stdout

    def install(self):
        """Signs in by the very commands that the notes print."""
        self.notes = self.helm("install")
        token = self.run_from_notes(r"PADDOCK_TOKEN=\$\((.*)\)").strip()
        self.airflow = AirflowApi(
            AIRFLOW, "admin", self.run_from_notes("(kubectl .* get secret .*)")
        )
        headers = {"Authorization": f"Bearer {token}"}
        self.token, self.gateway = (
            token,
            httpx.Client(base_url=GATEWAY, headers=headers, timeout=300),
        )

    def run_from_notes(self, pattern, more=""):
        return subprocess.check_output(
            re.search(pattern, self.notes)[1] + more, shell=True, text=True
        )

    def unsettled_logs(self):
        """The last lines of each submission that is under way, or has failed."""
        return "\n".join(
            f"{record['submission_id']} {line['time']} {line['text']}"
            for record in self.gateway.get("/models").json()["models"]
            if record["status"] in ("pending", "failed")
            for line in self.log_of(record)[-30:]
        )

    def log_of(self, record):
        return self.gateway.get(f"/models/{record['submission_id']}/logs").json()["lines"]

    def model_pods(self, record):
        """A pod that has ended holds no GPU, though it is listed for a moment more."""
        pods = items("pods", f"--selector=paddock/service={record['service_name']}")
        return [pod for pod in pods if pod["status"]["phase"] not in ("Succeeded", "Failed")]

    def in_cluster(self, record):
        """Every object that carries the submission's name."""
        names = kubectl("get", "pods,deployments,replicasets,services,endpointslices", "-o=name")
        return [name for name in names.split() if f"/{record['service_name']}" in name]

    def cached(self):
        volume = kubectl("get", "pvc/paddock-model-cache", "-o=jsonpath={.spec.volumeName}")
        return sorted((self.folder / volume).rglob("*"))

    def assert_nothing_is_left(self):
        kinds = "pods,deployments,replicasets,services,configmaps"
        assert kubectl("get", kinds, "--selector=paddock/role", "-o=name") == ""
        assert (self.store.sizes(), self.store.children_with_uploads()) == ({}, [])
        assert self.cached() == []

    def tear_down(self, *records):
        conf = {"submission_ids": [record["submission_id"] for record in records]}
        run_id = self.airflow.trigger("paddock_teardown", conf)
        assert self.finish(run_id, "paddock_teardown") == "success"
