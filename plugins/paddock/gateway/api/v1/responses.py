"""OpenAI's Responses API, without stored state. It retells a chat's stream in its own events."""

import contextlib
import itertools
import time
import uuid
from collections.abc import AsyncGenerator, Iterator

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse

from paddock.gateway.api.bodies import documented, read_as
from paddock.gateway.api.v1.chat import chunks
from paddock.gateway.api.v1.event_stream import EventStream
from paddock.gateway.api.v1.responses_protocol import ResponsesRequest
from paddock.gateway.api.v1.shapes import ModelResponse
from paddock.gateway.auth import App
from paddock.gateway.state import Current
from paddock.gateway.traffic import calls
from paddock.gateway.traffic.routing import with_model
from paddock.responders.clients.protocol import Json
from paddock.responders.responder import Responder

router = APIRouter(prefix="/v1", tags=["OpenAI"])


def _id(prefix: str) -> str:
    return f"{prefix}_{uuid.uuid4().hex}"


class _Retelling:
    """Gives the events for each of a chat's chunks. `response` is whole after the last."""

    def __init__(self, wanted: ResponsesRequest, model: Responder) -> None:
        self.response: Json = wanted.model_dump(
            include={"tools", "tool_choice", "text", "max_output_tokens"}
        ) | {
            "id": _id("resp"),
            "object": "response",
            "created_at": int(time.time()),
            "model": model.submission.id,
            "status": "in_progress",
            "parallel_tool_calls": True,
            "store": False,
            "output": [],
        }
        self._numbers, self._message_id = itertools.count(), _id("msg")
        self._text, self._calls, self._is_cut = "", list[Json](), False

    def event(self, kind: str, **fields: object) -> Json:
        return {"type": f"response.{kind}", "sequence_number": next(self._numbers), **fields}

    def _about_text(self, kind: str, **fields: object) -> Json:
        return self.event(kind, item_id=self._message_id, output_index=0, content_index=0, **fields)

    def _message(self, status: str, *parts: Json) -> Json:
        kind = {"type": "message", "role": "assistant"}
        return kind | {"id": self._message_id, "status": status, "content": parts}

    @property
    def _part(self) -> Json:
        return {"type": "output_text", "text": self._text, "annotations": [], "logprobs": []}

    def _write(self, text: str) -> Iterator[Json]:
        if not self._text:
            yield self.event("output_item.added", output_index=0, item=self._message("in_progress"))
            yield self._about_text("content_part.added", part=self._part)
        self._text += text
        yield self._about_text("output_text.delta", delta=text, logprobs=[])

    def _done(self, item: Json) -> Json:
        (output := self.response["output"]).append(item)
        return self.event("output_item.done", output_index=len(output) - 1, item=item)

    def _call(self, call: Json) -> Iterator[Json]:
        item = {"type": "function_call", "id": _id("fc"), "call_id": call["id"], **call["function"]}
        index, empty = len(self.response["output"]), {"arguments": "", "status": "in_progress"}
        yield self.event("output_item.added", output_index=index, item=item | empty)
        place = {"item_id": item["id"], "output_index": index}
        yield self.event("function_call_arguments.delta", **place, delta=item["arguments"])
        yield self.event("function_call_arguments.done", **place, **call["function"])
        yield self._done(item | {"status": "completed"})

    def _end(self, usage: Json) -> Iterator[Json]:
        status = "incomplete" if self._is_cut else "completed"
        if self._text:
            yield self._about_text("output_text.done", text=self._text, logprobs=[])
            yield self._about_text("content_part.done", part=self._part)
            yield self._done(self._message(status, self._part))
        for call in self._calls:
            yield from self._call(call)
        self.response |= {
            "status": status,
            "incomplete_details": {"reason": "max_output_tokens"} if self._is_cut else None,
            "usage": {
                "input_tokens": usage["prompt_tokens"],
                "input_tokens_details": {"cached_tokens": 0},
                "output_tokens": usage["completion_tokens"],
                "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": usage["total_tokens"],
            },
        }
        yield self.event(status, response=self.response)

    def read(self, chunk: Json) -> Iterator[Json]:
        for choice in chunk["choices"]:
            if "role" in (delta := choice["delta"]):
                yield self.event("created", response=self.response)
                yield self.event("in_progress", response=self.response)
            if delta.get("content"):
                yield from self._write(delta["content"])
            self._calls += delta.get("tool_calls", ())
            self._is_cut = choice["finish_reason"] == "length"
        if "usage" in chunk:
            yield from self._end(chunk["usage"])


@router.post("/responses", openapi_extra=documented(ResponsesRequest), response_model=ModelResponse)
async def responses(request: Request, gateway: Current, _: App) -> Response:
    """Answer as a chat does. Nothing is stored, so each request has the whole conversation."""
    wanted, as_chat, chat = await read_as(request, ResponsesRequest.read)

    async def events(model: Responder, headers: dict[str, str]) -> AsyncGenerator[Json, None]:
        retelling = _Retelling(wanted, model)
        async with contextlib.aclosing(chunks(gateway, as_chat, chat, model, headers)) as pieces:
            async for chunk in pieces:
                for event in retelling.read(chunk):
                    yield event

    async def whole(model: Responder) -> Response:
        headers: dict[str, str] = {}
        async with gateway.calling(model):
            *_, last = [event async for event in events(model, headers)]
        return JSONResponse(last["response"], headers=headers)

    if wanted.stream:
        return EventStream(request, gateway, as_chat, events)
    work = with_model(gateway, as_chat.model, as_chat.user, whole)
    return await calls.while_connected(request, work)
