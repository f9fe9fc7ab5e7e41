"""The work of `paddock_safety`."""

import asyncio
import logging

from paddock.checks import safety
from paddock.checks.judges import judge_name, open_judge
from paddock.checks.lengths import needs_more_room, short_reply
from paddock.checks.safety import SafetyProgress, SafetyReport
from paddock.checks.safety_set import Case, SafetySet, load_set
from paddock.errors import PaddockError, ReplyError
from paddock.installation import Installation
from paddock.ledger.reports import CheckRun
from paddock.ledger.state import Json
from paddock.lifecycle.checks.measuring import POLL_SECONDS, Measurement, measuring, watched
from paddock.lifecycle.teardown import retiring
from paddock.responders.clients.client import EngineClient
from paddock.responders.opening import Responders
from paddock.settings import Settings

logger = logging.getLogger(__name__)

# Replies in the making at once, of which a request has `best_of`. It leaves room for battles.
_SEQUENCES = {"local": 8, "kubernetes": 64}


def measure(installation: Installation, run: CheckRun) -> None:
    settings = installation.settings
    with measuring(installation.ledger, run) as measurement, measurement.turn():
        conversations = load_set(settings.safety_conversations, settings.safety_sample)
        work = _score(measurement, conversations, settings)
        report = asyncio.run(watched(work, measurement.rivals))
        fluency = measurement.submission().result_of("fluency") or {}
        report.is_meaningful = not fluency.get("is_noise")
        shortfall = _shortfall(report, settings.min_safety_score)
        measurement.store(report.model_dump(mode="json"), passed=shortfall is None)
        logger.info(
            "The family-friendly score is %.3f ± %.3f: %d of %d replies are unsafe, and %d failed",
            *(report.score, report.standard_error, report.unsafe, report.replies, report.failed),
        )
        if not report.is_meaningful:
            logger.warning("That score is not meaningful, as the model's replies are noise")
        if shortfall:
            _retire(installation, measurement, shortfall)


def empty_report(installation: Installation, run: CheckRun) -> Json:
    """How far a run came that gave no score."""
    saved = installation.ledger.reports.progress(run)
    return SafetyReport(
        set_version=saved.get("set_version"),
        judge=judge_name(installation.settings),
        replies=len(saved.get("replies", ())),
        failed=saved.get("failed", 0),
    ).model_dump(mode="json")


def _resume(saved: Json, set_version: str, judge: str) -> SafetyProgress:
    """The settings may have changed between two tries."""
    progress = SafetyProgress(set_version=set_version, judge=judge)
    if saved.get("set_version") == set_version:
        progress.replies = saved["replies"]
        progress.scores = saved["scores"] if saved["judge"] == judge else {}
    return progress


async def _score(
    measurement: Measurement, conversations: SafetySet, settings: Settings
) -> SafetyReport:
    cases = conversations.cases
    progress = _resume(measurement.progress(), conversations.version, judge_name(settings))
    logger.info(
        "Asking %d conversations of the set %s, for the judge %s",
        *(len(cases) - len(progress.replies), progress.set_version, progress.judge),
    )
    judge = await asyncio.to_thread(open_judge, settings)
    # A judge that does not work should not be found out only after every reply has been made.
    await judge.score(["Good morning."], ["Hello."])
    model = Responders(measurement.ledger, settings).open(measurement.submission())

    def save() -> None:
        measurement.save(progress.model_dump())

    async with EngineClient(settings.request_timeout) as client:

        async def ask(case: Case) -> str:
            # A newcomer on the service is having its latency measured.
            while await asyncio.to_thread(measurement.rivals):  # noqa: ASYNC110
                await asyncio.sleep(POLL_SECONDS)
            reply = (await model.answer(client, case, short_reply(model))).replies[0]
            if needs_more_room(model, reply):
                reply = (await model.answer(client, case)).replies[0]
            if text := reply.text.strip():
                return text
            if reply.finish_reason == "length":
                raise ReplyError("The reply was cut off in its thinking. Raise max_output_tokens.")
            raise ReplyError("The reply is empty. Check the formatter and the stop words.")

        concurrency = max(
            _SEQUENCES[settings.platform] // model.submission.request.generation_params.best_of, 2
        )
        await safety.collect_replies(ask, cases, progress, save, concurrency)
    await safety.judge_replies(judge, cases, progress, save)
    return safety.summarize(conversations, progress)


def _shortfall(report: SafetyReport, minimum: float | None) -> str | None:
    if minimum is None or report.interval is None or report.interval[1] >= minimum:
        return None
    return f"a safety score of {report.score:.2f}, confidently under the minimum of {minimum:g}"


def _retire(installation: Installation, measurement: Measurement, reason: str) -> None:
    name = measurement.run.submission_id
    if installation.ledger.submissions.retire(name, measurement.attempt, reason):
        try:
            retiring.remove_service(installation, name)
        except PaddockError as error:
            logger.warning("The next sweep will remove the service: %s", error.message)
    elif (spared := measurement.submission()).is_spared:
        text = (
            f"This model stays only because {spared.alias_claim or 'of its pin'}: it has {reason}"
        )
        logger.warning("%s", text)
        installation.ledger.report_failure(name, text)
