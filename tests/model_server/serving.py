"""The real server, as a process."""

import contextlib
import sys

import httpx

from tests.support.servers import free_port, running, wait_for

MODULE = [sys.executable, "-m", "paddock.model_server"]


@contextlib.contextmanager
def serving(folder, log, *options):
    """Yields the process and a client. The model's name is `pony`."""
    port = free_port()
    with (
        running([*MODULE, folder, "--name", "pony", "--port", port, *options], log) as process,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=120, trust_env=False) as client,
    ):

        def healthy():
            assert process.poll() is None, log.read_text()
            with contextlib.suppress(httpx.TransportError):
                return client.get("/health").status_code == 200

        wait_for(healthy, "the server", timeout=180)
        yield process, client


def metric(client, name):
    from prometheus_client.parser import text_string_to_metric_families

    families = text_string_to_metric_families(client.get("/metrics").text)
    [value] = [s.value for family in families for s in family.samples if s.name == f"vllm:{name}"]
    return value
