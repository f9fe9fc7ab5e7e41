"""`paddock gateway --workers`, as a process."""

import sys

import httpx
import psutil
import pytest

from paddock.ledger import open_ledger
from paddock.processes.daemon import port_is_free
from paddock.settings import load_settings
from tests.support.fixtures import put_deployed
from tests.support.servers import free_port, running, wait_for
from tests.support.stack import HELLO


@pytest.mark.slow
def test_workers_share_a_port_and_their_metrics(stub, tmp_path, monkeypatch):
    port, log = free_port(), tmp_path / "log"
    monkeypatch.setenv("PADDOCK_GATEWAY_PORT", str(port))
    ledger = open_ledger(load_settings())
    name = put_deployed(ledger, tmp_path / "tokenizer", stub.url)
    headers = {"Authorization": f"Bearer {ledger.tokens.create('app', 'app')}"}
    options = {"headers": headers | {"Connection": "close"}, "trust_env": False, "timeout": 60}
    with (
        running([sys.executable, "-m", "paddock", "gateway", "--workers", 2], log) as gateway,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", **options) as client,
    ):
        wait_for(lambda: log.read_text().count("startup complete") == 2, "both workers", 120)
        workers = psutil.Process(gateway.pid).children()
        for _ in range(20):
            client.post(f"/models/{name}/predict", json=HELLO).raise_for_status()
        counted = f'paddock_engine_calls_total{{model="{name}",outcome="ok"}} 20.0'
        assert all(counted in client.get("/metrics").text for _ in range(5))
    psutil.wait_procs(workers, 30)
    assert port_is_free(port)
