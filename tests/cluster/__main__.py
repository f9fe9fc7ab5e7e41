"""`python -m tests.cluster node COMMAND...` runs a command beside a one-node cluster.

With `docker` in place of `node`, it is beside Docker's engine.

Either has namespaces of its own for the network, mounts and processes. When the command ends,
or this program is killed, the kernel ends all that is in them.
"""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

from tests.cluster import node
from tests.cluster.models import download_models
from tests.support.needs import TOOLS

PROGRAMS = (
    *("buildah", "conntrack", "containerd", "ctr", "ip", "iptables", "mmdebstrap", "runc"),
    *("coredns", "etcd", "helm", "kube-apiserver", "kube-controller-manager", "kube-proxy"),
    *("kube-scheduler", "kubectl", "kubelet", "micromamba", "skopeo", "unshare", "weed"),
)


def obstacle():
    if sys.platform != "linux":
        return "a kubelet needs Linux"
    if os.geteuid() != 0:
        return "only root can make its namespaces and cgroups"
    lacking = [name for name in PROGRAMS if not shutil.which(name)]
    if not node.CNI_PLUGINS.is_dir():
        lacking.append(f"the CNI plugins in {node.CNI_PLUGINS}")
    if lacking:
        return f"it needs {', '.join(lacking)}"
    if subprocess.call(["unshare", "--net", "--mount", "--pid", "--fork", "true"]):
        return "this machine does not allow new namespaces"
    return None


def pod_cgroups():
    root = Path("/sys/fs/cgroup")
    tops = (root / "k8s.io", *root.glob("*/k8s.io"))
    return {Path(folder) for top in tops for folder, _, _ in os.walk(top)}


def remove_cgroups(earlier):
    """They outlive the namespaces. One that is in use, by another cluster, cannot be removed."""
    for folder in sorted(pod_cgroups() - earlier, reverse=True):
        with contextlib.suppress(OSError):
            folder.rmdir()


def isolated(*flags, then):
    """The shell is process 1, which has to collect orphans."""
    command = ["unshare", "--mount", "--pid", "--kill-child", "--mount-proc", *flags]
    command += ["bash", "-c", '"$@"; exit', "-", sys.executable, "-m", *map(str, then)]
    with psutil.Popen(["setpriv", "--pdeathsig=KILL", *command]) as holder:
        try:
            return holder.wait()
        finally:
            # Through process 1, because the holder then ends only once all else has.
            with contextlib.suppress(psutil.NoSuchProcess):
                for first in holder.children():
                    first.kill()


def main(engine, command):
    os.environ["PATH"] = os.pathsep.join([os.environ["PATH"], "/usr/sbin", str(TOOLS)])
    if cause := obstacle():
        print(f"The cluster test cannot run here: {cause}.", file=sys.stderr)
        return 1
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="paddock-node-")))
        stack.callback(remove_cgroups, pod_cgroups())
        images = Path(os.environ.get("IMAGE_CACHE") or folder / "build").absolute()
        images.mkdir(parents=True, exist_ok=True)
        download_models()
        return isolated(then=["tests.cluster.images", images, engine]) or isolated(
            "--net", then=[f"tests.cluster.{engine}", folder, images, *command]
        )


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], sys.argv[2:]))
