"""The slow way: put whole files on disk, and hand them to transformers, peft and llmcompressor.

They run in a child process, which can be stopped at any moment, gives its memory back, and
cannot print into this process's output.
"""

import contextlib
import importlib.util
import json
import logging
import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from paddock.errors import InputError, PaddockError, PermanentError
from paddock.processes.programs import python_path
from paddock.settings import Settings
from paddock.weights.checkpoint import contents
from paddock.weights.checkpoint.read import Checkpoint, read_weights
from paddock.weights.plan import WeightsPlan, needs_loading
from paddock.weights.progress import Progress
from paddock.weights.quantize import outputs
from paddock.weights.quantize.recipe import to_json, untied
from paddock.weights.source.repo import FolderRepo, Repo
from paddock.weights.store.folder import FolderLocation
from paddock.weights.store.reader import File
from paddock.weights.store.scratch import scratch_folder
from paddock.weights.store.stream import Job, literal_job, stream

log = logging.getLogger(__name__)


@contextlib.contextmanager
def convert(
    plan: WeightsPlan, settings: Settings, meter: Progress
) -> Iterator[tuple[list[Job], str]]:
    """Give the jobs that store the converted weights, and the mode that they turned out to have."""
    checkpoint, compresses = plan.checkpoint, plan.recipe.quantizer == "llmcompressor"
    _require_packages(plan, compresses)
    with scratch_folder(settings) as scratch:
        _stage(checkpoint, scratch, plan.estimated_bytes, meter)
        meter.start("Quantizing" if compresses else "Converting", plan.estimated_bytes)
        log.info("Loading %s%s", plan.source, " for llmcompressor" if compresses else "")
        task = {
            "label": plan.source,
            "model": checkpoint.weights.repo.label,
            "rewrite": needs_loading(checkpoint),
            "mode": plan.quantization_mode if compresses else None,
        }
        answer = _run_child(scratch, task, meter)
        weights = read_weights(FolderRepo(Path(answer["folder"]), plan.source))
        config = _with_vocabulary(checkpoint.config, answer["vocab_size"])
        # An adapter may have trained a tied head on its own.
        config = untied(config) if answer["untied"] else config
        mode = plan.quantization_mode
        if plan.recipe.quantizer == "streaming":
            jobs = outputs.quantized(weights, config)
        elif any(tensor.leaf == "weight_scale" for tensor in weights.tensors.values()):
            jobs = outputs.described(weights, config, mode, answer["ignore"])
        else:
            mode, jobs = "none", outputs.copied(weights)
            if config != checkpoint.config:
                jobs.append(literal_job(contents.CONFIG, to_json(config)))
        yield jobs, mode


def _require_packages(plan: WeightsPlan, compresses: bool) -> None:
    needed = ["torch", "transformers"]
    needed += ["llmcompressor"] if compresses else []
    needed += ["peft"] if plan.base_model else []
    if missing := [name for name in needed if not importlib.util.find_spec(name)]:
        raise PermanentError(
            f"Preparing {plan.source} needs {' and '.join(missing)}, which is not installed.",
            "Install airflow-paddock[prepare].",
        )


def _stage(checkpoint: Checkpoint, scratch: Path, result_bytes: int, meter: Progress) -> None:
    """Only chosen files get here, so the libraries never see a repo's code or its duplicates."""
    weights = checkpoint.weights
    model_files = [*weights.files, checkpoint.companions[contents.CONFIG][1]]
    model_files += [weights.index] if weights.index else []
    parts: list[tuple[Repo, list[File], str]] = [(weights.repo, model_files, "model")]
    if checkpoint.adapter:
        parts.append((checkpoint.adapter, checkpoint.adapter_files, "adapter"))
    size = sum(file.size for _, files, _ in parts for file in files)
    copies = (not isinstance(weights.repo, FolderRepo)) + needs_loading(checkpoint)
    FolderLocation(scratch).require_room(copies * size + result_bytes)
    meter.start("Downloading", size + result_bytes)
    for repo, files, name in parts:
        jobs = []
        for file in files:
            if isinstance(repo, FolderRepo) and not file.name.endswith(".json"):
                (scratch / name / file.name).parent.mkdir(parents=True, exist_ok=True)
                (scratch / name / file.name).symlink_to(repo.path / file.name)
                meter.advance(file.size)
            else:
                jobs.append(outputs.loadable(repo, file))
        stream(jobs, FolderLocation(scratch / name), meter.advance)
    if not weights.index:
        stream(outputs.index_jobs(weights), FolderLocation(scratch / "model"))


def _run_child(scratch: Path, task: dict[str, object], meter: Progress) -> dict[str, Any]:
    (scratch / "task.json").write_text(json.dumps(task))
    with (
        (scratch / "log").open("wb") as output,
        subprocess.Popen(
            [sys.executable, "-P", "-m", "paddock.weights.quantize.library_child", str(scratch)],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            env={**os.environ, "HF_HUB_OFFLINE": "1", "PYTHONPATH": python_path()},
        ) as child,
    ):
        try:
            while child.poll() is None:
                meter.advance()
                with contextlib.suppress(subprocess.TimeoutExpired):
                    child.wait(0.2)
        finally:
            child.kill()
    if child.returncode == -signal.SIGKILL:
        raise PaddockError(
            f"The process that loads {task['label']} was killed, most likely for lack of memory.",
            "This way of preparing needs room for the whole model.",
        )
    if child.returncode:
        tail = (scratch / "log").read_text(errors="replace").strip().splitlines()[-5:]
        raise PaddockError(f"Loading {task['label']} failed: " + "\n".join(tail))
    answer: dict[str, Any] = json.loads((scratch / "answer.json").read_text())
    if error := answer.get("error"):
        kind = InputError if error["bad_input"] else PermanentError
        raise kind(error["message"], error["hint"])
    return answer


def _with_vocabulary(config: dict[str, Any], size: int | None) -> dict[str, Any]:
    """An adapter that adds tokens makes the embeddings larger than the base's config says."""
    if size is None:
        return config
    if isinstance(nested := config.get("text_config"), dict):
        return {**config, "text_config": {**nested, "vocab_size": size}}
    return {**config, "vocab_size": size}
