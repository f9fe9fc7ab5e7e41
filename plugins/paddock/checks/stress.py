"""The stress check: does the model answer ordinary traffic, in time, and with real words?"""

import asyncio
import logging
import random
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from pydantic import BaseModel, Field

from paddock.checks.conversations import sample_conversation, varied_conversations
from paddock.checks.neighbours import Neighbours
from paddock.errors import PaddockError, ReplyError
from paddock.prompts.conversation import Conversation
from paddock.responders.clients.client import EngineTimeoutError
from paddock.responders.clients.protocol import Completion, Reply

logger = logging.getLogger(__name__)

PERCENTILES = (5, 10, 20, 30, 40, 50, 60, 70, 80, 90, 95, 99)
# A server that has stopped answering would otherwise hold its GPUs for an hour of timeouts.
_MAX_TIMEOUTS = 3
_LONGEST_TOKEN = 32
# Long requests are disturbed most often, so the rest would understate the latency.
_MAX_DISTURBED_SHARE = 0.1
_OVERLOADED = (429, 503)
Ask = Callable[[Conversation], Awaitable[Completion]]


class StressReport(BaseModel):
    requests: int
    failed: int
    latencies: list[float]
    percentiles: dict[str, float]
    mean: float | None
    passed: bool
    # Why it did not pass.
    errors: list[str]
    warmup_latencies: list[float]
    connection_resets: int
    # Requests that met other load on a shared service. They are in no latency.
    disturbed: int = 0
    # The reply that a user would have got to each request, for the fluency check.
    replies: list[Reply] = Field([], exclude=True, repr=False)


@dataclass(frozen=True)
class _Outcome:
    seconds: float
    result: Completion | ReplyError
    was_disturbed: bool = False

    @property
    def was_crowded_out(self) -> bool:
        error = self.result
        is_overload = isinstance(error, EngineTimeoutError) or (
            isinstance(error, ReplyError) and error.status in _OVERLOADED
        )
        return self.was_disturbed and is_overload


def percentiles(latencies: Sequence[float]) -> dict[str, float]:
    ranks = PERCENTILES if latencies else ()
    return {str(rank): float(np.percentile(latencies, rank, method="linear")) for rank in ranks}


def is_degenerate(reply: str) -> bool:
    """Empty, or one token over and over."""
    text = "".join(reply.split())
    periods = range(1, min(len(text) // 3, _LONGEST_TOKEN) + 1)
    return not text or any(text[period:] == text[:-period] for period in periods)


async def _time(ask: Ask, conversation: Conversation, label: str) -> _Outcome:
    start = time.perf_counter()
    result: Completion | ReplyError
    try:
        result = await ask(conversation)
    except ReplyError as error:
        result = error
    seconds = time.perf_counter() - start
    if isinstance(result, ReplyError):
        logger.warning("%s failed after %.3fs: %s", label, seconds, result.message)
    else:
        logger.info("%s answered in %.3fs", label, seconds)
    return _Outcome(seconds, result)


async def run_stress(
    ask: Ask,
    *,
    requests: int,
    concurrency: int,
    max_input_tokens: int,
    max_p95: float | None,
    progress: Callable[[int, int], None] | None = None,
    neighbours: Neighbours | None = None,
    is_thinking: Callable[[Reply], bool] = lambda reply: False,
) -> StressReport:
    """Time the requests. Replies that `is_thinking` excuses are not held to have words."""
    others = neighbours or Neighbours()

    async def send(conversation: Conversation, label: str) -> _Outcome:
        outcome, was_disturbed = await others.avoid(partial(_time, ask, conversation, label))
        return replace(outcome, was_disturbed=was_disturbed)

    warmup = [
        await send(sample_conversation(random.Random(tokens), tokens), "Warm-up request")
        for tokens in (0, max_input_tokens)
    ]
    outcomes: list[_Outcome] = []
    waiting = enumerate(varied_conversations(requests, max_input_tokens), 1)

    async def work() -> None:
        for number, conversation in waiting:
            outcomes.append(await send(conversation, f"Request {number}"))
            if progress:
                progress(len(outcomes), requests)
            if sum(isinstance(o.result, EngineTimeoutError) for o in outcomes) >= _MAX_TIMEOUTS:
                return

    await asyncio.gather(*(work() for _ in range(min(concurrency, requests))))
    if all(outcome.was_crowded_out for outcome in outcomes):
        raise PaddockError(
            "Other submissions kept the shared service too busy to answer the stress check.",
            "Redeploy it at a quieter time, or resubmit it with `dedicated: true`.",
        )
    report = _summarize(warmup, outcomes, max_p95, is_thinking)
    if report.disturbed:
        logger.warning("%d requests met other load, and give no latency", report.disturbed)
    logger.info("%d requests, %d failed requests", report.requests, report.failed)
    logger.info("%d connection resets were retried", report.connection_resets)
    for rank, seconds in report.percentiles.items():
        logger.info("%sth percentile: %.3fs", rank, seconds)
    if report.mean is not None:
        logger.info("mean time: %.3fs", report.mean)
    return report


def _latencies(outcomes: list[_Outcome]) -> list[float]:
    return [o.seconds for o in outcomes if isinstance(o.result, Completion) and not o.was_disturbed]


def _summarize(
    warmup: list[_Outcome],
    outcomes: list[_Outcome],
    max_p95: float | None,
    is_thinking: Callable[[Reply], bool],
) -> StressReport:
    answers = [o.result for o in outcomes if isinstance(o.result, Completion)]
    disturbed = sum(o.was_disturbed for o in outcomes)
    latencies = _latencies(outcomes) if disturbed <= _MAX_DISTURBED_SHARE * len(outcomes) else []
    ranks = percentiles(latencies)
    counted = (o.result for o in outcomes if not o.was_crowded_out)
    failures = Counter(result.message for result in counted if isinstance(result, ReplyError))
    errors = [
        f"{count} of {len(outcomes)} requests failed: {message}"
        for message, count in failures.most_common(5)
    ]
    if max_p95 is not None and ranks and ranks["95"] > max_p95:
        errors.append(f"the 95th percentile is {ranks['95']:.3f}s, over the limit of {max_p95:g}s")
    replies = [reply.text for each in answers for reply in each.replies if not is_thinking(reply)]
    if replies and all(map(is_degenerate, replies)):
        errors.append("every reply is empty, or one token repeated")
    return StressReport(
        requests=len(outcomes),
        failed=failures.total(),
        latencies=latencies,
        percentiles=ranks,
        mean=float(np.mean(latencies)) if latencies else None,
        passed=not errors,
        errors=errors,
        warmup_latencies=_latencies(warmup),
        connection_resets=sum(outcome.result.resets for outcome in warmup + outcomes),
        disturbed=disturbed,
        replies=[each.replies[0] for each in answers if not is_thinking(each.replies[0])],
    )
