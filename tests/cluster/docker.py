"""Docker's engine, with the images of docker-compose.yaml. `__main__` runs this in namespaces."""

import os
import subprocess
import sys
from pathlib import Path

import yaml

from tests.cluster.images import Builder, image
from tests.cluster.node import run, shield_the_machine
from tests.support.needs import ROOT, TOOLS
from tests.support.servers import wait_for

# The image that is built here for each service's own.
IMAGES = {
    "postgres": "postgres-entrypoint",
    "s3": "seaweedfs",
    "secrets": "paddock-airflow",
    "gateway": "paddock-gateway",
}


def main(folder, images, command):
    shield_the_machine(folder)
    run("ip link set lo up")
    programs = TOOLS.parent / "docker/usr"
    os.environ["PATH"] += f":{programs}/bin:{programs}/sbin"
    os.environ |= {
        "TEST_COMPOSE": str(folder),
        "DOCKER_CONFIG": f"{folder}/client",
        "NO_PROXY": "*",
    }
    # It would keep a key in /etc/docker. `__main__` removes the cgroups under k8s.io.
    (folder / "daemon.json").write_text(f'{{"deprecated-key-path": "{folder}/key.json"}}')
    flags = [f"--config-file={folder}/daemon.json", f"--data-root={folder}/docker"]
    flags += ["--cgroup-parent=/k8s.io/compose", f"--init-path={programs}/bin/tini-static"]
    with (folder / "dockerd.out").open("w") as log:
        subprocess.Popen(["dockerd", *flags], stdout=log, stderr=log)
    try:
        wait_for(
            lambda: not subprocess.run(["docker", "ps"], capture_output=True).returncode,
            "dockerd",
            30,
            1,
        )
    except AssertionError:
        sys.exit((folder / "dockerd.out").read_text()[-3000:])
    services = yaml.safe_load((ROOT / "docker-compose.yaml").read_text())["services"]
    for service, name in IMAGES.items():
        Builder(images).copy(image(name), f"docker-daemon:{services[service]['image']}")
    return subprocess.call(command)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:]))
