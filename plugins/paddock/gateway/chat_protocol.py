"""OpenAI's chat completion request, as a conversation and sampling settings."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, model_validator

from paddock.prompts.conversation import ChatMessage, Conversation
from paddock.responders.responder import Overrides, Responder
from paddock.submission.schema import ONE_IS_A_LIST, Document

# These change what an answer means, so to ignore them would be to answer wrongly.
_UNSUPPORTED = ("tools", "functions", "logprobs", "logit_bias", "audio")
_OVERRIDES = ("temperature", "top_p", "presence_penalty", "frequency_penalty")
_Stop = Annotated[str, Field(min_length=1, max_length=200)]


class ChatStreamOptions(BaseModel):
    include_usage: bool = False


class ChatRequest(Document):
    """What is unset comes from the submission."""

    model_config = ConfigDict(extra="ignore")

    model: str = Field(description="A submission's id, an alias, or `champion`.")
    messages: list[ChatMessage] = Field(min_length=1)
    temperature: float | None = Field(None, ge=0, le=2)
    top_p: float | None = Field(None, gt=0, le=1)
    presence_penalty: float | None = Field(None, ge=-2, le=2)
    frequency_penalty: float | None = Field(None, ge=-2, le=2)
    max_tokens: int | None = Field(None, gt=0)
    max_completion_tokens: int | None = Field(None, gt=0)
    stop: Annotated[list[_Stop], ONE_IS_A_LIST] = Field([], max_length=4)
    n: int = Field(1, ge=1, le=64)
    seed: int | None = Field(None, ge=-(2**63), lt=2**63)
    user: str | None = Field(None, description="One user stays with one of an alias's models.")
    stream: bool = False
    stream_options: ChatStreamOptions = ChatStreamOptions()

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, data: Any) -> Any:
        """Clients send fields that are newer than we are, so unknown ones pass."""
        if not isinstance(data, dict):
            return data
        for name in _UNSUPPORTED:
            if data.get(name):
                raise ValueError(f"`{name}` is not supported")
        if data.get("response_format") not in (None, {"type": "text"}):
            raise ValueError("`response_format` can only be text")
        if data.get("stream") and data.get("n") not in (None, 1):
            raise ValueError("`n` must be 1 when streaming")
        user = data.get("user")
        fields = data | {"user": None if user is None else ascii(user)}
        return {key: value for key, value in fields.items() if value is not None}

    def conversation(self) -> Conversation:
        return Conversation.of_messages(self.messages)

    def overrides(self, model: Responder) -> Overrides:
        changes = {name: getattr(self, name) for name in self.model_fields_set & {*_OVERRIDES}}
        if wanted := self.max_completion_tokens or self.max_tokens:
            changes["max_output_tokens"] = wanted
        if self.n > model.submission.request.generation_params.best_of:
            changes["best_of"] = self.n
        return Overrides(changes, self.stop, self.seed)
