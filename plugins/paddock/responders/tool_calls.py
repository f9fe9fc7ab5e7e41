"""Find calls of tools in what a model writes, and make it write one."""

import json
import re
import secrets
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from paddock.responders.clients.protocol import Json, Reply

# Hermes and Qwen wrap a call in tags. Llama and Mistral write bare JSON after a control token.
_START = re.compile(r"<tool_call>|\[TOOL_CALLS\]|(```json\s*)?(\[\s*)?\{\s*\"(name|type)\"")
_MAY_START = re.compile(r"[<\[{`]")
_LONGEST_START = 24


def call_schema(tools: list[Json]) -> Json:
    def one(function: Json) -> Json:
        arguments = function.get("parameters") or {"type": "object", "properties": {}}
        properties = {"name": {"enum": [function["name"]]}, "arguments": arguments}
        return {"type": "object", "properties": properties, "required": [*properties]}

    functions = [tool["function"] for tool in tools]
    # References in a schema count from its top.
    shared = {
        key: {n: d for f in functions for n, d in (f.get("parameters") or {}).get(key, {}).items()}
        for key in ("$defs", "definitions")
    }
    options = [one(function) | {"additionalProperties": False} for function in functions]
    return {"anyOf": options, **{key: found for key, found in shared.items() if found}}


def _objects(text: str) -> Iterator[Any]:
    decoder, end = json.JSONDecoder(), 0
    while (start := text.find("{", end)) >= 0:
        try:
            found, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError):
            return
        yield found


def with_calls(reply: Reply, tools: list[Json]) -> Reply:
    """The reply as it is, unless it calls one of these tools."""
    if not tools or not (start := _START.search(reply.text)):
        return reply
    names = [tool["function"]["name"] for tool in tools]
    calls = tuple(
        {
            # Mistral's templates take no other length.
            "id": secrets.token_hex(5)[:9],
            "type": "function",
            "function": {"name": call["name"], "arguments": _arguments(call)},
        }
        for call in _objects(reply.text[start.start() :])
        if call.get("name") in names
    )
    return (
        replace(reply, text=reply.text[: start.start()].rstrip(), tool_calls=calls)
        if calls
        else reply
    )


def _arguments(call: Json) -> str:
    given = call.get("arguments", call.get("parameters", {}))
    return given if isinstance(given, str) else json.dumps(given)


class CallHolder:
    """Lets a stream's words pass, and holds back all from where a call may begin."""

    def __init__(self, tools: list[Json]) -> None:
        self._tools, self._held = tools, ""

    def passed(self, text: str) -> str:
        if not self._tools:
            return text
        text = self._held + text
        start = _START.search(text) or _MAY_START.search(text, max(len(text) - _LONGEST_START, 0))
        cut = start.start() if start else len(text)
        self._held = text[cut:]
        return text[:cut]

    def rest(self, last: Reply) -> Reply:
        return with_calls(replace(last, text=self._held + last.text), self._tools)
