"""`paddock submit FOLDER`."""

import pytest

from paddock.cli.client import GatewayClient
from paddock.cli.folders import name_source, submittable
from paddock.errors import InputError
from paddock.store.location import open_location
from paddock.submission.names import submission_id
from tests.support.command import paddock, paddock_json
from tests.support.models import write_model


@pytest.mark.parametrize("typed", ["./runs/gone", "runs/router/gone", "/gone/too", "~/gone-x"])
def test_a_path_that_does_not_exist_is_not_taken_for_a_repo(typed):
    with pytest.raises(InputError, match=f"{typed} does not exist"):
        name_source(typed)


@pytest.mark.slow
def test_the_local_stack_reads_a_folder_in_place_for_an_admin_only(gateway, tmp_path):
    folder = write_model(tmp_path / "my runs/checkpoint-12")
    env = {"PADDOCK_URL": gateway.url, "PADDOCK_TOKEN": gateway.token("root", "admin")}
    record = paddock_json("submit", folder, env=env)
    assert record["model_repo"] == f"file://{folder}"
    assert record["submission_id"] == submission_id("my runs/checkpoint-12", 1)
    rows = paddock("list", "--csv", env=env).stdout
    assert ",subfolder,quantization_mode," in rows

    developer = gateway.client("ada", "developer")
    for field in ("model_repo", "base_model"):
        request = {"model_repo": "a/b", field: record["model_repo"]}
        assert "only for an admin" in developer.post("/models/submit", json=request).text
    with pytest.raises(InputError, match="has to be uploaded"):
        submittable(GatewayClient(gateway.url, gateway.token("ada", "developer")), str(folder))


@pytest.mark.slow
def test_only_the_models_files_are_uploaded(start_gateway, s3_server, tmp_path, monkeypatch):
    for name, value in s3_server.env.items():
        monkeypatch.setenv(name, value)
    gateway = start_gateway(source_prefixes=(prefix := s3_server.new_uri()))
    client = GatewayClient(gateway.url, token := gateway.token("ada", "developer"))
    top = write_model(tmp_path / "router")
    wanted = {file.name for file in top.iterdir()}
    (write_model(top / "checkpoint-1", seed=1) / "optimizer.pt").write_text("state")

    record = paddock_json("submit", top, env={"PADDOCK_URL": gateway.url, "PADDOCK_TOKEN": token})
    uri = record["model_repo"]
    assert (uri.startswith(prefix), set(open_location(uri).sizes())) == (True, wanted)
    assert submittable(client, str(top)) == uri
    below = submittable(client, str(top), ["checkpoint-1"])
    assert set(open_location(below).sizes()) == {f"checkpoint-1/{name}" for name in wanted}
    assert submittable(client, str(write_model(top, seed=2))) != uri
