"""One pod of the stand-in node: its containers as processes, and their statuses as a kubelet's."""

import base64
import contextlib
import os
import re
import signal
import subprocess
import sys
import threading
import time
from datetime import UTC, datetime
from pathlib import Path

import httpx

from tests.support.cluster import CORE
from tests.support.servers import free_port

_TERMINATION_LOG = "/dev/termination-log"


def now():
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def expand(text, variables):
    """The kubelet's `$(NAME)` and `$$`."""
    return re.sub(r"\$\$|\$\((\w+)\)", lambda m: variables.get(m[1], m[0]) if m[1] else "$", text)


def as_installed(command):
    """What stands in for each image's program. `transformers` plays vLLM, which starts slowly."""
    if command[:2] == ["vllm", "serve"]:
        kept = ("--host=", "--port=", "--max-model-len=", "--name=")
        flags = (flag.replace("--served-model-name=", "--name=") for flag in command[3:])
        command = ["paddock", "serve", command[2], *(f for f in flags if f.startswith(kept))]
    programs = {"paddock": [sys.executable, "-m", "paddock"], "python": [sys.executable]}
    programs["/app/llama-server"] = ["llama-server"]
    return programs.get(command[0], command[:1]) + command[1:]


class Container:
    def __init__(self, pod, spec):
        self.pod, self.spec, self.name = pod, spec, spec["name"]
        self.process = self._reader = None
        self.log, self.previous_log = [], []
        self.state, self.last_state = {"waiting": {"reason": "PodInitializing"}}, {}
        self.restarts, self.ready, self.killed_for = 0, False, None

    def _secret(self, reference):
        answer = self.pod.api.http.get(f"{CORE}/secrets/{reference['name']}")
        if answer.status_code == 404 and not reference.get("optional"):
            raise LookupError(f'secret "{reference["name"]}" not found')
        data = answer.json().get("data", {})
        return {name: base64.b64decode(value).decode() for name, value in data.items()}

    def _variables(self):
        variables = {}
        for source in self.spec.get("envFrom", ()):
            variables |= self._secret(source["secretRef"])
        for entry in self.spec.get("env", ()):
            if reference := entry.get("valueFrom", {}).get("secretKeyRef"):
                found = self._secret(reference)
                if reference["key"] in found or not reference.get("optional"):
                    variables[entry["name"]] = found[reference["key"]]
            else:
                variables[entry["name"]] = expand(entry.get("value", ""), variables)
        return variables

    def _on_this_machine(self, text):
        """A process has no mounts and no address of its own, so those are rewritten."""
        mounts = {m["mountPath"]: m["name"] for m in self.spec.get("volumeMounts", ())}
        for path, volume in (mounts | {_TERMINATION_LOG: f"{self.name}.result"}).items():
            text = re.sub(f"(^|=){path}(?=/|$)", rf"\g<1>{self.pod.folder / volume}", text)
        text = re.sub(r"^(--host=)?0\.0\.0\.0$", r"\g<1>127.0.0.1", text)
        return re.sub(r"^(--port=)?8080$", rf"\g<1>{self.pod.port}", text)

    def start(self):
        try:
            variables = self._variables()
        except LookupError as error:
            self.state = {
                "waiting": {"reason": "CreateContainerConfigError", "message": str(error)}
            }
            return
        words = [
            expand(word, variables) for word in self.spec["command"] + self.spec.get("args", [])
        ]
        command = self.pod.program([self._on_this_machine(word) for word in words])
        image = {"PATH": os.environ["PATH"], "HOME": str(self.pod.folder), "PYTHONUNBUFFERED": "1"}
        image |= {"AWS_EC2_METADATA_DISABLED": "true", "DO_NOT_TRACK": "1"}
        self.previous_log, self.log = self.log, []
        self.process = subprocess.Popen(
            command,
            env=image | {name: self._on_this_machine(value) for name, value in variables.items()},
            cwd=self.pod.folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()
        self.state = {"running": {"startedAt": now()}}

    def _read(self):
        with self.process.stdout as output:
            for line in output:
                stamp = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%f000Z")
                self.log.append((stamp, line.decode(errors="replace")))

    def signal(self, number):
        if self.process and self.process.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, number)

    def has_succeeded(self):
        return self.state.get("terminated", {}).get("exitCode") == 0

    def step(self, restarts):
        if "running" in self.state and (code := self.process.poll()) is not None:
            self._reader.join()
            result = self.pod.folder / f"{self.name}.result"
            message = result.read_text() if result.exists() else ""
            if code and self.spec.get("terminationMessagePolicy") == "FallbackToLogsOnError":
                message = message or "".join(line for _, line in self.log[-80:])[-2048:]
            reason = self.killed_for or ("Error" if code else "Completed")
            ended = {"exitCode": code if code >= 0 else 128 - code, "reason": reason}
            self.state, self.ready = {"terminated": {**ended, "message": message}}, False
        elif "running" in self.state:
            self.ready = self.ready or self._answers_probe()
        elif "terminated" in self.state and restarts and not self.has_succeeded():
            self.last_state = self.state
            if self.restarts == 0:
                self.restarts = 1
                self.start()
            else:
                self.previous_log = self.log
                self.state = {"waiting": {"reason": "CrashLoopBackOff", "message": "back-off 10s"}}
        elif self.process is None:
            self.start()

    def _answers_probe(self):
        if not (probe := self.spec.get("readinessProbe")):
            return True
        assert probe["httpGet"]["port"] == self.spec["ports"][0]["containerPort"]
        with contextlib.suppress(httpx.TransportError):
            url = f"http://127.0.0.1:{self.pod.port}{probe['httpGet']['path']}"
            return httpx.get(url, timeout=1, trust_env=False, verify=False).is_success
        return False

    def status(self):
        return {
            "name": self.name,
            "image": self.spec["image"],
            "imageID": "",
            "ready": self.ready,
            "restartCount": self.restarts,
            "state": self.state,
            "lastState": self.last_state,
        }


class PodProcess:
    def __init__(self, api, manifest, folder, program=as_installed):
        self.api, self.manifest, self.folder, self.program = api, manifest, Path(folder), program
        self.name, self.spec = manifest["metadata"]["name"], manifest["spec"]
        self.port, self._started, self._start_time = free_port(), time.monotonic(), now()
        for volume in self.spec.get("volumes", ()):
            (self.folder / volume["name"]).mkdir(parents=True)
        self.first = [Container(self, spec) for spec in self.spec.get("initContainers", ())]
        self.main = Container(self, self.spec["containers"][0])
        self.containers = {each.name: each for each in (*self.first, self.main)}
        self._reason = {}

    def step(self, can_pull=True):
        deadline = self.spec.get("activeDeadlineSeconds")
        if deadline and time.monotonic() - self._started > deadline and self.is_running():
            self._reason = {"reason": "DeadlineExceeded", "message": "Pod was active too long"}
            self.stop()
        current = next((each for each in self.first if not each.has_succeeded()), self.main)
        if can_pull:
            current.step(restarts=self.spec["restartPolicy"] == "Always")
        else:
            message = f'Back-off pulling image "{self.main.spec["image"]}": manifest unknown'
            self.main.state = {"waiting": {"reason": "ImagePullBackOff", "message": message}}

    def is_running(self):
        return any(c.process and c.process.poll() is None for c in self.containers.values())

    def run_out_of_memory(self):
        self.main.killed_for = "OOMKilled"
        self.main.signal(signal.SIGKILL)

    def stop(self, grace=0):
        for number, seconds in ((signal.SIGTERM, grace), (signal.SIGKILL, 30)):
            for container in self.containers.values():
                container.signal(number)
                with contextlib.suppress(subprocess.TimeoutExpired):
                    container.process and container.process.wait(seconds)

    def status(self):
        phase = "Running" if self.main.process else "Pending"
        if self.spec["restartPolicy"] == "Never" and "terminated" in self.main.state:
            phase = "Succeeded" if self.main.has_succeeded() else "Failed"
        elif self.spec["restartPolicy"] == "Never" and any(
            "terminated" in each.state and not each.has_succeeded() for each in self.first
        ):
            phase = "Failed"
        return {
            "phase": phase,
            "startTime": self._start_time,
            "conditions": [
                {"type": "PodScheduled", "status": "True"},
                {"type": "Ready", "status": str(self.main.ready)},
            ],
            "initContainerStatuses": [each.status() for each in self.first],
            "containerStatuses": [self.main.status()],
            **self._reason,
        }
