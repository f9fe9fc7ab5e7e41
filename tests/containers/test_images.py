"""Each extra alone, in a clean venv. tests/cluster builds and runs the images themselves.

The wheel is built from what .dockerignore lets in. Its dependencies are linked in from this
environment and not downloaded again, and pip then confirms that they are all the extra asks for.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from importlib.metadata import Distribution, distribution
from pathlib import Path

import httpx
import psycopg
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.models import write_model
from tests.support.needs import ROOT
from tests.support.servers import create_database, free_port, running, wait_for

PIP = [sys.executable, "-m", "pip", "--disable-pip-version-check", "--quiet"]
# How often the plugin loads, its errors, and whether a local model server would find the package.
PLUGINS = """
import os, subprocess, sys
from airflow import plugins_manager

names = [plugin["name"] for plugin in plugins_manager.get_plugin_info()]
from paddock.processes.programs import python_path

env = os.environ | {"PYTHONPATH": python_path()}
is_found = subprocess.call([sys.executable, "-c", "import paddock.errors"], env=env) == 0
print(names.count("paddock"), plugins_manager.get_import_errors(), is_found)
"""


def instruction(image, name):
    text = (ROOT / "containers" / f"{image}.Dockerfile").read_text().replace("\\\n", "")
    return " ".join(re.findall(rf"^{name} (.*)", text, re.MULTILINE))


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    context = tmp_path_factory.mktemp("context")
    for name in re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE):
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, context / name)
    subprocess.run([*PIP, "wheel", "--no-deps", "--wheel-dir", context, context], check=True)
    return next(context.glob("*.whl"))


def dependencies(wheel_metadata, extras):
    found, seen, queue = {}, set(), [("airflow-paddock", extra) for extra in ("", *extras)]
    while queue:
        if (item := queue.pop()) in seen:
            continue
        seen.add(item)
        name, extra = item
        package = wheel_metadata
        if name != "airflow-paddock":
            package = found[name] = distribution(name)
        for need in map(Requirement, package.requires or ()):
            if not need.marker or need.marker.evaluate({"extra": extra}):
                queue += [(canonicalize_name(need.name), each) for each in ("", *need.extras)]
    return found.values()


def link(source, target):
    try:
        target.hardlink_to(source)
    except OSError:
        target.symlink_to(source)


class Image:
    def __init__(self, name, wheel, folder, extras=None):
        self.folder = folder
        extras = extras or instruction(name, "ARG").partition("EXTRAS=")[2]
        venv.create(folder / "venv", symlinks=True)
        python = folder / "venv" / "bin" / "python"
        site = self.site = Path(sysconfig.get_path("purelib", "venv", {"base": folder / "venv"}))
        install = [*PIP, "--python", python, "install", "--no-index", "--no-compile"]
        subprocess.run([*install, "--no-deps", wheel], check=True)
        metadata = Distribution.at(next(site.glob("airflow_paddock-*")))
        for package in dependencies(metadata, extras.split(",")):
            for file in package.files:
                if file.parts[0] != ".." and not (site / file).exists():
                    (site / file).parent.mkdir(parents=True, exist_ok=True)
                    link(file.locate(), site / file)
        subprocess.run([*install, f"{wheel}[{extras}]"], check=True)
        self.entry = json.loads(instruction(name, "ENTRYPOINT") or "[]")
        self.command = json.loads(instruction(name, "CMD"))
        pairs = re.findall(r"(\w+)=('[^']*'|\S+)", instruction(name, "ENV"))
        self.env = {k: v.strip("'").replace("/var/lib", str(folder)) for k, v in pairs}
        self.env |= {"PATH": f"{python.parent}:{os.defpath}", "HOME": str(folder)}
        self.env |= {"DO_NOT_TRACK": "1", "AWS_EC2_METADATA_DISABLED": "true"}

    def run(self, *command, **env):
        options = {"cwd": self.folder, "capture_output": True, "text": True}
        result = subprocess.run(list(map(str, command)), env=self.env | env, **options)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    def lacks(self, *modules):
        code = "import sys, importlib.util as u; print(any(map(u.find_spec, sys.argv[1:])))"
        return self.run("python", "-c", code, *modules).strip() == "False"

    def serve(self, command, port, request, **env):
        """The answer to `request`, once the server is healthy."""
        log, url = self.folder / "log", f"http://127.0.0.1:{port}"

        def is_healthy():
            assert process.poll() is None, log.read_text()
            try:
                return client.get("/health").is_success
            except httpx.TransportError:
                return False

        with (
            running(command, log, env=self.env | env, cwd=self.folder) as process,
            httpx.Client(base_url=url, trust_env=False, timeout=60) as client,
        ):
            wait_for(is_healthy, command[1], 240)
            return request(client)


@pytest.mark.parametrize("image", ["airflow", "gateway", "prepare"])
def test_an_image_has_a_pinned_base_the_lock_and_no_root(image):
    assert re.match(r"BASE=python:\d+\.\d+\.\d+-slim-\w+ ", instruction(image, "ARG"))
    assert '--constraint /source/requirements.txt "/source[$EXTRAS]"' in instruction(image, "RUN")
    assert int(instruction(image, "USER")) > 0


@pytest.mark.slow
def test_the_gateway_extra_alone_runs_the_gateway(wheel, tmp_path, postgres_server):
    image, port = Image("gateway", wheel, tmp_path), free_port()
    assert image.lacks("torch", "airflow")
    env = {
        "PADDOCK_PLATFORM": "kubernetes",
        "PADDOCK_DATABASE_URL": create_database(postgres_server),
    }
    token = image.run(*image.entry, "token", "create", "a", "--role=admin", "--direct", **env)
    command = [word.replace("0.0.0.0", "127.0.0.1") for word in image.entry + image.command]

    def request(client):
        return client.get("/models", headers={"Authorization": f"Bearer {token.strip()}"})

    assert image.serve(command, port, request, PADDOCK_GATEWAY_PORT=str(port), **env).is_success


@pytest.mark.slow
def test_the_prepare_extra_alone_quantizes_and_the_serve_extra_alone_serves(wheel, tmp_path):
    assert instruction("prepare", "ARG").endswith("EXTRAS=prepare,serve")
    source, stored = write_model(tmp_path / "source"), tmp_path / "stored"
    image = Image("prepare", wheel, tmp_path / "prepare", "prepare")
    assert image.lacks("airflow", "kubernetes")
    assert "SOURCE" in image.run(*image.entry, *image.command).upper()
    # This way of quantizing imports the most.
    env = {"PADDOCK_PLATFORM": "kubernetes", "PADDOCK_FORCE_LLMCOMPRESSOR": "true"}
    result = image.run(*image.entry, "prepare", source, stored, "--json", **env)
    assert json.loads(result)["quantization_mode"] == "fp8"

    image, port = Image("prepare", wheel, tmp_path / "serve", "serve"), free_port()
    assert image.lacks("llmcompressor", "airflow")
    command = [*image.entry, "serve", stored, "--name=m", f"--port={port}"]
    body = {"model": "m", "prompt": [5, 6], "max_tokens": 2}
    assert image.serve(command, port, lambda c: c.post("/v1/completions", json=body)).is_success


@pytest.mark.slow
def test_the_airflow_extra_alone_loads_the_dags_from_the_wheel(wheel, tmp_path, postgres_server):
    image = Image("airflow", wheel, tmp_path, "airflow")
    assert image.lacks("torch")
    connection = create_database(postgres_server).replace("postgresql:", "postgresql+psycopg:")
    env = {"PADDOCK_PLATFORM": "kubernetes", "AIRFLOW__DATABASE__SQL_ALCHEMY_CONN": connection}
    # pip's launchers are not linked in, since they name this environment's interpreter.
    airflow = ["python", "-m", image.command[0]]
    image.run(*airflow, "db", "migrate", **env)
    image.run(*airflow, "dag-processor", "--num-runs=1", **env)
    with psycopg.connect(connection.replace("+psycopg", "")) as database:
        dags = database.execute("SELECT dag_id FROM dag").fetchall()
        pools = database.execute("SELECT pool, include_deferred FROM slot_pool").fetchall()
    assert {name for (name,) in dags} == {path.stem for path in (ROOT / "dags").glob("*.py")}
    assert ("paddock_prepare", True) in pools

    # The plugins folder alone, with nothing installed.
    for name in ("paddock", "airflow_paddock-*"):
        shutil.rmtree(next(image.site.glob(name)))
    assert image.lacks("paddock.errors")
    env["AIRFLOW__CORE__PLUGINS_FOLDER"] = str(ROOT / "plugins")
    assert image.run("python", "-c", PLUGINS, **env).splitlines()[-1] == "1 {} True"


@pytest.mark.slow
def test_the_wheel_holds_every_file_of_the_package_and_the_dags(wheel):
    places = {ROOT / "plugins" / "paddock": "paddock", ROOT / "dags": "paddock/dags"}
    wanted = {
        f"{name}/{path.relative_to(folder)}"
        for folder, name in places.items()
        for path in folder.rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if name.startswith("paddock/")} == wanted
