"""A real Kubernetes node with its control plane. `__main__` runs this inside its namespaces."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import time
from pathlib import Path

from tests.cluster.images import Builder, image
from tests.support.cluster import write_account_key
from tests.support.servers import wait_for

NAME, ADDRESS, GPUS = "gpu-node", "10.200.0.1", 8
# What pods send to this address arrives at the namespace's 127.0.0.1, where the tests' servers are.
LOOPBACK = "10.200.0.2"
CNI_PLUGINS = Path("/usr/lib/cni")
_PODS, _SERVICES = "10.201.0.0/24", "10.202.0.0/24"
# The kubelet would rewrite these for the whole machine.
_SHARED_SETTINGS = (
    *("vm/overcommit_memory", "vm/panic_on_oom", "kernel/panic", "kernel/panic_on_oops"),
    *("kernel/keys/root_maxkeys", "kernel/keys/root_maxbytes"),
)


def run(command):
    subprocess.run(command.split(), check=True)


def kubectl(*arguments, check=True, **options):
    result = subprocess.run(
        ["kubectl", *map(str, arguments)], capture_output=True, text=True, **options
    )
    assert not (check and result.returncode), result.stdout + result.stderr
    return result.stdout


def shield_the_machine(folder):
    run("mount --make-rshared /")
    for name in _SHARED_SETTINGS:
        copy = folder / name.replace("/", ".")
        copy.write_text(Path("/proc/sys", name).read_text())
        run(f"mount --bind {copy} /proc/sys/{name}")
    # The node's programs have fixed paths in these.
    for place in ("/run", "/var/lib", "/var/log"):
        run(f"mount -t tmpfs none {place}")
    (folder / "resolv.conf").write_text(f"nameserver {ADDRESS}\nsearch cluster.local\n")
    run(f"mount --bind {folder}/resolv.conf /etc/resolv.conf")


def make_network():
    run("ip link set lo up")
    run("ip link add node type bridge")
    run(f"ip address add {ADDRESS}/24 dev node")
    run("ip link set node up")
    run("ip route add default dev node")
    Path("/proc/sys/net/ipv4/conf/all/route_localnet").write_text("1")
    for chain in ("PREROUTING", "OUTPUT"):
        run(f"iptables -t nat -A {chain} -d {LOOPBACK} -j DNAT --to-destination 127.0.0.1")


def write_configuration(folder):
    token = secrets.token_hex()
    server = {
        "server": f"https://{ADDRESS}:6443",
        "certificate-authority": f"{folder}/certs/apiserver.crt",
    }
    context = {"cluster": "test", "user": "test", "namespace": "paddock"}
    kubeconfig = {
        "current-context": "test",
        "clusters": [{"name": "test", "cluster": server}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": context}],
    }
    addresses = {"type": "host-local", "subnet": _PODS, "routes": [{"dst": "0.0.0.0/0"}]}
    bridge = {"type": "bridge", "isGateway": True, "hairpinMode": True, "ipam": addresses}
    kubelet = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "address": ADDRESS,
        "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
        "authorization": {"mode": "AlwaysAllow"},
        "clusterDNS": [ADDRESS],
        "clusterDomain": "cluster.local",
        "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
        "cgroupDriver": "cgroupfs",
        "cgroupsPerQOS": False,
        "enforceNodeAllocatable": [],
        "failSwapOn": False,
        "oomScoreAdj": 0,
        # How full this machine's disk is must neither evict pods nor delete images.
        "evictionHard": {"memory.available": "50Mi"},
        "imageGCHighThresholdPercent": 100,
        "volumeStatsAggPeriod": "5s",
        "volumePluginDir": f"{folder}/plugins",
    }
    files = {
        "tokens.csv": f"{token},admin,admin,system:masters\n",
        "kubeconfig": json.dumps(kubeconfig),
        "kubelet.json": json.dumps(kubelet),
        "cni/pods.conf": json.dumps({"cniVersion": "0.4.0", "name": "pods", **bridge}),
        "containerd.toml": f"""
            version = 2
            root = "{folder}/containerd"
            disabled_plugins = ["io.containerd.internal.v1.opt"]
            [plugins."io.containerd.grpc.v1.cri"]
            sandbox_image = "{image("pause")}"
            restrict_oom_score_adj = true
            disable_apparmor = true
            cni = {{bin_dir = "{CNI_PLUGINS}", conf_dir = "{folder}/cni"}}
        """,
        "Corefile": f""". {{
            bind {ADDRESS}
            kubernetes cluster.local {{
                kubeconfig {folder}/kubeconfig test
            }}
            template ANY ANY test {{
                rcode NXDOMAIN
            }}
        }}""",
    }
    (folder / "cni").mkdir()
    for name, text in files.items():
        (folder / name).write_text(text)
    (folder / "kubeconfig").chmod(0o600)
    write_account_key(folder / "accounts.key")


def commands(folder):
    as_admin = f"--kubeconfig={folder}/kubeconfig"
    alone = f"{as_admin} --leader-elect=false --secure-port=0"
    return {
        "containerd": f"--config={folder}/containerd.toml",
        "etcd": f"--data-dir={folder}/etcd --unsafe-no-fsync",
        "kube-apiserver": f"""
            --etcd-servers=http://127.0.0.1:2379 --cert-dir={folder}/certs
            --bind-address={ADDRESS} --advertise-address={ADDRESS}
            --token-auth-file={folder}/tokens.csv --authorization-mode=RBAC
            --service-account-key-file={folder}/accounts.key
            --service-account-signing-key-file={folder}/accounts.key
            --service-account-issuer=https://kubernetes.default.svc
            --service-cluster-ip-range={_SERVICES} --kubelet-preferred-address-types=InternalIP""",
        "kube-controller-manager": f"""
            {alone} --root-ca-file={folder}/certs/apiserver.crt
            --flex-volume-plugin-dir={folder}/plugins
            --service-account-private-key-file={folder}/accounts.key""",
        "kube-scheduler": alone,
        "kube-proxy": f"""
            {as_admin} --hostname-override={NAME} --cluster-cidr={_PODS} --conntrack-max-per-core=0
            --conntrack-tcp-timeout-established=0 --conntrack-tcp-timeout-close-wait=0
            --oom-score-adj=0 --healthz-bind-address=127.0.0.1:10256""",
        "coredns": f"-conf {folder}/Corefile",
        "kubelet": f"""
            {as_admin} --config={folder}/kubelet.json --root-dir={folder}/kubelet
            --cert-dir={folder}/certs --hostname-override={NAME} --node-ip={ADDRESS}""",
    }


def load_images(builder, folder):
    builder.export(folder / "oci")
    with subprocess.Popen(["tar", "-c", "-C", folder / "oci", "."], stdout=subprocess.PIPE) as tar:
        command = ["ctr", "--namespace=k8s.io", "images", "import", "-"]
        subprocess.run(command, check=True, stdin=tar.stdout, stdout=subprocess.DEVNULL)
    shutil.rmtree(folder / "oci")


def offer_gpus():
    """No device stands behind them, but the scheduler counts them, and honours the taint."""
    status = {"status": {"capacity": {"nvidia.com/gpu": str(GPUS)}}}
    kubectl("patch", "node", NAME, "--subresource=status", "--patch", json.dumps(status))
    kubectl("taint", "node", NAME, "nvidia.com/gpu=present:NoSchedule")
    offered = "--for=jsonpath={.status.allocatable.nvidia\\.com/gpu}"
    kubectl("wait", "node", NAME, offered, "--for=condition=Ready", "--timeout=120s")


def start(folder, builder):
    """Nothing stops these programs: they end with their namespace."""
    for name, flags in commands(folder).items():
        with (folder / f"{name}.out").open("w") as log:
            subprocess.Popen([name, *flags.split()], stdout=log, stderr=log)
        if name == "kube-apiserver":
            wait_for(lambda: kubectl("get", "--raw=/readyz", check=False), name, 120, 1)
    load_images(builder, folder)
    wait_for(lambda: kubectl("get", "node", NAME, check=False), "the node", 120, 1)
    offer_gpus()


def main(folder, images, command):
    started = time.monotonic()
    shield_the_machine(folder)
    make_network()
    write_configuration(folder)
    os.environ |= {"KUBECONFIG": f"{folder}/kubeconfig", "TEST_CLUSTER": str(folder)}
    os.environ |= {"no_proxy": "*", "NO_PROXY": "*", "KUBECACHEDIR": f"{folder}/kubectl"}
    try:
        start(folder, Builder(images))
    except Exception:
        for log in folder.glob("*.out"):
            print(f"== {log.stem}\n{log.read_text()[-2000:]}", file=sys.stderr)
        raise
    print(f"The cluster is up after {time.monotonic() - started:.0f} s", flush=True)
    return subprocess.call(command)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:]))
