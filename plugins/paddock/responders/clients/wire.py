"""Read what an OpenAI-compatible server answers. Nothing past this module sees it unchecked."""

import json
import re
from collections import Counter
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, Field, ValidationError

from paddock.responders.clients.protocol import Completion, Json, Reply

_ESCAPED_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
# Finish reasons with which a server answers 200 for a reply that it did not give.
_FAILURES = {
    "abort": "the engine aborted the reply",
    "error": "the engine failed during the reply",
    "insufficient_system_resource": "the provider ran out of resources during the reply",
    "content_filter": "the provider's content filter stopped the reply",
    "refusal": "the model refused",
}


class NoReplyError(ValueError):
    """The answer holds an error or a refusal, or is no completion."""


def parse_json(data: bytes | bytearray) -> Any:
    """JSON in which invalid UTF-8 and unpaired surrogates have become U+FFFD."""
    document = json.loads(text := data.decode("utf-8-sig", errors="replace"))
    if not _ESCAPED_SURROGATE.search(text):
        return document
    units = json.dumps(document, ensure_ascii=False).encode("utf-16", "surrogatepass")
    return json.loads(units.decode("utf-16", errors="replace"))


def error_message(answer: object) -> str:
    """The server's own words, from any of the shapes that servers give an error."""
    if isinstance(answer, list) and len(answer) == 1:
        return error_message(answer[0])
    for key in ("error", "message", "detail"):
        if isinstance(answer, dict) and answer.get(key):
            return error_message(answer[key])
    return str(answer)


def _text_of_parts(content: object) -> object:
    return "".join(map(_text_of_part, content)) if isinstance(content, list) else content


def _text_of_part(part: object) -> str:
    match part:
        case {"type": "refusal", "refusal": words}:
            raise ValueError(f"the model refused: {words}")
        case {"type": "thinking" | "reasoning" | "redacted_thinking"}:
            return ""
        case str(text) | {"text": str(text)}:
            return text
    raise ValueError("a part is not text")


_Count = Annotated[int, BeforeValidator(lambda count: count or 0), Field(ge=0, le=10**8)]
_Arguments = Annotated[str, BeforeValidator(lambda v: json.dumps(v) if isinstance(v, dict) else v)]


class _Function(BaseModel):
    name: str = Field(min_length=1)
    arguments: _Arguments = "{}"


# Gemini adds a signature to a call, and wants it back with the result.
class _ToolCall(BaseModel, extra="allow"):
    id: str = ""
    type: str = "function"
    function: _Function


class _Message(BaseModel):
    content: Annotated[str | None, BeforeValidator(_text_of_parts)] = None
    refusal: str | None = None
    tool_calls: list[_ToolCall] | None = None


class _Logprobs(BaseModel):
    token_logprobs: list[float | None] | None = None
    tokens: list[str] | None = None
    top_logprobs: list[dict[str, float] | None] | None = None
    content: list[Json] | None = None

    def as_chat(self) -> list[Json] | None:
        def entry(token: str, value: float | None) -> Json:
            return {"token": token, "logprob": value, "bytes": list(token.encode())}

        if not (self.tokens and self.token_logprobs):
            return self.content
        tops = self.top_logprobs or [None] * len(self.tokens)
        return [
            entry(token, value)
            | {"top_logprobs": [entry(*each) for each in Counter(top).most_common()]}
            for token, value, top in zip(self.tokens, self.token_logprobs, tops, strict=True)
        ]


class _Choice(BaseModel):
    text: str | None = None
    message: _Message | None = None
    # Azure's filter sends chunks without one.
    delta: _Message | None = None
    finish_reason: str | None = None
    logprobs: _Logprobs | None = None
    error: Any = None

    def reply(self, *, is_whole: bool) -> Reply:
        said, reason = self.message or self.delta or _Message(), self.finish_reason or None
        if self.error:
            raise NoReplyError(f"the engine failed: {error_message(self.error)}")
        if said.refusal:
            raise NoReplyError(f"the model refused: {said.refusal}")
        # Gemini gives `content_filter: RECITATION`.
        if failure := _FAILURES.get((reason or "").partition(":")[0]):
            raise NoReplyError(failure)
        text = said.content if self.text is None else self.text
        if is_whole and text is None and not said.tool_calls and reason != "length":
            raise NoReplyError("the engine gave no reply")
        listed = self.logprobs.token_logprobs if self.logprobs else None
        values = [value for value in listed or () if value is not None]
        calls = tuple(call.model_dump() for call in said.tool_calls or ())
        mean, each = sum(values) / len(values) if values else None, self.logprobs
        return Reply(text or "", reason, mean, calls, logprobs=each.as_chat() if each else None)


class _Details(BaseModel):
    reasoning_tokens: _Count = 0


class _Usage(BaseModel):
    prompt_tokens: _Count = 0
    completion_tokens: _Count = 0
    total_tokens: _Count = 0
    completion_tokens_details: _Details | None = None


class _Answer(BaseModel):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    error: Any = None


def read_completion(document: Json, *, is_whole: bool = True) -> Completion:
    """A completion or a chat completion, or without `is_whole` one event of its stream."""
    try:
        answer = _Answer.model_validate(document)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))
        raise NoReplyError(f"the answer is no completion: {where}: {first['msg']}") from None
    if answer.error or (answer.choices is None and answer.usage is None):
        raise NoReplyError(f"the engine failed: {error_message(document)}")
    if is_whole and not answer.choices:
        raise NoReplyError("the engine gave no reply")
    usage = answer.usage or _Usage()
    # Gemini counts its reasoning only in the total.
    tokens = max(usage.completion_tokens, usage.total_tokens - usage.prompt_tokens)
    reasoning = (usage.completion_tokens_details or _Details()).reasoning_tokens
    return Completion(
        [choice.reply(is_whole=is_whole) for choice in answer.choices or ()],
        tokens,
        prompt_tokens=usage.prompt_tokens,
        has_reasoned=bool(reasoning) or tokens > usage.completion_tokens,
    )
