"""The profile: latency and throughput at rising concurrency."""

import asyncio
import random
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel

from paddock.checks.conversations import sample_conversation
from paddock.checks.stress import percentiles
from paddock.errors import ReplyError
from paddock.prompts.conversation import Conversation, CuttableConversation, Message
from paddock.responders.clients.client import EngineClient
from paddock.responders.responder import Responder

CONCURRENCIES = (1, 2, 4, 8, 16, 32, 64, 128, 256)
_LEVEL_SHARE = 1 / len(CONCURRENCIES)
# Twice the load has to give this much more throughput, or the engine is saturated.
_MIN_GAIN = 1.1
Ending = Literal["saturation", "failures", "time", "max_concurrency"]


class Level(BaseModel):
    concurrency: int
    requests: int
    failed: int
    seconds: float
    # The most recent failure's message.
    failure: str | None = None
    # These are of the requests that were answered.
    ttft_p50: float | None = None
    ttft_p95: float | None = None
    latency_p50: float | None = None
    latency_p95: float | None = None
    latency_p99: float | None = None
    replies_per_second: float = 0
    tokens_per_second: float = 0
    input_tokens: float | None = None


class ProfileReport(BaseModel):
    levels: list[Level] = []
    latency_budget: float
    best: Level | None = None
    stopped_by: Ending | None = None
    error: dict[str, str | None] | None = None


@dataclass(frozen=True)
class _Timing:
    first_token: float
    latency: float
    input_tokens: int
    output_tokens: int


def uncached_conversation(tokens: int) -> Conversation:
    """Each part starts with a random number, since a formatter may put any of them first."""
    rng = random.Random()
    plain = sample_conversation(rng, tokens)

    def marked(text: str) -> str:
        return f"{rng.randrange(10**6):06} {text}"

    # Without names, which a chat template would get before all else.
    history = [
        Message(sender="bot" if plain.is_bot(m) else "user", message=marked(m.message))
        for m in plain.chat_history
    ]
    return CuttableConversation(
        memory=marked(plain.memory), prompt=marked(plain.prompt), chat_history=history
    )


async def _time(model: Responder, client: EngineClient) -> _Timing:
    params = model.submission.request.generation_params
    pieces = model.sample(client, uncached_conversation(params.max_input_tokens))
    input_tokens = (await anext(pieces)).prompt_tokens
    start, first, tokens = time.perf_counter(), None, 0
    async for piece in pieces:
        if first is None and any(reply.text for reply in piece.replies):
            first = time.perf_counter() - start
        tokens, input_tokens = piece.tokens or tokens, input_tokens or piece.prompt_tokens
    latency = time.perf_counter() - start
    return _Timing(first or latency, latency, input_tokens, tokens)


async def measure_level(
    model: Responder, client: EngineClient, concurrency: int, budget_seconds: float
) -> Level:
    """Keep `concurrency` requests under way, for this level's part of the whole profile's time."""
    timings: list[_Timing] = []
    failures: list[str] = []
    start, sent = time.perf_counter(), 0

    def goes_on() -> bool:
        # Only whole rounds, because a thin last one would lower the throughput.
        has_time = time.perf_counter() - start < budget_seconds * _LEVEL_SHARE
        return bool(sent % concurrency) or not sent or (has_time and not failures)

    async def work() -> None:
        nonlocal sent
        while goes_on():
            sent += 1
            try:
                timings.append(await _time(model, client))
            except ReplyError as error:
                failures.append(error.message)

    await asyncio.gather(*(work() for _ in range(concurrency)))
    seconds = time.perf_counter() - start
    firsts = percentiles([timing.first_token for timing in timings])
    latencies = percentiles([timing.latency for timing in timings])
    return Level(
        concurrency=concurrency,
        requests=sent,
        failed=len(failures),
        seconds=seconds,
        failure=failures[-1] if failures else None,
        ttft_p50=firsts.get("50"),
        ttft_p95=firsts.get("95"),
        latency_p50=latencies.get("50"),
        latency_p95=latencies.get("95"),
        latency_p99=latencies.get("99"),
        replies_per_second=len(timings) / seconds,
        tokens_per_second=sum(timing.output_tokens for timing in timings) / seconds,
        input_tokens=sum(t.input_tokens for t in timings) / len(timings) if timings else None,
    )


def ending(
    levels: Sequence[Level], budget_seconds: float, highest: int = CONCURRENCIES[-1]
) -> Ending | None:
    """Why no higher level is to be measured."""
    if not levels:
        return None
    *lower, last = levels
    if last.failed:
        return "failures"
    # Both, because replies vary in length, and a run of long ones is no saturation.
    if (
        lower
        and last.replies_per_second < _MIN_GAIN * lower[-1].replies_per_second
        and last.tokens_per_second <= _MIN_GAIN * lower[-1].tokens_per_second
    ):
        return "saturation"
    if last.concurrency == highest:
        return "max_concurrency"
    next_round = 2 * last.concurrency / last.replies_per_second
    return "time" if sum(level.seconds for level in levels) + next_round > budget_seconds else None


def summarize(levels: Sequence[Level], stopped_by: Ending, latency_budget: float) -> ProfileReport:
    within = [
        level
        for level in levels
        if not level.failed and level.latency_p95 and level.latency_p95 <= latency_budget
    ]
    return ProfileReport(
        levels=list(levels),
        latency_budget=latency_budget,
        best=max(within, key=lambda level: level.replies_per_second, default=None),
        stopped_by=stopped_by,
    )
