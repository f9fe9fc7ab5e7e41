"""The stages of a submission's latest run, laid end to end."""

import time
from dataclasses import dataclass
from typing import Literal

from paddock.ledger.state import QUEUED, Submission
from paddock.lifecycle.stages import STAGES

State = Literal["done", "running", "queued", "failed", "waiting"]


@dataclass(frozen=True)
class StageBar:
    name: str
    state: State
    seconds: float | None
    # Its bar, in percent of the whole run.
    start: float
    width: float


def _state(submission: Submission, name: str) -> tuple[State, float | None]:
    stage, began = submission.stage, submission.stage_started_at
    if name in submission.stage_seconds:
        return "done", submission.stage_seconds[name]
    if submission.status == "pending" and (stage == name or (stage, name) == (QUEUED, "deploy")):
        return "queued" if stage == QUEUED else "running", time.time() - began if began else None
    at_fault = (submission.error or {}).get("stage")
    return "failed" if name == ("deploy" if at_fault == QUEUED else at_fault) else "waiting", None


def timeline(submission: Submission) -> list[StageBar]:
    states = [_state(submission, name) for name in STAGES]
    total = sum(seconds or 0 for _, seconds in states) or 1
    steps, start = [], 0.0
    for name, (state, seconds) in zip(STAGES, states, strict=True):
        width = 100 * (seconds or 0) / total
        steps.append(
            StageBar(name, state, seconds, round(min(start, 99), 1), round(max(width, 1), 1))
        )
        start += width
    return steps
