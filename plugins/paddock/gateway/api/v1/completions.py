"""OpenAI's text completions, which evaluation harnesses use."""

import asyncio
import contextlib
import itertools
from collections.abc import AsyncGenerator
from functools import partial

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse

from paddock.gateway.api.bodies import documented, read_as
from paddock.gateway.api.notices import notice_headers
from paddock.gateway.api.v1.chat import finish_reason, head_of, usage_of
from paddock.gateway.api.v1.chat_protocol import TextRequest
from paddock.gateway.api.v1.event_stream import EventStream
from paddock.gateway.api.v1.shapes import TextCompletion
from paddock.gateway.auth import App
from paddock.gateway.state import Current, Gateway
from paddock.gateway.traffic import calls
from paddock.gateway.traffic.routing import with_model
from paddock.responders.clients.protocol import Completion, Json
from paddock.responders.continuation import Continuation
from paddock.responders.responder import Responder

router = APIRouter(prefix="/v1", tags=["OpenAI"])
_LISTS = ("tokens", "token_logprobs", "top_logprobs")


def _joined(*parts: Json | None) -> Json | None:
    if not any(parts):
        return None
    lists = {name: [item for part in parts if part for item in part[name]] for name in _LISTS}
    return lists | {"text_offset": [0, *itertools.accumulate(map(len, lists["tokens"]))][:-1]}


async def _continue(
    gateway: Gateway, wanted: TextRequest, model: Responder, prompt: str | list[int]
) -> tuple[Completion, list[Json]]:
    work = await Continuation.of(model, prompt, wanted.overrides(), wanted.truncate_prompt_tokens)
    async with gateway.calling(model):
        answer, logprobs, of_prompt = await work.run(
            gateway.client, wanted.logprobs, with_prompt=wanted.echo
        )
    gateway.meter.count(model.submission.id, answer)
    decode = work.model.formatter.tokenizer.decode
    echo = prompt if isinstance(prompt, str) and not work.was_cut else decode(work.ids)
    writes = wanted.max_tokens != 0
    choices = [
        {
            "text": echo * wanted.echo + reply.text * writes,
            "logprobs": _joined(of_prompt, own if writes else None),
            "finish_reason": finish_reason(reply),
        }
        for reply, own in zip(answer.replies, logprobs, strict=True)
    ]
    # At temperature 0 one reply is sampled, since all would be the same.
    return answer, list(itertools.islice(itertools.cycle(choices), wanted.n))


async def _complete(gateway: Gateway, wanted: TextRequest, model: Responder) -> Response:
    tasks = [asyncio.ensure_future(_continue(gateway, wanted, model, p)) for p in wanted.prompt]
    try:
        answers, choices = zip(*await asyncio.gather(*tasks), strict=True)
    finally:
        for task in tasks:
            task.cancel()
    written = sum(each.tokens for each in answers) * (wanted.max_tokens != 0)
    total = Completion([], written, prompt_tokens=sum(each.prompt_tokens for each in answers))
    numbered = [{"index": n, **each} for n, each in enumerate(itertools.chain(*choices))]
    body = {**head_of("text_completion", model), "choices": numbered, "usage": usage_of(total)}
    return JSONResponse(body, headers=notice_headers(answers[0], wanted.ignored))


async def _events(
    gateway: Gateway, wanted: TextRequest, model: Responder, headers: dict[str, str]
) -> AsyncGenerator[Json, None]:
    work = await Continuation.of(
        model, wanted.prompt[0], wanted.overrides(), wanted.truncate_prompt_tokens
    )
    head, tokens = head_of("text_completion", model), 0
    headers |= notice_headers(work.counted(Completion([])), wanted.ignored)
    async with contextlib.aclosing(
        gateway.client.stream(work.model.target, work.ids, work.sampling)
    ) as pieces:
        async for piece in pieces:
            tokens = piece.tokens or tokens
            for reply in piece.replies:
                reason = reply.finish_reason and finish_reason(reply)
                choice = {"index": 0, "text": reply.text, "logprobs": None, "finish_reason": reason}
                yield {**head, "choices": [choice]}
    gateway.meter.count(model.submission.id, total := work.counted(Completion([], tokens)))
    if wanted.stream_options.include_usage:
        yield {**head, "choices": [], "usage": usage_of(total)}


@router.post("/completions", openapi_extra=documented(TextRequest), response_model=TextCompletion)
async def completions(request: Request, gateway: Current, _: App) -> Response:
    """Go on from a text, with no formatter, no `best_of`, and only the stop words given here."""
    wanted = await read_as(request, TextRequest.parse)
    if wanted.stream:
        return EventStream(request, gateway, wanted, partial(_events, gateway, wanted))
    work = with_model(gateway, wanted.model, wanted.user, partial(_complete, gateway, wanted))
    return await calls.while_connected(request, work)
