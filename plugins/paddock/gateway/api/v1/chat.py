"""OpenAI's chat completions, and its list of models."""

import contextlib
import itertools
import time
import uuid
from collections.abc import AsyncGenerator
from functools import partial

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse

from paddock.errors import NotFoundError
from paddock.gateway.api.bodies import documented, read_as
from paddock.gateway.api.notices import notice_headers
from paddock.gateway.api.v1.chat_protocol import ChatRequest
from paddock.gateway.api.v1.event_stream import EventStream
from paddock.gateway.api.v1.shapes import ChatCompletion, ModelEntries, ModelEntry
from paddock.gateway.auth import Anyone, App
from paddock.gateway.state import Current, Gateway
from paddock.gateway.traffic import calls
from paddock.gateway.traffic.routing import with_model
from paddock.ledger.aliases import CHAMPION
from paddock.prompts.chat import Chat
from paddock.responders.clients.protocol import Completion, Json, Reply
from paddock.responders.responder import Responder
from paddock.submission.schema import FieldError

router = APIRouter(prefix="/v1", tags=["OpenAI"])


def head_of(kind: str, model: Responder) -> Json:
    prefix = "chatcmpl" if kind.startswith("chat") else "cmpl"
    identity = {"id": f"{prefix}-{uuid.uuid4().hex}", "model": model.submission.id}
    return {**identity, "object": kind, "created": int(time.time())}


def usage_of(answer: Completion) -> Json:
    prompt, used = answer.prompt_tokens, answer.used_tokens
    completion = answer.tokens if used is None else min(used, answer.tokens)
    usage = {
        "prompt_tokens": prompt,
        "completion_tokens": completion,
        "total_tokens": prompt + completion,
    }
    return usage if used is None else usage | {"sampled_tokens": answer.tokens}


def finish_reason(reply: Reply) -> str:
    return (
        "tool_calls"
        if reply.tool_calls
        else "length"
        if reply.finish_reason == "length"
        else "stop"
    )


def _message(reply: Reply, chat: Chat) -> Json:
    message = {
        "role": "assistant",
        "content": reply.text if chat.continues else reply.text.lstrip(),
    }
    called = {"content": message["content"] or None, "tool_calls": reply.tool_calls}
    return message | called if reply.tool_calls else message


def _logprobs(reply: Reply, wanted: ChatRequest) -> Json:
    if not wanted.logprobs:
        return {}
    if reply.logprobs is None:
        raise FieldError({"logprobs": "this model's engine gives none"})
    most = wanted.top_logprobs
    entries = [e | {"top_logprobs": (e.get("top_logprobs") or [])[:most]} for e in reply.logprobs]
    return {"logprobs": {"content": entries}}


async def _complete(
    gateway: Gateway, wanted: ChatRequest, chat: Chat, model: Responder
) -> Response:
    answer = await calls.answer(gateway, model, chat, wanted.overrides())
    choices = [
        {"index": index, "message": _message(reply, chat), "finish_reason": finish_reason(reply)}
        | _logprobs(reply, wanted)
        # At temperature 0 one reply is sampled, since all would be the same.
        for index, reply in zip(range(wanted.n), itertools.cycle(answer.replies))
    ]
    body = {**head_of("chat.completion", model), "choices": choices, "usage": usage_of(answer)}
    return JSONResponse(body, headers=notice_headers(answer, wanted.ignored))


async def chunks(
    gateway: Gateway, wanted: ChatRequest, chat: Chat, model: Responder, headers: dict[str, str]
) -> AsyncGenerator[Json, None]:
    head, opening = head_of("chat.completion.chunk", model), {"role": "assistant", "content": ""}

    def chunk(delta: Json, reason: str | None = None, **more: object) -> Json:
        nonlocal opening
        choice, opening = {"index": 0, "delta": opening | delta, "finish_reason": reason}, {}
        return {**head, "choices": [choice | more]}

    pieces, reply = (
        model.stream(gateway.client, chat, wanted.overrides()),
        Reply(""),
    )
    async with contextlib.aclosing(pieces):
        async for piece in pieces:
            if opening:
                headers |= notice_headers(piece, wanted.ignored)
            for reply in piece.replies:
                if text := reply.text.lstrip() if opening and not chat.continues else reply.text:
                    yield chunk({"content": text}, **_logprobs(reply, wanted))
                if reply.tool_calls:
                    yield chunk(
                        {"tool_calls": [{"index": n, **c} for n, c in enumerate(reply.tool_calls)]}
                    )
    gateway.meter.count(model.submission.id, piece)
    yield chunk({}, finish_reason(reply))
    if wanted.stream_options.include_usage:
        yield {**head, "choices": [], "usage": usage_of(piece)}


@router.post(
    "/chat/completions", openapi_extra=documented(ChatRequest), response_model=ChatCompletion
)
async def chat_completions(request: Request, gateway: Current, _: App) -> Response:
    """Answer with the best of `best_of` replies. A stream starts once that one is picked."""
    wanted, chat = await read_as(request, ChatRequest.read)
    if wanted.stream:
        return EventStream(request, gateway, wanted, partial(chunks, gateway, wanted, chat))
    work = with_model(gateway, wanted.model, wanted.user, partial(_complete, gateway, wanted, chat))
    return await calls.while_connected(request, work)


@router.get("/models", response_model=ModelEntries)
def list_models(gateway: Current, _: Anyone) -> Json:
    """`champion` if there is one, the aliases, and then the deployed models, the best first."""
    deployed = gateway.board.ranked(gateway.ledger.submissions.summaries("deployed"))
    entries = [(CHAMPION, 0.0, "paddock")] if gateway.board.champions() else []
    entries += [(each.name, each.moved_at, "paddock") for each in gateway.ledger.aliases.all()]
    entries += [(each.id, each.created_at, each.developer_uid) for each in deployed]
    data = [
        {"id": name, "object": "model", "created": int(created), "owned_by": owner}
        for name, created, owner in entries
    ]
    return {"object": "list", "data": data}


@router.get("/models/{name}", response_model=ModelEntry)
def show_model(name: str, gateway: Current, caller: Anyone) -> Json:
    """One entry of that list."""
    entries: list[Json] = list_models(gateway, caller)["data"]
    if entry := next((each for each in entries if each["id"] == name), None):
        return entry
    raise NotFoundError(f"No model {name} is deployed.", "`GET /v1/models` lists those that are.")
