"""Find calls of tools in what a model writes, and make it write one."""

import ast
import contextlib
import json
import re
import secrets
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from paddock.responders.clients.protocol import Json, Reply

# Where a model has these as special tokens, its engine has to be asked to show them.
CALL_MARKS = (
    *("<tool_call>", "</tool_call>", "[TOOL_CALLS]", "[CALL_ID]", "[ARGS]"),
    *("<arg_key>", "</arg_key>", "<arg_value>", "</arg_value>"),
)
# A tag, or as Llama writes calls: bare JSON, or a list in Python.
_START = re.compile(
    r"<tool_call>|<function=|\[TOOL_CALLS\]|(```json\s*)?(\[\s*)?\{\s*\"(name|type)\"|\[\w+\("
)
_MAY_START = re.compile(r"[<\[{`]")
_LONGEST_START = 80
_MISTRAL = re.compile(r"\[TOOL_CALLS\]\s*([\w.-]+)(?:\[CALL_ID\]\w+)?(?:\[ARGS\])?\s*(?=\{)")
_QWEN = re.compile(r"<function=([^>\n]+)>(.*?)</function>", re.DOTALL)
_QWEN_ARGUMENT = re.compile(r"<parameter=([^>\n]+)>\n?(.*?)\n?</parameter>", re.DOTALL)
_GLM = re.compile(r"<tool_call>\s*([\w.-]+)(.*?)</tool_call>", re.DOTALL)
_GLM_ARGUMENT = re.compile(r"<arg_key>(.*?)</arg_key>\s*<arg_value>(.*?)</arg_value>", re.DOTALL)
# A function's name, and its arguments.
_Call = tuple[object, object]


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


def _typed(text: str, schema: object) -> object:
    """Tags hold only text, so the tool's schema says whether `42` is a number."""
    options = [schema, *schema.get("anyOf", ())] if isinstance(schema, dict) else []
    may_be_text = any(isinstance(e, dict) and "string" in str(e.get("type")) for e in options)
    if not may_be_text:
        for parse in (json.loads, ast.literal_eval):
            with contextlib.suppress(
                ValueError, SyntaxError, TypeError, RecursionError, MemoryError
            ):
                return parse(text)
    return text


def _in_python(text: str) -> list[_Call]:
    with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        if isinstance(listed := ast.parse(text.strip(), mode="eval").body, ast.List):
            return [
                (ast.unparse(each.func), {k.arg: ast.literal_eval(k.value) for k in each.keywords})
                for each in listed.elts
                if isinstance(each, ast.Call) and not each.args
            ]
    return []


def _calls(text: str, schemas: dict[str, Json]) -> list[_Call]:
    """`schemas` has the properties of each tool's parameters."""
    if named := list(_MISTRAL.finditer(text)):
        return [(each[1], next(_objects(text[each.end() :]), None)) for each in named]
    # JSON comes first, since its texts may quote the tags of the other forms.
    if not re.match(r"(<tool_call>\s*)?<function=|<tool_call>\s*\w|\[\w+\(", text):
        found = _objects(text)
        return [(e.get("name"), e.get("arguments", e.get("parameters", {}))) for e in found]
    for call, argument in ((_QWEN, _QWEN_ARGUMENT), (_GLM, _GLM_ARGUMENT)):
        if tagged := call.findall(text):
            return [
                (
                    name,
                    {k: _typed(v, schemas.get(name, {}).get(k)) for k, v in argument.findall(body)}
                    or next(_objects(body), {}),
                )
                for name, body in tagged
            ]
    return _in_python(text)


def with_calls(reply: Reply, tools: list[Json]) -> Reply:
    """The reply as it is, unless it calls one of these tools."""
    if not tools or not (start := _START.search(reply.text)):
        return reply
    functions = (tool["function"] for tool in tools)
    given = {f["name"]: (f.get("parameters") or {}).get("properties") for f in functions}
    schemas = {name: each if isinstance(each, dict) else {} for name, each in given.items()}
    calls = tuple(
        {
            # Mistral's templates take no other length.
            "id": secrets.token_hex(5)[:9],
            "type": "function",
            "function": {"name": name, "arguments": _as_json(arguments)},
        }
        for name, arguments in _calls(reply.text[start.start() :], schemas)
        if str(name) in schemas and arguments is not None
    )
    text = reply.text[: start.start()].rstrip()
    return replace(reply, text=text, tool_calls=calls) if calls else reply


def _as_json(arguments: object) -> str:
    return arguments if isinstance(arguments, str) else json.dumps(arguments, default=str)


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
