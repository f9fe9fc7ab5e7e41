"""What a caller asks to have evaluated. Airflow's form is made from this."""

import re
import secrets
from operator import xor
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from paddock.ledger.evaluations import Kind
from paddock.ledger.sets import MAX_ROWS
from paddock.prompts.evaluation_set import MAX_RUBRIC
from paddock.submission.fields import shown
from paddock.submission.grid import MAX_GRID
from paddock.submission.request import Label, Real, Whole, unpaste
from paddock.submission.schema import Document, field_fault

Rubric = Annotated[str, Field(min_length=1, max_length=MAX_RUBRIC)]
Names = Annotated[
    list[str],
    BeforeValidator(lambda text: re.findall(r"[^\s,]+", text) if isinstance(text, str) else text),
]


class Scoring(Document):
    judge: Label | None = shown(
        None,
        "Scorer",
        "Judge",
        "A name in PADDOCK_ENDPOINTS, a reward model, or assertions. By default, what fits.",
    )
    judge_url: Label | None = shown(
        None, "Scorer", "Judge's server", "An OpenAI-compatible server that has the judge."
    )
    rubric: Rubric | None = shown(None, "Scorer", "Rubric", "Tells the judge what is better.")

    @model_validator(mode="after")
    def _names_its_judge(self) -> Self:
        if self.judge_url and not self.judge:
            raise field_fault("judge", "must name the model at `judge_url`")
        return self


class EvaluationRequest(Scoring):
    submission_ids: Names = shown(
        [], "Model", "Models", "Ids, aliases or champion, one on each line.", max_length=64
    )
    set: Label = shown(..., "Model", "Set", "Its name, or NAME@3 for one version.")
    kind: Kind = shown(
        "evaluate", "Model", "Kind", "A gate ends in a verdict, and battles cast votes."
    )
    against: Label | None = shown(
        None, "Model", "Against", "The model to compare each with. For a gate, production."
    )
    greedy: bool | None = shown(
        None, "Scorer", "Greedy replies", "By default, only assertions are judged on them."
    )
    concurrency: Whole | None = shown(
        None, "Scorer", "Rows judged at once", "4 for a gate, and else 16.", ge=1, le=256
    )
    margin: Real | None = shown(
        None, "Gate", "Margin", "With 0.05, pass if at most 5 points worse.", ge=0, lt=0.5
    )
    timeout: Real = shown(
        3600, "Gate", "Timeout", "Seconds to wait for deployments, and for a gate's checks.", ge=0
    )
    battles: Whole | None = shown(
        None, "Battles", "Battles", "By default, one for each row.", ge=1, le=MAX_ROWS
    )
    private: bool = shown(False, "Battles", "Private", "Leave the ratings alone.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        count = len(self.submission_ids)
        if self.kind == "battles" and (count not in (0, 2) or self.against):
            raise field_fault("submission_ids", "battles take two, or none for matchmaking")
        if self.kind == "gate" and count != 1:
            raise field_fault("submission_ids", "a gate takes one")
        if self.kind == "evaluate" and not count:
            raise field_fault("submission_ids", "names no model")
        if self.margin is not None and self.kind != "gate":
            raise field_fault("margin", "only a gate has one")
        if self.battles and self.kind != "battles":
            raise field_fault("battles", "is only for the kind `battles`")
        return self


class SelectionRequest(Scoring):
    sources: Names = shown(
        ...,
        "Model",
        "Candidates",
        "Repos, submissions, or repos and folders of checkpoint-* folders, one on each line.",
        min_length=1,
        max_length=MAX_GRID,
    )
    set: Label = shown(..., "Model", "Set", "Its name, or NAME@3 for one version.")
    against: Label | None = shown(
        None, "Model", "Against", "The model that the winner is confirmed against."
    )
    baseline: str | None = shown(
        None, "Model", "Baseline", "A repo or a submission that runs beside them, and cannot win."
    )
    request: Annotated[dict[str, Any], BeforeValidator(unpaste)] = shown(
        {}, "Candidates", "Request", "Fields that every new candidate is submitted with."
    )
    vary: Annotated[
        list[str], BeforeValidator(lambda v: v.split() if isinstance(v, str) else v)
    ] = shown([], "Candidates", "Vary", "Such as quantization_mode=none,fp8, one on each line.")
    max_gpus: Whole | None = shown(
        None, "Candidates", "Max GPUs", "For all candidates at once.", gt=0, le=10_000
    )
    prefer: Literal["best", "cheapest"] = shown(
        "best", "Winner", "Prefer", "cheapest needs the least GPU memory, and is no worse."
    )
    margin: Real = shown(
        0.05, "Winner", "Margin", "How much worse is still no worse.", gt=0, lt=0.5
    )

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.judge_url:
            raise field_fault("judge_url", "a selection's judge must be in PADDOCK_ENDPOINTS")
        return self


def split_key(key: str) -> tuple[bytes, str]:
    """Halve a judge's key for the ledger and a run's conf, so that neither holds it."""
    half = secrets.token_bytes(len(key.encode()))
    return half, bytes(map(xor, half, key.encode())).hex()


def join_key(half: bytes | None, other: str | None) -> str | None:
    return bytes(map(xor, half, bytes.fromhex(other))).decode() if half and other else None
