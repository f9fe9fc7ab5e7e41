"""A real etcd and kube-apiserver on loopback, with KServe's CRD and Paddock's own RBAC."""

import contextlib
import json
import secrets
import shutil
import ssl
import subprocess
import tempfile
from pathlib import Path

import httpx
import pytest
import yaml
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support.needs import ROOT, program, shared_data
from tests.support.servers import free_port, running, wait_for

NAMESPACE = "paddock"
BASELINE_NAMESPACE = {
    "apiVersion": "v1",
    "kind": "Namespace",
    "metadata": {"name": NAMESPACE, "labels": {"pod-security.kubernetes.io/enforce": "baseline"}},
}
CORE = f"/api/v1/namespaces/{NAMESPACE}"
PODS = f"{CORE}/pods"
DEPLOYMENTS = f"/apis/apps/v1/namespaces/{NAMESPACE}/deployments"
SERVICES = f"/apis/serving.kserve.io/v1beta1/namespaces/{NAMESPACE}/inferenceservices"
_CLUSTER_WIDE = {
    "Namespace",
    "Node",
    "ClusterRole",
    "ClusterRoleBinding",
    "CustomResourceDefinition",
}


def charts_rbac():
    command = [program("helm"), "template", ROOT / "charts" / "paddock", f"-n{NAMESPACE}"]
    command += ["--set=store.uri=s3://bucket,newSecrets=true", "--show-only=templates/rbac.yaml"]
    return list(filter(None, yaml.load_all(subprocess.check_output(command), yaml.CSafeLoader)))


def write_account_key(path):
    """What signs the tokens of service accounts."""
    key = ec.generate_private_key(ec.SECP256R1()).private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.TraditionalOpenSSL,
        serialization.NoEncryption(),
    )
    path.write_bytes(key)


class ApiServer:
    """Its own calls are an admin's. `env` gives a process only the rights of rbac.yaml."""

    def __init__(self, folder, etcd_url):
        self.folder, self.port, token = folder, free_port(), secrets.token_hex()
        self.url = f"https://127.0.0.1:{self.port}"
        self.certificate = folder / "certs" / "apiserver.crt"
        (folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
        write_account_key(folder / "accounts.key")
        self._command = [
            program("kube-apiserver"),
            *(f"--etcd-servers={etcd_url}", f"--cert-dir={self.certificate.parent}"),
            *("--bind-address=127.0.0.1", f"--secure-port={self.port}"),
            # It refuses to advertise loopback. Nothing connects to this documentation address.
            *("--advertise-address=192.0.2.1", "--endpoint-reconciler-type=none"),
            *(f"--token-auth-file={folder}/tokens.csv", "--authorization-mode=RBAC"),
            f"--service-account-key-file={folder}/accounts.key",
            f"--service-account-signing-key-file={folder}/accounts.key",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-cluster-ip-range=10.96.0.0/24",
            "--kubelet-preferred-address-types=InternalIP",
        ]
        self._headers, self._running = {"Authorization": f"Bearer {token}"}, contextlib.ExitStack()
        self.http = self._process = None

    def start(self):
        log = self.folder / "apiserver.log"
        self._process = self._running.enter_context(running(self._command, log))

        def is_ready():
            assert self._process.poll() is None, log.read_text()[-2000:]
            with contextlib.suppress(httpx.TransportError, OSError):
                self.http = self.http or httpx.Client(
                    base_url=self.url,
                    headers=self._headers,
                    verify=ssl.create_default_context(cafile=self.certificate),
                    trust_env=False,
                    timeout=60,
                )
                return self.http.get("/readyz").is_success

        wait_for(is_ready, "kube-apiserver", 180, 0.25)

    def stop(self):
        """As in a crash: a clean shutdown waits for its clients."""
        if self._process:
            self._process.kill()
        self._running.close()

    def call(self, method, path, body=None, content_type="application/json", **params):
        response = self.http.request(
            method,
            path,
            content=None if body is None else json.dumps(body),
            headers={"Content-Type": content_type},
            params=params,
        )
        if not response.is_success:
            raise httpx.HTTPStatusError(response.text, request=response.request, response=response)
        return response.json()

    def patch(self, path, body):
        return self.call("PATCH", path, body, "application/merge-patch+json")

    def apply(self, manifest, **params):
        version, kind, meta = manifest["apiVersion"], manifest["kind"], manifest["metadata"]
        path = f"/apis/{version}" if "/" in version else "/api/v1"
        path += "" if kind in _CLUSTER_WIDE else f"/namespaces/{meta.get('namespace', NAMESPACE)}"
        params |= {"fieldManager": "tests", "fieldValidation": "Strict", "force": True}
        plural = {"Ingress": "ingresses", "NetworkPolicy": "networkpolicies"}.get(kind, f"{kind}s")
        path += f"/{plural.lower()}/{meta['name']}"
        return self.call("PATCH", path, manifest, "application/apply-patch+yaml", **params)

    def put_secret(self, name, values):
        self.apply(
            {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": values}
        )

    def _named(self, path):
        return {item["metadata"]["name"]: item for item in self.call("GET", path)["items"]}

    def pods(self):
        return self._named(PODS)

    def services(self):
        return self._named(SERVICES)

    def clear(self):
        for name, service in self.services().items():
            if service["metadata"].get("finalizers"):
                self.patch(f"{SERVICES}/{name}", {"metadata": {"finalizers": None}})
        for path in (SERVICES, DEPLOYMENTS, f"{CORE}/services", f"{CORE}/events"):
            self.call("DELETE", path)
        self.call("DELETE", PODS, {"gracePeriodSeconds": 0})

    def credentials(self, account):
        """The variables that make a process act as a service account."""
        request = {"spec": {"expirationSeconds": 86400}}
        answer = self.call("POST", f"{CORE}/serviceaccounts/{account}/token", request)
        cluster = {"server": self.url, "certificate-authority": str(self.certificate)}
        config = {
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": answer["status"]["token"]}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        }
        path = self.folder / f"{account}.kubeconfig"
        path.write_text(json.dumps(config))
        # Emptied, or tests that run in a pod would act on that pod's cluster.
        return {"KUBECONFIG": str(path), "KUBERNETES_SERVICE_HOST": ""}

    def helm_options(self):
        """What has `helm template` read this server, as an admin."""
        token = self._headers["Authorization"].removeprefix("Bearer ")
        return ["--dry-run=server", f"--kube-apiserver={self.url}", f"--kube-token={token}"]

    def install(self, crd):
        self.apply(yaml.load(crd.read_text(), yaml.CSafeLoader))
        for manifest in (BASELINE_NAMESPACE, *charts_rbac()):
            self.apply(manifest)
        wait_for(lambda: self.http.get(SERVICES).is_success, "the CRD")
        group = "/apis/serving.kserve.io/v1beta1"
        wait_for(lambda: "inferenceservices" in self.http.get(group).text, "its discovery")
        self.env = {
            "PADDOCK_PLATFORM": "kubernetes",
            "PADDOCK_NAMESPACE": NAMESPACE,
            # tests/cluster has Deployments on a real node. KServe runs only here.
            "PADDOCK_SERVING": "kserve",
            **self.credentials("paddock-airflow"),
        }


@contextlib.contextmanager
def api_server():
    crd, etcd = shared_data("kserve/serving.kserve.io_inferenceservices.yaml"), program("etcd")
    with contextlib.ExitStack() as stack:
        folder = Path(tempfile.mkdtemp(prefix="paddock-cluster-"))
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        clients, peers = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        command = [
            *(etcd, f"--data-dir={folder}/etcd", "--unsafe-no-fsync"),
            *(f"--listen-client-urls={clients}", f"--advertise-client-urls={clients}"),
            *(f"--listen-peer-urls={peers}", f"--initial-advertise-peer-urls={peers}"),
            f"--initial-cluster=default={peers}",
        ]
        stack.enter_context(running(command, folder / "etcd.log"))
        server = ApiServer(folder, clients)
        stack.callback(lambda: server.http and server.http.close())
        stack.callback(server.stop)
        server.start()
        server.install(crd)
        yield server


@pytest.fixture(scope="session")
def shared_api_server():
    with api_server() as server:
        yield server


@pytest.fixture
def api(shared_api_server, monkeypatch):
    """An empty namespace with no node and no controller, which this process is pointed at."""
    from kubernetes.config import kube_config

    for name, value in shared_api_server.env.items():
        monkeypatch.setenv(name, value)
    # The client reads the variable once, when it is imported.
    path = shared_api_server.env["KUBECONFIG"]
    monkeypatch.setattr(kube_config, "KUBE_CONFIG_DEFAULT_LOCATION", path)
    yield shared_api_server
    shared_api_server.clear()
