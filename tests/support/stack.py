"""The real local stack, started and stopped by its own commands."""

import contextlib
import json
import os
from pathlib import Path

import httpx
import psutil

from paddock.gateway.airflow_api import AirflowApi
from tests.support.command import paddock, paddock_json
from tests.support.servers import free_port, wait_for

# Short prompts and replies, since the test tokenizer has one token for each byte.
SMALL = {"best_of": 2, "max_input_tokens": 256, "max_output_tokens": 8}
HELLO = {"chat_history": [{"sender": "user", "message": "Hello!"}]}


class Client:
    """What tests do through `airflow` and `gateway`, wherever those run."""

    def trigger(self, repo, **conf):
        conf = {"model_repo": repo, "generation_params": SMALL, **conf}
        return self.airflow.trigger("paddock_submission", conf)

    def finish(self, run_id, dag_id="paddock_submission", timeout=300):
        """The state in which the run ends."""

        def state():
            return {self.airflow.run_state(dag_id, run_id)} & {"success", "failed"}

        return wait_for(state, f"the end of {run_id}", timeout, 0.5).pop()

    def tasks(self, run_id, dag_id="paddock_submission"):
        path = f"/dags/{dag_id}/dagRuns/{run_id}/taskInstances"
        return {task["task_id"]: task for task in self.airflow.call("GET", path)["task_instances"]}

    def failed_tries(self, record, stage):
        """Not Airflow's try number, which also rises when a trigger fires before its task exits."""
        log = self.gateway.get(f"/models/{record['submission_id']}/logs").text
        return log.count(f"Pipeline stage {stage} failed")

    def cancel(self, run_id, dag_id="paddock_submission"):
        self.airflow.call("PATCH", f"/dags/{dag_id}/dagRuns/{run_id}", json={"state": "failed"})

    def record(self, submission_id):
        return self.gateway.get(f"/models/{submission_id}").raise_for_status().json()

    def record_of(self, run_id):
        def find():
            records = self.gateway.get("/models").json()["models"]
            return next((record for record in records if record["run_id"] == run_id), None)

        return wait_for(find, f"the submission of {run_id}", 120, 0.25)

    def wait_until(self, submission_id, condition, timeout=300):
        """The record, once `condition` holds for it. Text stands for that status."""

        def check():
            record = self.record(submission_id)
            if condition == "deployed":
                assert record["status"] != "failed", record["error"]
            holds = condition(record) if callable(condition) else record["status"] == condition
            return record if holds else None

        return wait_for(check, f"{submission_id} to be {condition}", timeout, 0.25)

    def deploy(self, repo, **conf):
        record = self.record_of(self.trigger(repo, **conf))
        return self.wait_until(record["submission_id"], "deployed")

    def predict(self, submission_id, conversation=HELLO):
        return self.gateway.post(f"/models/{submission_id}/predict", json=conversation)


class Stack(Client):
    def __init__(self, folder, env):
        self.home, self.models = Path(folder) / "home", Path(folder) / "models"
        self.env = {
            "PADDOCK_HOME": str(self.home),
            "PADDOCK_MODELS_DIR": str(self.models),
            "PADDOCK_AIRFLOW_PORT": str(free_port()),
            "PADDOCK_GATEWAY_PORT": str(free_port()),
            "PADDOCK_STRESS_REQUESTS": "4",
            "PADDOCK_MAX_AWAKE_SERVICES": "100",
            "PADDOCK_FLUENCY_CHECK": "false",
            "PADDOCK_SAFETY_CHECK": "false",
            "PADDOCK_PROFILE_CHECK": "false",
            **env,
        }

    def up(self):
        self.access = access = self.json("up")
        self.airflow = AirflowApi(
            access["airflow_url"], access["airflow_username"], access["airflow_password"]
        )
        self.gateway = httpx.Client(
            base_url=access["gateway_url"],
            headers={"Authorization": f"Bearer {access['token']}"},
            timeout=120,
            trust_env=False,
        )

    def run(self, *arguments, **options):
        return paddock(*arguments, env=self.env, **options)

    def json(self, *arguments, **options):
        return paddock_json(*arguments, env=self.env, **options)

    def task_log(self, run_id, task_id, dag_id="paddock_submission"):
        folder = self.home / "airflow" / "logs" / f"dag_id={dag_id}" / f"run_id={run_id}"
        return "".join(path.read_text() for path in folder.glob(f"task_id={task_id}/**/*.log"))

    def artifacts(self):
        return sorted((self.home / "store" / "artifacts").glob("*"))

    def processes(self, folder=""):
        """Every process that works in this stack's home, whatever Paddock's own files say."""
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                cwd = process.cwd()
                if cwd.startswith(str(self.home)) and folder in cwd and process.pid != os.getpid():
                    found.append(process)
        return found

    def servers(self, record):
        return self.processes(f"/services/{record['service_name']}")

    def write(self, name, document):
        path = self.home.parent / name
        path.write_text(json.dumps(document))
        return path


@contextlib.contextmanager
def local_stack(folder, **env):
    stack = Stack(folder, env)
    try:
        stack.up()
        yield stack
    finally:
        stack.run("down")
    assert stack.processes() == []
