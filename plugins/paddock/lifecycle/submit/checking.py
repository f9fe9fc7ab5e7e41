"""The `stress_check` stage: the checks that a model must pass before it meets users."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial

from paddock.checks.conversations import varied_conversations
from paddock.checks.fluency import check_fluency
from paddock.checks.lengths import needs_more_room, prompt_tokens, short_reply
from paddock.checks.neighbours import Neighbours
from paddock.checks.stress import is_degenerate, run_stress
from paddock.errors import PermanentError
from paddock.installation import Installation
from paddock.ledger.reports import CheckRun
from paddock.ledger.runs import Run
from paddock.ledger.state import Json
from paddock.lifecycle.stages import Progress
from paddock.lifecycle.submit.deploying import require_alive, wait_for_route
from paddock.lifecycle.turns import taking_turn
from paddock.responders.clients.client import EngineClient
from paddock.responders.clients.protocol import Reply
from paddock.responders.opening import Responders
from paddock.responders.responder import Responder

logger = logging.getLogger(__name__)

# Of a model that thinks through every short reply, this many are asked for at its own length.
_WHOLE_REPLIES = 3
# A selection's candidate is about to answer a whole set, which is a longer test than this one.
_CANDIDATE_REQUESTS = 4


@dataclass
class Candidate:
    installation: Installation
    run: Run
    responder: Responder
    # What it has said to the checks so far.
    replies: Sequence[Reply] = ()


@dataclass(frozen=True)
class Outcome:
    result: Json
    failure: PermanentError | None = None


async def _stress(candidate: Candidate) -> Outcome:
    installation, run, responder = candidate.installation, candidate.run, candidate.responder
    settings = installation.settings
    most = _CANDIDATE_REQUESTS if responder.submission.selection_id else settings.stress_requests
    async with EngineClient(settings.request_timeout) as client:
        report = await run_stress(
            partial(responder.answer, client, overrides=short_reply(responder)),
            requests=min(settings.stress_requests, most),
            concurrency=settings.stress_concurrency,
            max_input_tokens=prompt_tokens(responder),
            max_p95=settings.stress_max_p95,
            progress=Progress(installation.ledger, run, "requests"),
            neighbours=Neighbours.of(responder),
            is_thinking=partial(needs_more_room, responder),
        )
        if report.passed and not report.replies:
            asked = (responder.answer(client, c) for c in varied_conversations(_WHOLE_REPLIES, 0))
            report.replies = [answer.replies[0] for answer in await asyncio.gather(*asked)]
            if all(is_degenerate(reply.text) for reply in report.replies):
                report.passed, report.errors = False, ["no reply has words after its thinking"]
    candidate.replies, failure = report.replies, None
    if not report.passed:
        failure = PermanentError(
            f"The stress check failed: {'; '.join(report.errors)}.",
            "Check the formatter and the stop words with `paddock prompt`. "
            "A model that thinks needs a higher max_output_tokens. "
            "For speed, lower best_of.",
        )
    if report.failed:
        try:
            # If the server died under the load, its last lines say more than a refused connection.
            require_alive(installation, run, patience=15 if report.connection_resets else 0)
        except PermanentError as error:
            failure = error
    return Outcome(report.model_dump(), failure)


async def _fluency(candidate: Candidate) -> Outcome:
    settings = candidate.installation.settings
    report = await check_fluency(candidate.responder, candidate.replies, settings)
    for problem in report.problems:
        logger.warning("%s", problem)
    if report.problems and report.bits_per_byte is None:
        # Scoring runs code that no other request does, and the server may have died of it.
        require_alive(candidate.installation, candidate.run, patience=0)
    failure = PermanentError(
        f"The fluency check failed: {report.failure}",
        "Check the checkpoint, its tokenizer and the temperature. "
        "For a model that is meant to write no ordinary text, set PADDOCK_FLUENCY_CHECK=false.",
    )
    return Outcome(report.model_dump(), failure if report.failure else None)


# In their order. The first that fails ends the stage.
GATING_CHECKS: dict[str, Callable[[Candidate], Awaitable[Outcome]]] = {
    "stress": _stress,
    "fluency": _fluency,
}


def stress_check(installation: Installation, run: Run) -> None:
    ledger = installation.ledger
    responder = Responders(ledger, installation.settings).open(ledger.runs.check(run))
    candidate = Candidate(installation, run, responder)
    wait_for_route(installation, run)

    async def run_all() -> None:
        for name, check in GATING_CHECKS.items():
            if not installation.settings.runs_check(name):
                with ledger.runs.owning(run) as change:
                    ledger.reports.forget(change, name)
                continue
            turn = CheckRun(run.submission_id, name, run.id)
            with taking_turn(ledger.reports, turn, partial(ledger.runs.check, run)):
                outcome = await check(candidate)
                with ledger.runs.owning(run) as change:
                    ledger.reports.write(change, name, outcome.result, passed=not outcome.failure)
            if outcome.failure:
                raise outcome.failure

    asyncio.run(run_all())
