import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.model_server.checkpoints import quantize, save_checkpoint
from tests.model_server.serving import MODULE, metric, serving
from tests.support.servers import free_port, wait_for

pytestmark = pytest.mark.slow


def failure(folder, port):
    command = [*MODULE, str(folder), "--name", "pony", "--port", str(port)]
    result = subprocess.run(command, capture_output=True, text=True)
    return result.returncode, result.stderr.splitlines()[-1]


def test_a_server_listens_on_loopback_and_finishes_its_requests_on_sigterm(tmp_path):
    save_checkpoint(tmp_path)
    quantize(tmp_path)
    with serving(tmp_path, tmp_path / "log") as (process, client), ThreadPoolExecutor() as pool:
        assert {c.laddr.ip for c in psutil.Process(process.pid).net_connections()} == {"127.0.0.1"}
        fields = {"prompt": "Hi", "max_tokens": 1000, "ignore_eos": True}
        answer = pool.submit(client.post, "/v1/completions", json=fields)
        wait_for(lambda: metric(client, "num_requests_running"), "the request", interval=0.01)
        process.terminate()
        assert answer.result().json()["usage"]["completion_tokens"] == 1000
        assert process.wait(60) == 0


def test_a_broken_checkpoint_is_explained_on_the_last_line(tmp_path):
    save_checkpoint(tmp_path)
    weights = tmp_path / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-100])
    status, line = failure(tmp_path, free_port())
    assert status == 1
    assert line.startswith(f"Error: Could not load the model in {tmp_path}: SafetensorError")


def test_a_folder_without_a_model_is_bad_input(tmp_path):
    message = f"Error: {tmp_path} is not a model folder: it has no config.json."
    assert failure(tmp_path, free_port()) == (2, message)


def test_a_taken_port_is_found_before_the_model_is_loaded(tmp_path):
    (tmp_path / "config.json").write_text("not a config")
    with socket.create_server(("127.0.0.1", 0)) as holder:
        status, line = failure(tmp_path, holder.getsockname()[1])
    assert status == 2
    assert "already in use" in line
    assert "--port" in line
