"""docker-compose.yaml on Docker's engine, from `up` to a real model's reply and back down."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.cluster.models import SMOLLM, download_models
from tests.support.command import paddock, paddock_json
from tests.support.needs import ROOT
from tests.support.servers import wait_for

SETTINGS = """
PADDOCK_MODELS_DIR=/compose/models
PADDOCK_STRESS_REQUESTS=2
PADDOCK_SAFETY_CHECK=false
PADDOCK_PROFILE_CHECK=false
AWS_EC2_METADATA_DISABLED=true
"""


@pytest.fixture
def compose():
    """Runs `docker compose` in a copy, which has the model, since the engine has no way out."""
    folder = Path(os.environ["TEST_COMPOSE"], "checkout")
    shutil.copytree(ROOT / "containers", folder / "containers")
    model = download_models(local_files_only=True)[SMOLLM]
    shutil.copytree(model, folder / "containers/compose/models" / SMOLLM)
    shutil.copy(ROOT / "docker-compose.yaml", folder)
    (folder / ".env").write_text(SETTINGS)
    built = {name: {"pull_policy": "never"} for name in ("secrets", "gateway")}
    (folder / "docker-compose.override.yaml").write_text(json.dumps({"services": built}))

    def run(arguments):
        command = ["docker-compose", *arguments.split()]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr[-2000:]
        return done.stdout

    yield run
    print(run("logs --tail=25"))


def test_a_model_is_served_sleeps_wakes_and_outlives_a_restart(compose, tmp_path):
    compose("up --detach --wait")
    inside = "exec -T gateway sh /compose/with-secrets paddock"
    token = compose(f"{inside} token create admin --role admin --direct").strip()
    env = {"PADDOCK_URL": "http://127.0.0.1:8000", "PADDOCK_TOKEN": token}
    (request := tmp_path / "request.yaml").write_text(
        "generation_params: {temperature: 0, max_output_tokens: 12}"
    )
    name = paddock_json("submit", SMOLLM, "--file", request, "--wait", env=env)["submission_id"]

    def knows_paris():
        return "Paris" in paddock("chat", name, "What is the capital of France?", env=env).stdout

    assert knows_paris()
    assert paddock_json("sleep", name, env=env)["service_state"] == "asleep"
    assert knows_paris()
    compose("down")
    compose("up --detach --wait")
    wait_for(lambda: paddock_json("show", name, env=env)["service_state"] == "awake", "it", 120, 2)
    assert knows_paris()
    assert paddock_json("teardown", name, "--wait", env=env)["status"] == "torndown"
    compose("down --volumes")
    assert subprocess.check_output(["docker", "ps", "--all", "--quiet"]) == b""
