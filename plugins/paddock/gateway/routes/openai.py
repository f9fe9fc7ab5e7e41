"""OpenAI's protocol."""

import contextlib
import itertools
import json
import time
import uuid
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from paddock.errors import ReplyError
from paddock.gateway import calls
from paddock.gateway.auth import Anyone, App
from paddock.gateway.bodies import Body, documented
from paddock.gateway.chat_protocol import ChatRequest
from paddock.gateway.failures import openai_error, status_of
from paddock.gateway.routing import with_model
from paddock.gateway.state import Current, Gateway
from paddock.ledger.aliases import CHAMPION
from paddock.responders.clients.protocol import Completion
from paddock.responders.responder import Responder

router = APIRouter(prefix="/v1", tags=["OpenAI"])

Json = dict[str, Any]


def _head(kind: str, model: Responder) -> Json:
    identity = {"id": f"chatcmpl-{uuid.uuid4().hex}", "model": model.submission.id}
    return {**identity, "object": kind, "created": int(time.time())}


def _usage(answer: Completion) -> Json:
    prompt, completion = answer.prompt_tokens, answer.tokens
    total = prompt + completion
    return {"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": total}


def _finish_reason(engine_reason: str | None) -> str:
    return "length" if engine_reason == "length" else "stop"


async def _complete(gateway: Gateway, wanted: ChatRequest, model: Responder) -> Json:
    completion = await calls.answer(gateway, model, wanted.conversation(), wanted.overrides(model))
    choices = [
        {
            "index": index,
            "message": {"role": "assistant", "content": reply.text.lstrip()},
            "finish_reason": _finish_reason(reply.finish_reason),
        }
        # At temperature 0 one reply is sampled, since all would be the same.
        for index, reply in zip(range(wanted.n), itertools.cycle(completion.replies))
    ]
    usage = _usage(completion)
    return {**_head("chat.completion", model), "choices": choices, "usage": usage}


class _EventStream(Response):
    """The status is sent with the engine's first piece, so an early fault keeps its own."""

    def __init__(self, request: Request, gateway: Gateway, wanted: ChatRequest) -> None:
        super().__init__()
        self._request, self._gateway, self._wanted = request, gateway, wanted
        self._has_begun = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._send = send
        work = with_model(self._gateway, self._wanted.model, self._wanted.user, self._answer)
        with contextlib.suppress(ClientDisconnect):
            await calls.while_connected(self._request, work)
            await send({"type": "http.response.body", "body": b"data: [DONE]\n\n"})

    async def _emit(self, event: Json) -> None:
        if not self._has_begun:
            self._has_begun = True
            headers = [
                (b"content-type", b"text/event-stream"),
                (b"cache-control", b"no-cache"),
                (b"x-accel-buffering", b"no"),
            ]
            await self._send({"type": "http.response.start", "status": 200, "headers": headers})
        body = f"data: {json.dumps(event)}\n\n".encode()
        await self._send({"type": "http.response.body", "body": body, "more_body": True})

    async def _answer(self, model: Responder) -> None:
        try:
            async with calls.calling(self._gateway, model):
                await self._relay(model)
        except ReplyError as error:
            if not self._has_begun:
                raise
            await self._emit(openai_error(error, status_of(error)))

    async def _relay(self, model: Responder) -> None:
        wanted, head = self._wanted, _head("chat.completion.chunk", model)
        pieces = model.stream(self._gateway.client, wanted.conversation(), wanted.overrides(model))

        async def emit(delta: Json, reason: str | None = None) -> None:
            delta = delta if self._has_begun else {"role": "assistant", "content": ""} | delta
            choice = {"index": 0, "delta": delta, "finish_reason": reason}
            await self._emit({**head, "choices": [choice]})

        reason = None
        async with contextlib.aclosing(pieces):
            async for piece in pieces:
                for reply in piece.replies:
                    reason = reply.finish_reason or reason
                    if text := reply.text if self._has_begun else reply.text.lstrip():
                        await emit({"content": text})
        self._gateway.meter.count(model.submission.id, piece)
        await emit({}, _finish_reason(reason))
        if wanted.stream_options.include_usage:
            await self._emit({**head, "choices": [], "usage": _usage(piece)})


@router.post("/chat/completions", openapi_extra=documented(ChatRequest))
async def chat_completions(request: Request, gateway: Current, _: App, body: Body) -> Response:
    """Answer with the best of `best_of` replies, or stream a single one."""
    wanted = ChatRequest.parse(body)
    if wanted.stream:
        return _EventStream(request, gateway, wanted)
    work = with_model(
        gateway, wanted.model, wanted.user, lambda model: _complete(gateway, wanted, model)
    )
    return JSONResponse(await calls.while_connected(request, work))


@router.get("/models")
def list_models(gateway: Current, _: Anyone) -> Json:
    """`champion`, the aliases, and then the deployed models, the best first."""
    deployed = gateway.board.ranked(gateway.ledger.submissions.summaries("deployed"))
    entries = [(CHAMPION, 0.0, "paddock")]
    entries += [(each.name, each.moved_at, "paddock") for each in gateway.ledger.aliases.all()]
    entries += [(each.id, each.created_at, each.developer_uid) for each in deployed]
    data = [
        {"id": name, "object": "model", "created": int(created), "owned_by": owner}
        for name, created, owner in entries
    ]
    return {"object": "list", "data": data}
