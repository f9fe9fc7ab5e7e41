import json
import socket
import subprocess
import sys

import pytest

from tests.support.command import paddock, paddock_json
from tests.support.models import write_tokenizer
from tests.support.servers import free_port

pytestmark = pytest.mark.slow


@pytest.fixture
def request_file(tmp_path):
    path = tmp_path / "request.yaml"
    path.write_text("model_repo: ChaiML/pony-d3-g46-pv2-lr5e6ep2r64b8\nformatter: plain\n")
    return path


def test_help_imports_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "paddock", "--help"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    imported = {line.rpartition("|")[2].strip() for line in lines}
    assert "typer" in imported
    assert not {"torch", "transformers", "airflow", "sqlalchemy", "fastapi"} & imported


def test_check_names_the_submission_and_fills_in_defaults(request_file, home):
    report = paddock_json("check", request_file, "--version", 8)
    assert report["submission_id"] == "chaiml-pony-d3-g46-pv2-_64172_v8"
    assert report["service_name"] == "chaiml-pony-d3-g46-pv2-64172-v8"
    assert report["request"]["engine"] == "transformers"
    assert report["request"]["generation_params"]["stopping_words"] == ["\n"]
    assert not home.exists()


def test_bad_input_exits_with_2_and_a_message(request_file, tmp_path):
    assert "No such file" in paddock("check", tmp_path / "absent", status=2).stderr
    assert (
        "PADDOCK_MAX_GPUS"
        in paddock("check", request_file, env={"PADDOCK_MAX_GPUS": "x"}, status=2).stderr
    )
    request_file.write_text("model_repo: a/b\nrevison: x\n")
    assert "did you mean `revision`" in paddock("submit", "--file", request_file, status=2).stderr


def test_prompt_prints_the_exact_text(request_file, tmp_path):
    write_tokenizer(tmp_path / "ChaiML" / "pony-d3-g46-pv2-lr5e6ep2r64b8")
    conversation = tmp_path / "conversation.json"
    conversation.write_text(json.dumps({"chat_history": [{"sender": "user", "message": "[b]Hi"}]}))
    arguments, env = ("prompt", request_file, conversation), {"PADDOCK_MODELS_DIR": str(tmp_path)}
    expected = "Bot's Persona: \n####\n\n<START>\nUser: [b]Hi\nBot:"
    assert paddock(*arguments, env=env).stdout == expected
    assert paddock_json(*arguments, env=env)["tokens"] == len(expected)


@pytest.mark.parametrize("setting", ["PADDOCK_AIRFLOW_PORT", "PADDOCK_GATEWAY_PORT"])
def test_a_port_in_use_names_its_setting(setting):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        env = {f"PADDOCK_{name}_PORT": str(free_port()) for name in ("AIRFLOW", "GATEWAY")}
        env[setting] = str(taken.getsockname()[1])
        assert setting in paddock("up", env=env, status=2).stderr


def test_commands_say_how_to_get_a_gateway():
    assert "paddock up" in paddock("list", status=1).stderr


def test_the_first_token_is_made_directly_and_makes_the_others(gateway):
    env = {"PADDOCK_URL": gateway.url}
    env["PADDOCK_TOKEN"] = paddock("token", "create", "first", "--role", "admin", "--direct").stdout
    token = paddock_json("token", "create", "ada", "--role", "developer", env=env)["token"]
    assert paddock_json("list", env=env | {"PADDOCK_TOKEN": token}) == {"models": [], "total": 0}
    paddock("token", "revoke", "ada", env=env)
    assert "revoked" in paddock("list", env=env | {"PADDOCK_TOKEN": token}, status=1).stderr


def test_submit_takes_a_subfolder_and_a_base_model(gateway):
    env = {"PADDOCK_URL": gateway.url, "PADDOCK_TOKEN": gateway.token("ada", "developer")}
    record = paddock_json("submit", "a/b", "--subfolder=final/", "--base-model=a/base", env=env)
    assert record["request"].items() >= {"subfolder": "final", "base_model": "a/base"}.items()


def test_a_chat_keeps_its_history(gateway, stub):
    env = {"PADDOCK_URL": gateway.url, "PADDOCK_TOKEN": gateway.token("app", "app")}
    answer = paddock_json("chat", gateway.deployed(stub.url), env=env, stdin="One\nTwo\n")
    assert all(text in answer["model_input"] for text in ("One", "Hello there.", "Two"))


def test_a_command_on_several_ids_changes_all_or_none(gateway, stub):
    env = {"PADDOCK_URL": gateway.url, "PADDOCK_TOKEN": gateway.token("ada", "developer")}
    a, b, c = (gateway.deployed(stub.url, tags={"run": run}) for run in "112")
    bobs = gateway.deployed(stub.url, developer="bob")
    gateway.client().put("/aliases/production", json={"submission_id": c})

    said = paddock("teardown", a, "typo", c, bobs, b, env=env, status=2).stderr
    assert all(text in said for text in ("no submission typo", f"{c} cannot", "belongs to bob"))
    assert (len(gateway.ledger.submissions.with_status("deployed")), gateway.triggered) == (4, [])

    said = paddock("teardown", "--tag", "run=1", env=env).stdout
    assert said.splitlines() == [f"{b} is tearing_down", f"{a} is tearing_down"]
    assert [conf["submission_ids"] for _, conf, _ in gateway.triggered] == [[b, a]]
