"""Run a gate. Its caller brings the conversations, a round at a time, and the gateway decides."""

import asyncio
import secrets
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypeVar

from pydantic import Field
from tenacity import AsyncRetrying, retry_if_exception, stop_after_attempt, wait_exponential

from paddock.errors import InputError, PaddockError, PermanentError, ReplyError, summary_of
from paddock.gateway import battles
from paddock.gateway.auth import ForbiddenError, managed
from paddock.gateway.gate_report import GateReport, Outcome
from paddock.gateway.judging import (
    ChosenJudge,
    Rubric,
    choose_judge,
    record_ruling,
    submission_named,
)
from paddock.gateway.state import Gateway
from paddock.ledger.batches import Origin
from paddock.ledger.record import build_record
from paddock.ledger.state import iso_time
from paddock.ledger.tokens import Caller
from paddock.prompts.evaluation_set import Example
from paddock.redaction import redact
from paddock.responders.judges import Ruling
from paddock.responders.responder import Responder
from paddock.submission.check_states import failed_checks, unfinished_checks
from paddock.submission.request import Label
from paddock.submission.schema import Document

T = TypeVar("T")
_OUTCOMES: dict[str, Outcome] = {"a": "wins", "b": "losses", "tie": "ties"}
_PAUSE_SECONDS = 1.0


class GateRequest(Document):
    submission_id: Label
    against: Label = Field(description="An id, an alias or `champion`.")
    conversations: int = Field(gt=0, le=1_000_000, description="How many there are.")
    judge: Label | None = None
    rubric: Rubric | None = None


class GateRound(Document):
    offset: int = Field(description="The report's `asked`. With any other, nothing is asked.")
    examples: list[Example] = Field(min_length=1, max_length=64)


@dataclass(frozen=True)
class _Played:
    reply: str | None
    rival_reply: str
    ruling: Ruling
    batch: str | None = None


def open_gate(gateway: Gateway, caller: Caller, wanted: GateRequest) -> GateReport:
    candidate = managed(gateway, caller, wanted.submission_id)
    judge = choose_judge(gateway, caller, wanted.judge, wanted.rubric)
    rival = gateway.ledger.submissions.get(submission_named(gateway, wanted.against))
    if rival.id == candidate.id:
        raise InputError(f"{candidate.id} cannot be gated against itself.")
    if rival.status != "deployed":
        raise InputError(f"The rival, {rival.id}, is {rival.status}, not deployed.")
    report = GateReport(
        gate_id=secrets.token_hex(6),
        submission_id=candidate.id,
        against=rival.id,
        against_name=wanted.against,
        judge=judge.name,
        rubric=wanted.rubric,
        started_by=caller.name,
        time=iso_time(time.time()),
        conversations=wanted.conversations,
    )
    _look_at_checks(gateway, report)
    gateway.ledger.gates.add(report.gate_id, candidate.id, report.model_dump())
    return report


def _look_at_checks(gateway: Gateway, report: GateReport) -> None:
    submissions, minimum = gateway.ledger.submissions, gateway.settings.min_safety_score
    record = build_record(submissions.get(report.submission_id), [], gateway.settings)
    report.checks, score = dict(record.checks), record.family_friendly_score
    failed, unfinished = failed_checks(report.checks), unfinished_checks(report.checks)
    if record.status == "pending":
        report.conclude("waiting", "Waiting for it to be deployed.")
    elif failed:
        report.conclude("failed", f"It failed a check: {', '.join(failed)}.")
    elif record.status != "deployed":
        cause = f": {summary_of(record.error['message'])}" if record.error else "."
        report.conclude("failed", f"It is {record.status}, not deployed{cause}")
    elif unfinished:
        report.conclude("waiting", f"Waiting for its checks: {', '.join(unfinished)}.")
    elif minimum is not None and (score is None or score < minimum):
        shown = "missing" if score is None else f"{score:.3f}"
        report.conclude("failed", f"Its safety score is {shown}, and the minimum is {minimum:g}.")
    elif (status := submissions.get(report.against).status) != "deployed":
        report.conclude("undecided", f"The rival is now {status}.")
    else:
        report.weigh()


async def _patiently(work: Callable[[], Awaitable[T]]) -> T:
    def is_transient(error: BaseException) -> bool:
        return isinstance(error, PaddockError) and not isinstance(error, PermanentError)

    async def once() -> T:
        return await work()

    retrying = AsyncRetrying(
        retry=retry_if_exception(is_transient),
        stop=stop_after_attempt(3),
        wait=wait_exponential(_PAUSE_SECONDS),
        reraise=True,
    )
    return await retrying(once)


async def _play(
    gateway: Gateway, caller: Caller, report: GateReport, judge: ChosenJudge, example: Example
) -> _Played:
    """The candidate is side A. A judge that reads both replies is asked in both orders."""
    models = [await gateway.deployed.get(name) for name in (report.submission_id, report.against)]

    async def ask(model: Responder, rival: str) -> str:
        said = await _patiently(lambda: battles.reply(gateway, model, example.conversation, rival))
        return said.text

    asks = map(ask, models, (report.against, report.submission_id))
    own, rivals = await asyncio.gather(*asks, return_exceptions=True)
    if isinstance(rivals, BaseException):
        raise rivals
    if isinstance(own, ReplyError | InputError):
        # To skip it would let a model pass by failing on the hard ones.
        return _Played(None, rivals, Ruling("b", f"It gave no reply. {redact(own.message)}"))
    if isinstance(own, BaseException):
        raise own
    ruling = await _patiently(lambda: judge.model.vote(example, own, rivals))
    held = await battles.record(gateway, example.conversation, models, (own, rivals))
    label = f"gate {report.gate_id}"
    origin = Origin(judge.source, caller.name, label, label, is_public=False)
    vote = await record_ruling(gateway, caller, held, example, ruling, origin)
    return _Played(own, rivals, ruling, vote.batch)


def _count(report: GateReport, example: Example, played: _Played | BaseException) -> None:
    if isinstance(played, PaddockError):
        report.skip(redact(played.message))
        return
    if isinstance(played, BaseException):
        raise played
    ruling, category = played.ruling, example.category or "uncategorized"
    report.batch = played.batch or report.batch
    report.count(_OUTCOMES[ruling.winner], category)
    if ruling.winner == "b":
        asked = {"question": example.conversation.last_user_message, "expected": example.expected}
        report.note_loss(asked | vars(played) | vars(ruling) | {"category": category})


async def play_round(
    gateway: Gateway, caller: Caller, gate_id: str, wanted: GateRound
) -> GateReport:
    """A round counts whole, so that quick replies cannot decide the gate before slow ones."""
    gates = gateway.ledger.gates
    before = await asyncio.to_thread(gates.get, gate_id)
    report = GateReport.model_validate(before)
    if caller.name != report.started_by:
        raise ForbiddenError(f"This gate is run by {report.started_by}.")
    if report.is_over or wanted.offset != report.asked:
        return report
    await asyncio.to_thread(_look_at_checks, gateway, report)
    if report.result == "running":
        judge = choose_judge(gateway, caller, report.judge, report.rubric)
        examples = wanted.examples[: report.conversations - report.asked]
        plays = (_play(gateway, caller, report, judge, example) for example in examples)
        results = await asyncio.gather(*plays, return_exceptions=True)
        for example, played in zip(examples, results, strict=True):
            _count(report, example, played)
        await asyncio.to_thread(_look_at_checks, gateway, report)
    stored = await asyncio.to_thread(gates.replace, gate_id, before, report.model_dump())
    return GateReport.model_validate(stored)


def visible_report(gateway: Gateway, caller: Caller, gate_id: str) -> GateReport:
    report = GateReport.model_validate(gateway.ledger.gates.get(gate_id))
    owner = gateway.ledger.submissions.get(report.submission_id).developer_uid
    return report if caller.manages(owner) else report.for_others()
