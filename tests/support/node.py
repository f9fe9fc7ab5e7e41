"""A stand-in for a node and its scheduler, which needs no root. tests/cluster has a real one.

It runs each pod's real command as a process, and serves its log to the API server as a kubelet
does. It enforces no limit on resources.
"""

import contextlib
import ssl
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import httpx

from tests.support.cluster import PODS
from tests.support.kserve import Controller
from tests.support.pod_process import PodProcess, as_installed

NAME = "stand-in"


class _Kubelet(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        query, (*_, pod, container) = dict(parse_qsl(url.query)), url.path.split("/")
        found = [p for p in list(self.server.node.running.values()) if p.name == pod]
        if not found:
            self.send_error(404)
            return
        container = found[-1].containers[container]
        lines = list(container.previous_log if query.get("previous") == "true" else container.log)
        lines = [(at, text) for at, text in lines if at >= query.get("sinceTime", "").rstrip("Z")]
        lines = lines[-int(query.get("tailLines", 0)) :]
        stamped = query.get("timestamps") == "true"
        body = "".join(f"{at} {text}" if stamped else text for at, text in lines).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class Node:
    """The sets hold parts of names: a pod whose name has one of them meets that fault."""

    def __init__(self, api, folder, program):
        self.api, self._folder, self.program = api, Path(folder), program
        self.unschedulable, self.unpullable = set(), set()
        # By uid. `started` keeps every pod that this node has ever taken.
        self.running, self.started = {}, []
        self._written, self._controller = {}, Controller(api, self._address_of)

    def pods(self, part):
        return [pod for pod in self.started if part in pod.name]

    def _address_of(self, pod):
        process = self.running.get(pod["metadata"]["uid"])
        return process and f"http://127.0.0.1:{process.port}"

    def step(self):
        pods = self.api.pods()
        with _races_ignored():
            self._controller.step(pods)
        for pod in pods.values():
            with _races_ignored():
                self._step_pod(pod)
        for uid in self.running.keys() - {pod["metadata"]["uid"] for pod in pods.values()}:
            self.running.pop(uid).stop()

    def _step_pod(self, pod):
        name, uid = pod["metadata"]["name"], pod["metadata"]["uid"]
        path = f"{PODS}/{name}"
        if "deletionTimestamp" in pod["metadata"]:
            if uid in self.running:
                self.running[uid].stop(grace=3)
            self.api.call("DELETE", path, {"gracePeriodSeconds": 0, "preconditions": {"uid": uid}})
            return
        if "nodeName" in pod["spec"]:
            if uid not in self.running:
                self.running[uid] = PodProcess(self.api, pod, self._folder / uid, self.program)
                self.started.append(self.running[uid])
            self.running[uid].step(can_pull=not any(part in name for part in self.unpullable))
            status = self.running[uid].status()
        elif any(part in name for part in self.unschedulable):
            message = "0/1 nodes are available: 1 Insufficient nvidia.com/gpu."
            refusal = {"status": "False", "reason": "Unschedulable", "message": message}
            status = {"conditions": [{"type": "PodScheduled", **refusal}]}
        else:
            binding = {"metadata": {"name": name}, "target": {"name": NAME}}
            self.api.call("POST", f"{path}/binding", binding)
            return
        if status != self._written.get(uid):
            self.api.patch(f"{path}/status", {"metadata": {"uid": uid}, "status": status})
            self._written[uid] = status


@contextlib.contextmanager
def _races_ignored():
    """An object that changed meanwhile, or an API server that restarts: the next step mends it."""
    try:
        yield
    except httpx.HTTPStatusError as error:
        if error.response.status_code not in (404, 409, 429, 500, 503):
            raise
    except httpx.TransportError:
        pass


def add_node(api, name=NAME, port=None, allocatable=None, labels=None):
    api.apply({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": labels}})
    status = {
        "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
        "daemonEndpoints": {"kubeletEndpoint": {"Port": port or 0}},
        "allocatable": allocatable,
    }
    api.patch(f"/api/v1/nodes/{name}/status", {"status": status})
    # A new node is tainted as not ready, until a controller finds that it is.
    api.patch(f"/api/v1/nodes/{name}", {"spec": {"taints": None}})


@contextlib.contextmanager
def stand_in_node(api, program=as_installed):
    """`program` turns a container's command into the one that runs here."""
    stopping, faults = threading.Event(), []

    def work():
        while not stopping.wait(0.2):
            try:
                with _races_ignored():
                    node.step()
            except Exception as error:
                faults.append(error)

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(api.certificate, api.certificate.with_suffix(".key"))
    with (
        tempfile.TemporaryDirectory(prefix="paddock-node-") as folder,
        ThreadingHTTPServer(("127.0.0.1", 0), _Kubelet) as kubelet,
    ):
        kubelet.socket = context.wrap_socket(kubelet.socket, server_side=True)
        kubelet.node = node = Node(api, folder, program)
        add_node(api, port=kubelet.server_port, allocatable={"nvidia.com/gpu": "8"})
        threading.Thread(target=kubelet.serve_forever, args=(0.05,), daemon=True).start()
        worker = threading.Thread(target=work, daemon=True)
        worker.start()
        try:
            yield node
        finally:
            stopping.set()
            worker.join()
            kubelet.shutdown()
            for pod in node.started:
                pod.stop()
            with _races_ignored():
                api.call("DELETE", f"/api/v1/nodes/{NAME}")
    if faults:
        raise faults[0]
