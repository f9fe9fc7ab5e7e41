"""Call an engine for a waiting caller: within the model's queue, and only while they wait."""

import asyncio
from collections.abc import Awaitable
from typing import TypeVar

from fastapi import Request
from starlette.requests import ClientDisconnect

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


async def answer(
    gateway: Gateway,
    model: Responder,
    conversation: Conversation,
    overrides: Overrides = AS_SUBMITTED,
) -> Completion:
    async with gateway.calling(model):
        completion = await model.answer(gateway.client, conversation, overrides)
    gateway.meter.count(model.submission.id, completion)
    return completion
