import json
import os
import subprocess
import sys

import pytest

from paddock.cli.stack.environment import _TUNING
from tests.support.needs import ROOT

pytestmark = pytest.mark.slow

# In a process of its own, because importing Airflow reconfigures logging and writes a home.
INSPECT = """
import json, os, runpy, sys
from pathlib import Path
from airflow import plugins_manager
from airflow.sdk.definitions._internal.contextmanager import DagContext

DagContext.current_autoregister_module_name = "builtins"
files = sorted(Path(sys.argv[1]).glob("*.py"))
for file in files:
    runpy.run_path(str(file))
dags = {
    dag.dag_id: {
        "doc": dag.doc_md,
        "paused": dag.is_paused_upon_creation,
        "runs": dag.max_active_runs,
        "run_timeout": bool(dag.dagrun_timeout),
        "params": {n: [p.schema.get("title"), p.description or p.schema.get("description_md")]
                   for n in dag.params for p in [dag.params.get_param(n)]},
        "tasks": {t.task_id: {"owner": t.owner, "retries": t.retries,
                              "timeout": bool(t.execution_timeout),
                              "priority": [t.priority_weight, t.weight_rule],
                              "upstream": sorted(t.upstream_task_ids)} for t in dag.tasks},
    }
    for dag, _ in DagContext.autoregistered_dags
}
os.environ["_AIRFLOW_PARSING_CONTEXT_TASK_ID"] = "rollback"
DagContext.autoregistered_dags.clear()
runpy.run_path(sys.argv[1] + "/paddock_submission.py")
[(in_task, _)] = DagContext.autoregistered_dags
plugins = [plugin["name"] for plugin in plugins_manager.get_plugin_info()]
print(json.dumps({"dags": dags, "files": [file.stem for file in files], "plugins": plugins,
                  "params_in_task": list(in_task.params),
                  "errors": plugins_manager.get_import_errors(), "modules": sorted(sys.modules)}))
"""


@pytest.fixture(scope="module", params=["local", "kubernetes"])
def parsed(request, tmp_path_factory):
    env = {
        **os.environ,
        "AIRFLOW_HOME": str(tmp_path_factory.mktemp("airflow")),
        "AIRFLOW__CORE__PLUGINS_FOLDER": str(ROOT / "plugins"),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
        "PADDOCK_PLATFORM": request.param,
    }
    command = [sys.executable, "-c", INSPECT, ROOT / "dags"]
    result = subprocess.run(command, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout.splitlines()[-1])


def test_every_dag_follows_the_policies(parsed):
    assert sorted(parsed["dags"]) == parsed["files"]
    for name, dag in parsed["dags"].items():
        assert (bool(dag["doc"]), dag["paused"], dag["run_timeout"]) == (True, False, False), name
        assert all(title and help_ for title, help_ in dag["params"].values()), name
        for task in dag["tasks"].values():
            assert (task["owner"], task["timeout"], task["retries"] > 0) == ("paddock", True, True)


def test_the_submission_has_the_public_task_ids_in_order(parsed):
    chain = [
        "register",
        "prepare",
        "template",
        "deploy",
        "wait_ready",
        "stress_check",
        "mark_deployed",
    ]
    expected = {task: chain[index - 1 : index] for index, task in enumerate(chain)}
    expected |= {
        task: ["mark_deployed"]
        for task in ("trigger_safety", "trigger_profile", "publish", "rollback")
    }
    tasks = parsed["dags"]["paddock_submission"]["tasks"]
    assert {name: task["upstream"] for name, task in tasks.items()} == expected


def test_the_plugin_loads_once_when_it_is_installed_and_in_the_plugins_folder(parsed):
    assert (parsed["plugins"].count("paddock"), parsed["errors"]) == (1, {})


def test_parsing_imports_no_model_library(parsed):
    assert not {"torch", "transformers"} & set(parsed["modules"])


def test_checks_leave_task_slots_free_and_clean_up_goes_before_new_work(parsed):
    dags = parsed["dags"]
    slots = int(_TUNING["CORE__PARALLELISM"])
    assert dags["paddock_safety"]["runs"] + dags["paddock_profile"]["runs"] <= slots - 3
    stages = dags["paddock_submission"]["tasks"]
    assert all(task["priority"] == [1, "upstream"] for task in stages.values())
    for dag, first in (("paddock_sweep", "plan"), ("paddock_teardown", "read_ids")):
        assert dags[dag]["tasks"][first]["priority"][0] > len(stages)


def test_a_task_does_not_check_the_conf_against_settings_that_may_have_changed(parsed):
    params = parsed["dags"]["paddock_submission"]["params"]
    assert params.keys() >= {"engine", "subfolder", "base_model"}
    assert parsed["params_in_task"] == []
