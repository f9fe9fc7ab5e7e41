import json
import os
import shutil
from pathlib import Path

import pytest

from paddock.store.location import open_location
from tests.cluster.models import SMOLLM, download_models
from tests.cluster.node import LOOPBACK, kubectl
from tests.cluster.release import VALUES, Release
from tests.support.cluster import BASELINE_NAMESPACE
from tests.support.hub import TOKEN, Hub
from tests.support.proxy import Proxy
from tests.support.s3 import ADMIN


def apply(manifest):
    kubectl("apply", "--filename=-", input=json.dumps(manifest))


def from_pods(url):
    return url.replace("127.0.0.1", LOOPBACK)


def provide_volumes(folder):
    """A default class that, like a cloud's, binds a claim only once a pod uses it."""
    default = {"storageclass.kubernetes.io/is-default-class": "true"}
    apply(
        {
            "apiVersion": "storage.k8s.io/v1",
            "kind": "StorageClass",
            "metadata": {"name": "folders", "annotations": default},
            "provisioner": "kubernetes.io/no-provisioner",
            "volumeBindingMode": "WaitForFirstConsumer",
        }
    )
    anywhere = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "Exists"}]}
    for name in ("first", "second", "third"):
        (folder / name).mkdir()
        spec = {
            "storageClassName": "folders",
            "accessModes": ["ReadWriteOnce"],
            "capacity": {"storage": "200Gi"},
            "local": {"path": str(folder / name)},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [anywhere]}},
        }
        apply(
            {
                "apiVersion": "v1",
                "kind": "PersistentVolume",
                "metadata": {"name": name},
                "spec": spec,
            }
        )


@pytest.fixture(scope="session")
def release(s3_server):
    """It also has `hub`, `store`, and `s3`, a proxy through which its pods reach the store."""
    if "TEST_CLUSTER" not in os.environ:
        pytest.skip("`make test-cluster` starts the cluster that this needs")
    folder = Path(os.environ["TEST_CLUSTER"], "release")
    folder.mkdir()
    provide_volumes(folder)
    apply(BASELINE_NAMESPACE)
    with Hub() as hub, Proxy(s3_server.port) as s3:
        hub.cdn_url = from_pods(hub.cdn_url)
        models = download_models(local_files_only=True)
        for name, files in models.items():
            made = hub.add(name, files)
            hub.repos[name].commits[files.name] = hub.repos[name].commits.pop(made)
            hub.repos[name].head = files.name
        store = {
            "uri": s3_server.new_uri(),
            "endpoint": from_pods(s3.reroute(s3_server.url)),
            "region": "us-east-1",
            "accessKeyId": ADMIN[0],
            "secretAccessKey": ADMIN[1],
        }
        hub_values = {"endpoint": from_pods(hub.url), "token": TOKEN}
        release = Release(folder, VALUES | {"store": store, "hub": hub_values})
        release.hub, release.s3, release.smollm = hub, s3, models[SMOLLM]
        release.store = open_location(store["uri"], s3_server.client).child("artifacts")
        release.install()
        yield release


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """That file's last test uninstalls the release."""
    items.sort(key=lambda item: item.path.name == "test_lifecycle.py")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """The cluster is gone by the time that anyone reads a failure."""
    report = yield
    if report.failed and shutil.which("kubectl") and "release" in item.fixturenames:
        seen = kubectl("events", check=False)[-6000:] + kubectl("get", "pods", check=False)
        logs = ("logs", "--selector=paddock/role", "--all-containers", "--prefix", "--tail=60")
        report.sections.append(("Captured stdout of kubectl", seen + kubectl(*logs, check=False)))
        if (release := item.funcargs.get("release")) and "uninstall" not in item.name:
            report.sections.append(("Captured stdout of the gateway", release.unsettled_logs()))
    return report
