"""Run each client's snippet of docs/openai.md against SmolLM2, behind a real gateway.

The clients are too heavy for the tests, and are installed apart. It exits with 1 if one fails.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import httpx
from huggingface_hub import snapshot_download
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.peers import PEER_ENVIRONMENT, peer_programs
from paddock.processes.daemon import port_is_free
from tests.support.fixtures import Pipeline
from tests.support.needs import ROOT
from tests.support.servers import free_port, running, wait_for

CLIENTS = ("openai", "langchain-openai", "litellm", "guidellm", "lm-eval[api]")
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTIONS = [
    {"text": "The capital of France is", "choices": ["Paris", "Rome"], "answer": 0},
    {"text": "Water freezes into", "choices": ["sand", "ice"], "answer": 1},
]
TASK = {
    "task": "two_questions",
    "dataset_path": "json",
    "dataset_kwargs": {"data_files": {"test": "questions.json"}},
    "test_split": "test",
    "output_type": "multiple_choice",
    "doc_to_text": "text",
    "doc_to_choice": "choices",
    "doc_to_target": "answer",
    "metric_list": [{"metric": "acc"}],
}


def answers_by_status(url, token):
    text = httpx.get(f"{url}/metrics", headers={"Authorization": f"Bearer {token}"}).text
    samples = [s for family in text_string_to_metric_families(text) for s in family.samples]
    calls = [
        each
        for each in samples
        if each.name == "paddock_requests_total" and each.labels["route"].endswith("completions")
    ]
    good = sum(each.value for each in calls if each.labels["status"] == "200")
    return good, sum(each.value for each in calls) - good


def run_snippets(url, token, environment, folder):
    manual = (ROOT / "docs/openai.md").read_text()
    snippets = re.findall(r"```(python|sh)\n(.*?)```", manual, re.DOTALL)
    for client, (program, code) in zip(CLIENTS, snippets, strict=True):
        before, _ = answers_by_status(url, token)
        options = {"env": environment, "cwd": folder, "capture_output": True, "text": True}
        done = subprocess.run([program, "-c", code], check=False, **options)
        answered, refused = answers_by_status(url, token)
        print(f"\n{client}: exit {done.returncode}, {answered - before:.0f} answers")
        print((done.stdout + done.stderr * bool(done.returncode))[-600:], flush=True)
        yield done.returncode == 0 and answered > before and not refused


def main():
    peers, port = peer_programs(*CLIENTS), free_port()
    source = snapshot_download(MODEL, allow_patterns=["*.json", "*.txt", "model.safetensors"])
    with tempfile.TemporaryDirectory() as name:
        folder, url = Path(name), f"http://127.0.0.1:{port}"
        (folder / "models/acme").mkdir(parents=True)
        (folder / "models/acme/smol").symlink_to(source)
        (folder / "questions.json").write_text(json.dumps(QUESTIONS))
        (folder / "task.yaml").write_text(json.dumps(TASK))
        os.environ.update(PADDOCK_HOME=f"{name}/home", PADDOCK_MODELS_DIR=f"{name}/models")
        os.environ.update(PADDOCK_GATEWAY_PORT=str(port), PADDOCK_STRESS_REQUESTS="1")
        pipeline = Pipeline(folder / "models")
        try:
            params = {"best_of": 1, "max_input_tokens": 256, "max_output_tokens": 24}
            run = pipeline.register("acme/smol", quantization_mode="none", generation_params=params)
            model, token = pipeline.finish(run), pipeline.ledger.tokens.create("clients", "app")
            environment = os.environ | PEER_ENVIRONMENT
            environment |= {"PATH": f"{peers}{os.pathsep}{os.environ['PATH']}", "MODEL": model.id}
            environment |= {"PADDOCK_URL": url, "PADDOCK_TOKEN": token, "TOKENIZER": source}
            environment |= {"TASKS": f"{name}/task.yaml", "HF_HUB_OFFLINE": "1"}
            with running([sys.executable, "-m", "paddock", "gateway"], folder / "log"):
                wait_for(lambda: not port_is_free(port), "the gateway")
                return not all([*run_snippets(url, token, environment, folder)])
        finally:
            pipeline.installation.platform.stop_all()


if __name__ == "__main__":
    sys.exit(main())
