"""Ask a question of a child process, for work that needs torch.

A child can be stopped at any moment, gives its memory back, and has no secrets to lose.
"""

import importlib.util
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from paddock.errors import InputError, PaddockError, PermanentError, with_last_lines
from paddock.processes.programs import offline_environment, python_path, run_program

Json = dict[str, Any]


def require_packages(who: str, *names: str) -> None:
    needed = ("torch", "transformers", *names)
    if missing := [name for name in needed if not importlib.util.find_spec(name)]:
        raise PermanentError(
            f"{who} needs {' and '.join(missing)}, which is not installed.",
            "Install airflow-paddock[prepare].",
        )


def ask_child(
    module: str,
    task: Json,
    folder: Path,
    tick: Callable[[], None],
    show: Callable[[str], object] = lambda line: None,
) -> Json:
    """Run a module that ends in `answer_parent`. The task's `label` names the model."""
    (folder / "task.json").write_text(json.dumps(task))
    environment = offline_environment(folder / "cache") | {"PYTHONPATH": python_path()}
    outcome = run_program([sys.executable, "-P", "-m", module], folder, environment, tick, show)
    if outcome.status:
        summary = f"Loading {task['label']} failed."
        raise PaddockError(with_last_lines(summary, outcome.last_lines[-5:]))
    answer: Json = json.loads((folder / "answer.json").read_bytes())
    if error := answer.get("error"):
        raise (InputError if error.pop("bad_input") else PermanentError)(**error)
    return answer


def answer_parent(work: Callable[[Json], Json]) -> None:
    task = json.loads(Path("task.json").read_bytes())
    try:
        answer = work(task)
    except Exception as error:
        cause = f"Cannot load {task['label']}: {type(error).__name__}: {str(error)[:1000]}"
        known = error if isinstance(error, PaddockError) else PermanentError(cause)
        failure = {"message": known.message, "hint": known.hint}
        answer = {"error": {**failure, "bad_input": isinstance(known, InputError)}}
        # Printed too, for the case that a full disk refuses the answer.
        print(known.message)
    Path("answer.json").write_text(json.dumps(answer))
