"""The answers under `/v1`. They are only for the API's description, as routes write plain JSON."""

from typing import Any, Literal

from pydantic import BaseModel, Field

from paddock.prompts.chat import ToolCall


class TokensUsed(BaseModel):
    prompt_tokens: int
    completion_tokens: int = Field(description="Of the replies that are returned.")
    total_tokens: int
    sampled_tokens: int | None = Field(None, description="Of all, if `best_of` sampled more.")


class AssistantMessage(BaseModel):
    role: Literal["assistant"]
    content: str | None
    tool_calls: list[ToolCall] | None = None


class ChatChoice(BaseModel):
    index: int
    message: AssistantMessage = Field(description="A stream has pieces of it, under `delta`.")
    logprobs: dict[str, list[Any]] | None = None
    finish_reason: Literal["stop", "length", "tool_calls"]


class TextChoice(BaseModel):
    index: int
    text: str
    logprobs: dict[str, list[Any]] | None
    finish_reason: Literal["stop", "length"]


class _Answer(BaseModel):
    id: str
    object: str
    created: int
    model: str = Field(description="The id of the submission that answered.")
    usage: TokensUsed


class ChatCompletion(_Answer):
    choices: list[ChatChoice]


class TextCompletion(_Answer):
    choices: list[TextChoice]


class ModelResponse(BaseModel):
    id: str
    model: str = Field(description="The id of the submission that answered.")
    status: Literal["completed", "incomplete"]
    output: list[dict[str, Any]] = Field(description="A `message`, and any `function_call`s.")
    usage: dict[str, Any]


class ModelEntry(BaseModel):
    id: str
    object: Literal["model"]
    created: int
    owned_by: str


class ModelEntries(BaseModel):
    object: Literal["list"]
    data: list[ModelEntry]
