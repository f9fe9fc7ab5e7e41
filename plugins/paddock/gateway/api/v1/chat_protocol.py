"""OpenAI's requests, as a conversation and sampling settings."""

from collections.abc import Callable
from dataclasses import replace
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from paddock.prompts.chat import Chat, ChatMessage, Json
from paddock.prompts.conversation import MAX_MESSAGES
from paddock.responders.responder import Overrides
from paddock.submission.schema import ONE_IS_A_LIST, Document, field_fault

_SAMPLING = {"temperature", "top_p", "top_k", "min_p"}
_SAMPLING |= {"presence_penalty", "frequency_penalty", "repetition_penalty"}
# Servers differ on what these take, so a value that we cannot use is no reason for a refusal.
_NOT_OPENAIS = ("top_k", "min_p", "repetition_penalty", "ignore_eos")
_Stop = Annotated[str, Field(min_length=1, max_length=200)]


# Frozen, or pydantic would copy this default for each request.
class ChatStreamOptions(BaseModel, extra="allow", frozen=True):
    include_usage: bool | None = False


class SamplingRequest(Document):
    """What is unset comes from the submission."""

    model_config = ConfigDict(extra="allow")

    model: str = Field(description="A submission's id, an alias, or `champion`.")
    temperature: float | None = Field(None, ge=0, le=2)
    top_p: float | None = Field(None, ge=0, le=1)
    top_k: int | None = Field(None, ge=-1, lt=2**31)
    min_p: float | None = Field(None, ge=0, le=1)
    presence_penalty: float | None = Field(None, ge=-2, le=2)
    frequency_penalty: float | None = Field(None, ge=-2, le=2)
    repetition_penalty: float | None = Field(None, gt=0, le=2)
    ignore_eos: bool | None = None
    max_tokens: int | None = Field(None, gt=0)
    truncate_prompt_tokens: Annotated[int, Field(gt=0)] | Literal[-1] | None = Field(
        None, description="Keep only the prompt's last so many tokens. -1 is as many as fit."
    )
    stop: Annotated[list[_Stop], ONE_IS_A_LIST] = Field([], max_length=16)
    n: int = Field(1, ge=1, le=64)
    seed: int | None = Field(None, ge=-(2**63), lt=2**63)
    user: str | None = Field(None, description="One user stays with one of an alias's models.")
    stream: bool = False
    stream_options: ChatStreamOptions = ChatStreamOptions()

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, data: Any) -> Any:
        """Clients send fields that are newer than we are, so unknown ones pass, and are named."""
        if not isinstance(data, dict):
            return data
        # These change what an answer means, so to ignore them would be to answer wrongly.
        for name in ("functions", "logprobs", "logit_bias", "audio", "suffix"):
            if data.get(name) and name not in cls.model_fields:
                raise ValueError(f"`{name}` is not supported")
        if data.get("stream") and data.get("n") not in (None, 1):
            raise ValueError("`n` must be 1 when streaming")
        fields = {key: value for key, value in data.items() if value is not None}
        fields |= {"user": ascii(fields["user"])} if "user" in fields else {}
        return fields

    @field_validator(*_NOT_OPENAIS, mode="wrap")
    @classmethod
    def _none_if_unusable(cls, value: object, validate: Callable[[object], object]) -> object:
        try:
            return validate(value)
        except ValidationError:
            return None

    @property
    def ignored(self) -> list[str]:
        options = (f"stream_options.{name}" for name in self.stream_options.model_extra or ())
        unusable = (
            n for n in _NOT_OPENAIS if n in self.model_fields_set and getattr(self, n) is None
        )
        return [*(self.model_extra or ()), *unusable, *options]

    @property
    def wanted_tokens(self) -> int | None:
        return self.max_tokens

    def overrides(self) -> Overrides:
        changes = self.model_dump(include=_SAMPLING, exclude_none=True)
        if self.top_p == 0:
            # Engines refuse it, and it means the likeliest token alone.
            changes |= {"top_p": 1.0, "temperature": 0.0}
        if self.wanted_tokens:
            changes["max_output_tokens"] = self.wanted_tokens
        return Overrides(changes, self.stop, self.seed, self.n, bool(self.ignore_eos))


class Function(BaseModel, extra="allow"):
    name: str = Field(min_length=1, max_length=200)
    parameters: Json | None = None

    @field_validator("parameters")
    @classmethod
    def _check_definitions(cls, schema: Json | None) -> Json | None:
        if not all(
            isinstance((schema or {}).get(key, {}), dict) for key in ("$defs", "definitions")
        ):
            raise ValueError("its definitions must be an object")
        return schema


class Tool(BaseModel):
    type: Literal["function"] = "function"
    function: Function


class JsonSchema(BaseModel, extra="allow"):
    name: str = "reply"
    schema_: Json = Field({"type": "object"}, alias="schema")


class ResponseFormat(BaseModel):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: JsonSchema = JsonSchema.model_validate({})

    @property
    def as_sent(self) -> Json:
        unused = set() if self.type == "json_schema" else {"json_schema"}
        return self.model_dump(by_alias=True, exclude=unused)


_AS_TEXT = ResponseFormat(type="text")


class ChatRequest(SamplingRequest):
    messages: list[ChatMessage] = Field(min_length=1, max_length=MAX_MESSAGES)
    max_completion_tokens: int | None = Field(None, gt=0)
    tools: list[Tool] = Field([], max_length=128)
    tool_choice: Literal["none", "auto", "required"] | Tool = "auto"
    response_format: ResponseFormat = Field(default_factory=lambda: _AS_TEXT)
    logprobs: bool = Field(False, description="With these, a stream comes in one piece.")
    top_logprobs: int = Field(0, ge=0, le=20)
    continue_final_message: bool = Field(False, description="Go on from the assistant's text.")

    @model_validator(mode="after")
    def _check_choice(self) -> Self:
        if self.tool_choice not in ("none", "auto") and not any(map(self._offers, self.tools)):
            raise field_fault("tool_choice", "must be met by one of `tools`")
        last = self.messages[-1]
        if self.continue_final_message and (last.role != "assistant" or last.tool_calls):
            raise field_fault(
                "continue_final_message", "the last message must be an assistant's text"
            )
        return self

    def _offers(self, tool: Tool) -> bool:
        if isinstance(self.tool_choice, Tool):
            return tool.function.name == self.tool_choice.function.name
        return self.tool_choice != "none"

    @property
    def ignored(self) -> list[str]:
        is_met = (self.model_extra or {}).get(
            "add_generation_prompt"
        ) != self.continue_final_message
        return [
            name for name in super().ignored if not (is_met and name == "add_generation_prompt")
        ]

    @property
    def wanted_tokens(self) -> int | None:
        return self.max_completion_tokens or self.max_tokens

    @property
    def schema_wanted(self) -> Json | None:
        wanted = self.response_format
        return None if wanted.type == "text" else wanted.json_schema.schema_

    def overrides(self) -> Overrides:
        top, sent = self.top_logprobs if self.logprobs else None, self.response_format.as_sent
        return replace(
            super().overrides(), schema=self.schema_wanted, response_format=sent, top_logprobs=top
        )

    @classmethod
    def read(cls, data: Any) -> tuple[Self, Chat]:
        wanted = cls.parse(data)
        # As they were sent, since templates write their keys in that order.
        sent = zip(data.get("tools") or (), wanted.tools, strict=True)
        return wanted, Chat.of(
            wanted.messages,
            tools=[raw | {"type": "function"} for raw, tool in sent if wanted._offers(tool)],
            must_call=wanted.tool_choice not in ("none", "auto"),
            must_fit=True,
            last_tokens=wanted.truncate_prompt_tokens,
            continues=wanted.continue_final_message,
        )


class TextRequest(SamplingRequest):
    prompt: list[str] | list[list[int]] = Field(
        min_length=1, max_length=64, description="Text or token ids, or a list of such."
    )
    max_tokens: int | None = Field(None, ge=0)
    echo: bool = False
    logprobs: int | None = Field(None, ge=0, le=5)

    @field_validator("prompt", mode="before")
    @classmethod
    def _as_list(cls, prompt: object) -> object:
        is_ids = isinstance(prompt, list) and prompt and type(prompt[0]) is int
        return [prompt] if is_ids or isinstance(prompt, str) else prompt

    @property
    def wanted_tokens(self) -> int | None:
        """Engines write at least one."""
        return 1 if self.max_tokens == 0 else self.max_tokens

    @model_validator(mode="after")
    def _check_stream(self) -> Self:
        if self.stream and (len(self.prompt) > 1 or self.echo or self.logprobs is not None):
            raise field_fault("stream", "takes one prompt, and neither `echo` nor `logprobs`")
        return self
