"""Call an engine for a waiting caller: within the model's queue, and only while they wait."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Awaitable
from typing import TypeVar

from fastapi import Request
from starlette.requests import ClientDisconnect

from paddock.errors import ReplyError
from paddock.gateway.state import Gateway
from paddock.prompts.conversation import Conversation
from paddock.responders.clients.protocol import Completion
from paddock.responders.responder import AS_SUBMITTED, Overrides, Responder

T = TypeVar("T")


async def while_connected(request: Request, work: Awaitable[T]) -> T:
    """Cancel `work` if the caller leaves, which closes the engine's connection too."""
    task = asyncio.ensure_future(work)
    # The body has been read, so the only message still to come is the disconnect.
    leaving = asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([task, leaving], return_when=asyncio.FIRST_COMPLETED)
        if not task.done():
            raise ClientDisconnect
        return task.result()
    finally:
        task.cancel()
        leaving.cancel()


@contextlib.asynccontextmanager
async def calling(gateway: Gateway, model: Responder) -> AsyncIterator[None]:
    submission_id = model.submission.id
    with gateway.queues.place(submission_id):
        service = model.submission.service_reference
        if profiled := (await gateway.being_profiled.get()).get(service or ""):
            await gateway.interruptions.get(profiled)
        start = time.perf_counter()
        try:
            async with gateway.queues.turn(model.submission):
                yield
        except ReplyError as error:
            gateway.metrics.engine_calls.labels(submission_id, "error").inc()
            gateway.failure_rates.note(submission_id, has_failed=not error.is_refusal)
            raise
        gateway.metrics.engine_calls.labels(submission_id, "ok").inc()
        gateway.metrics.engine_seconds.labels(submission_id).observe(time.perf_counter() - start)
        gateway.failure_rates.note(submission_id, has_failed=False)


async def answer(
    gateway: Gateway,
    model: Responder,
    conversation: Conversation,
    overrides: Overrides = AS_SUBMITTED,
) -> Completion:
    async with calling(gateway, model):
        completion = await model.answer(gateway.client, conversation, overrides)
    gateway.meter.count(model.submission.id, completion)
    return completion
