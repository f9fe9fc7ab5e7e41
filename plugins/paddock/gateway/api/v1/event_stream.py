"""A streamed answer in OpenAI's protocol."""

import contextlib
import json
import logging
from collections.abc import AsyncGenerator, Callable

from fastapi import Request, Response
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from paddock.errors import PaddockError
from paddock.gateway.api.failures import openai_error, status_of
from paddock.gateway.api.v1.chat_protocol import SamplingRequest
from paddock.gateway.state import Gateway
from paddock.gateway.traffic import calls
from paddock.gateway.traffic.routing import with_model
from paddock.responders.clients.protocol import Json
from paddock.responders.responder import Responder

logger = logging.getLogger(__name__)

# Gives a model's events. Before the first, it may add to the headers that it is handed.
Events = Callable[[Responder, dict[str, str]], AsyncGenerator[Json, None]]
_HEADERS = {
    "content-type": "text/event-stream",
    "cache-control": "no-cache",
    "x-accel-buffering": "no",
}


class EventStream(Response):
    """The status is sent with the first event, so an early fault keeps its own."""

    def __init__(
        self, request: Request, gateway: Gateway, wanted: SamplingRequest, events: Events
    ) -> None:
        super().__init__()
        self._request, self._gateway, self._wanted, self._events = request, gateway, wanted, events
        self._has_begun = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._send = send
        work = with_model(self._gateway, self._wanted.model, self._wanted.user, self._answer)
        with contextlib.suppress(ClientDisconnect):
            await calls.while_connected(self._request, work)
            await send({"type": "http.response.body", "body": b"data: [DONE]\n\n"})

    async def _emit(self, event: Json, headers: dict[str, str]) -> None:
        if not self._has_begun:
            self._has_begun = True
            pairs = [(name.encode(), value.encode()) for name, value in headers.items()]
            await self._send({"type": "http.response.start", "status": 200, "headers": pairs})
        name = f"event: {event['type']}\n" if "type" in event else ""
        body = f"{name}data: {json.dumps(event)}\n\n".encode()
        await self._send({"type": "http.response.body", "body": body, "more_body": True})

    async def _answer(self, model: Responder) -> None:
        headers = dict(_HEADERS)
        try:
            async with (
                self._gateway.calling(model),
                contextlib.aclosing(self._events(model, headers)) as events,
            ):
                async for event in events:
                    await self._emit(event, headers)
        except Exception as error:
            if not self._has_begun:
                raise
            # Raised from here, it would make another model answer into the same stream.
            if not isinstance(error, PaddockError):
                logger.exception("The stream of %s failed", model.submission.id)
                error = PaddockError(f"The stream of {model.submission.id} failed.")
            await self._emit(openai_error(error, status_of(error)), headers)
