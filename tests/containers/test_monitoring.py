"""The alert rules and the dashboard, as promtool sees them."""

import json
import re
import subprocess

import pytest
import yaml

from tests.support.needs import ROOT, program
from tests.support.stack import HELLO

pytestmark = pytest.mark.slow
ALERTS = ROOT / "charts/paddock/monitoring/alerts.yaml"
PANELS = json.loads(ALERTS.with_name("dashboard.json").read_text())["panels"]
QUERIES = [target["expr"] for panel in PANELS for target in panel["targets"]]
# Two hours, a sample a minute.
HEALTHY = {
    "paddock_reconciler_up": "1+0x120",
    "paddock_failures_last_hour": "2+0x120",
    "paddock_gpu_queue_seconds": "60+0x120",
    "paddock_last_sweep_timestamp_seconds": "0+60x120",
    "paddock_sweep_interval_seconds": "900+0x120",
    'paddock_named_model{name="champion",model="a"}': "1+0x120",
    'paddock_engine_calls_total{model="a",outcome="ok"}': "0+100x120",
    'paddock_engine_calls_total{model="a",outcome="error"}': "0+1x120",
    'paddock_engine_calls_total{model="unnamed",outcome="error"}': "0+100x120",
    'paddock_model_seconds_bucket{model="a",le="8.0"}': "0+100x120",
    'paddock_model_seconds_bucket{model="a",le="16.0"}': "0+100x120",
    'paddock_model_seconds_bucket{model="a",le="+Inf"}': "0+100x120",
}
FAULTS = {
    None: {},
    "PaddockSubmissionsFail": {"paddock_failures_last_hour": "3+0x120"},
    "PaddockGpuQueueIsSlow": {"paddock_gpu_queue_seconds": "0+60x120"},
    "PaddockSweepIsStuck": {"paddock_last_sweep_timestamp_seconds": "0+0x120"},
    "PaddockReconcilerIsDown": {"paddock_reconciler_up": "0+0x120"},
    "PaddockModelFails": {'paddock_engine_calls_total{model="a",outcome="error"}': "0+10x120"},
    "PaddockModelIsSlow": {'paddock_model_seconds_bucket{model="a",le="8.0"}': "0+80x120"},
}


def promtool(verb, document, folder):
    (folder / "input.yaml").write_text(yaml.safe_dump(document))
    command = [program("promtool"), verb, "rules", folder / "input.yaml"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("alert", FAULTS)
def test_each_fault_fires_its_alert_and_no_other(alert, tmp_path):
    series = [{"series": k, "values": v} for k, v in (HEALTHY | FAULTS[alert]).items()]
    firing = {
        "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
        "eval_time": "110m",
        "exp_samples": [{"labels": f'{{alertname="{alert}"}}', "value": 1}] if alert else [],
    }
    case = {"interval": "1m", "input_series": series, "promql_expr_test": [firing]}
    promtool("test", {"rule_files": [str(ALERTS)], "tests": [case]}, tmp_path)


def test_the_dashboards_queries_are_sound(tmp_path):
    rules = [{"record": f"panel:{n}", "expr": query} for n, query in enumerate(QUERIES)]
    promtool("check", {"groups": [{"name": "panels", "rules": rules}]}, tmp_path)


def test_the_gateway_has_every_metric_that_they_read(gateway, stub):
    gateway.client().post(f"/models/{gateway.deployed(stub.url)}/predict", json=HELLO)
    served = set(re.findall(r"paddock_\w+", gateway.client().get("/metrics").text))
    assert set(re.findall(r"paddock_\w+", ALERTS.read_text() + " ".join(QUERIES))) <= served
