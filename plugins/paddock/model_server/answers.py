"""Replies in vLLM's shapes: one JSON document, or server-sent events."""

import json
import time
import uuid
from collections.abc import AsyncIterator, Sequence
from typing import Any

from paddock.model_server.generation import Delta, Generation
from paddock.model_server.protocol import ApiError


async def whole(name: str, generation: Generation, deltas: AsyncIterator[Delta]) -> dict[str, Any]:
    replies: list[list[Delta]] = [[] for _ in range(generation.request.n)]
    async for delta in deltas:
        replies[delta.index].append(delta)
    scored = generation.prompt_logprobs
    of_prompt = {"prompt_logprobs": scored.entries if scored else None}
    return {
        **_heading(name),
        "choices": [_choice(generation, reply, first=True) | of_prompt for reply in replies],
        "usage": _usage(generation, sum(map(len, replies))),
    }


async def events(
    name: str, generation: Generation, deltas: AsyncIterator[Delta]
) -> AsyncIterator[str]:
    heading, count = _heading(name), 0
    try:
        async for delta in deltas:
            choice = _choice(generation, [delta], first=count < generation.request.n)
            count += 1
            yield _event({**heading, "choices": [choice], "usage": None})
    except ApiError as error:
        # The status line has been sent, so the error can only be an event.
        yield _event(error.body())
    else:
        options = generation.request.stream_options
        if options and options.include_usage:
            yield _event({**heading, "choices": [], "usage": _usage(generation, count)})
    yield "data: [DONE]\n\n"


def _event(document: dict[str, Any]) -> str:
    return f"data: {json.dumps(document)}\n\n"


def _heading(name: str) -> dict[str, Any]:
    return {
        "id": f"cmpl-{uuid.uuid4().hex}",
        "object": "text_completion",
        "created": int(time.time()),
        "model": name,
    }


def _choice(generation: Generation, deltas: Sequence[Delta], *, first: bool) -> dict[str, Any]:
    with_ids = generation.request.return_token_ids
    return {
        "index": deltas[-1].index,
        "text": "".join(delta.text for delta in deltas),
        "logprobs": _logprobs(deltas),
        "finish_reason": deltas[-1].finish_reason,
        "stop_reason": deltas[-1].stop_reason,
        "token_ids": [delta.token for delta in deltas] if with_ids else None,
        "prompt_token_ids": generation.prompt if with_ids and first else None,
    }


def _logprobs(deltas: Sequence[Delta]) -> dict[str, Any] | None:
    entries = [delta.logprob for delta in deltas if delta.logprob]
    if not entries:
        return None
    return {
        "tokens": [entry.token for entry in entries],
        "token_logprobs": [entry.value for entry in entries],
        "top_logprobs": [entry.top for entry in entries],
        "text_offset": [entry.offset for entry in entries],
    }


def _usage(generation: Generation, generated: int) -> dict[str, int]:
    prompt = len(generation.prompt)
    return {
        "prompt_tokens": prompt,
        "completion_tokens": generated,
        "total_tokens": prompt + generated,
    }
