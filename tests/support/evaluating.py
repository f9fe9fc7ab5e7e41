"""The work of `paddock_evaluation` and `paddock_select`, on threads in place of Airflow's tasks."""

import contextlib
import json
import threading
import traceback

import pytest

from paddock.errors import PaddockError
from paddock.evaluation.request import join_key
from paddock.evaluation.runner import run_evaluation
from paddock.installation import Installation


def by_expected(body):
    """A judge that prefers the reply that is just what is expected."""
    material = json.loads(body["messages"][1]["content"])
    side = next((side for side in "AB" if material[side] == material.get("expected")), "TIE")
    return [f"{side} is as expected.\nMargin: 2\nVerdict: {side}"]


def evaluate(installation, conf, run_id):
    evaluations = installation.ledger.evaluations
    name = evaluations.find(run_id).evaluation_id
    try:
        run_evaluation(installation, name, join_key(evaluations.key_half(name), conf["key_half"]))
    except PaddockError as error:
        evaluations.end(name, "failed", error.message)
    except Exception:
        evaluations.end(name, "cancelled", traceback.format_exc())
        raise


@pytest.fixture
def run_evaluations(monkeypatch):
    """Call it with a gateway, whose evaluations then run as soon as they are triggered."""
    monkeypatch.setattr("paddock.evaluation.asking.RETRY_SECONDS", 0)
    monkeypatch.setattr("paddock.evaluation.runner.POLL_SECONDS", 0.05)
    monkeypatch.setattr("paddock.cli.evaluations.POLL_SECONDS", 0.02)
    with contextlib.ExitStack() as threads:

        def start(gateway):
            others = gateway.state.airflow.trigger

            def trigger(dag_id, conf, run_id=None):
                if dag_id != "paddock_evaluation":
                    return others(dag_id, conf, run_id)
                gateway.triggered.append((dag_id, conf, run_id))
                thread = threading.Thread(target=evaluate, args=(Installation(), conf, run_id))
                thread.start()
                threads.callback(thread.join)
                name = gateway.ledger.evaluations.find(run_id).evaluation_id
                threads.callback(gateway.ledger.evaluations.end, name, "cancelled", "Test over.")
                return run_id

            gateway.state.airflow.trigger = trigger
            return gateway

        yield start
