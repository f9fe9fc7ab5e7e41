"""A burst of submissions on the local stack, for the test and the benchmark."""

import contextlib
import json
import sqlite3
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.support.models import write_model
from tests.support.servers import wait_for
from tests.support.stack import SMALL, local_stack

REPO = "acme/burst"


def stub_stack(folder):
    command = [sys.executable, str(Path(__file__).with_name("stub_engine.py")), "{port}", "{model}"]
    engines = folder / "engines.json"
    engines.write_text(json.dumps({"stub": {"serve": {"image": "stub", "command": command}}}))
    write_model(folder / "models" / REPO)
    return local_stack(folder, PADDOCK_ENGINES_FILE=str(engines), PADDOCK_ENGINE="stub")


def submit_at_once(stack, count):
    def submit(index):
        params = {**SMALL, "temperature": 0.5 + index / 1000}
        request = {"model_repo": REPO, "quantization_mode": "none", "generation_params": params}
        return stack.gateway.post("/models/submit", json=request)

    with ThreadPoolExecutor(count) as pool:
        answers = list(pool.map(submit, range(count)))
    refusals = [answer.text for answer in answers if answer.status_code != 202]
    assert not refusals, refusals
    return [answer.json()["submission_id"] for answer in answers]


def _rows(stack, query):
    path = stack.home / "airflow" / "airflow.db"
    with contextlib.closing(sqlite3.connect(path, timeout=60)) as database:
        return database.execute(query).fetchall()


def wait_until_idle(stack, timeout=300):
    query = "SELECT 1 FROM dag_run WHERE state IN ('queued', 'running')"
    wait_for(lambda: not _rows(stack, query), "Airflow to finish its runs", timeout, 0.5)


def failed_tries(stack):
    tries = "SELECT run_id, task_id FROM {} WHERE state IN ('failed', 'up_for_retry')"
    return _rows(
        stack, " UNION ".join(map(tries.format, ("task_instance", "task_instance_history")))
    )


def assert_unharmed(stack, pids):
    status = stack.json("status")
    assert (status["processes"], status["restarts"]) == (pids, {}), status
    for log in (stack.home / "stack").glob("*.log"):
        assert "database is locked" not in log.read_text(), log.name


def assert_nothing_left(stack, ids):
    records = [stack.record(name) for name in ids]
    assert {(each["status"], each["has_service"]) for each in records} == {("torndown", False)}
    assert [server for each in records for server in stack.servers(each)] == []
    assert stack.artifacts() == []
    assert list((stack.home / "services").glob("*/")) == []
