"""A completion request, with vLLM's field names, ranges and defaults."""

import json
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)

from paddock.engines.transformers import MAX_REPLIES
from paddock.engines.vllm import MAX_STOP_STRINGS
from paddock.submission.request import Word
from paddock.submission.schema import ONE_IS_A_LIST

# A request that leaves one of these out gets the value in the model's generation_config.json.
MODEL_DEFAULTS = (
    "temperature",
    "top_p",
    "top_k",
    "min_p",
    "presence_penalty",
    "frequency_penalty",
    "repetition_penalty",
    "skip_special_tokens",
)

# These change vLLM's answer, so to ignore them as other unknown fields are would mislead.
UNSUPPORTED = (
    "allowed_token_ids",
    "bad_words",
    "echo",
    "include_stop_str_in_output",
    "logit_bias",
    "logprob_token_ids",
    "prompt_embeds",
    "return_tokens_as_token_ids",
    "structured_outputs",
    "suffix",
    "truncate_prompt_tokens",
    "use_beam_search",
)


class ApiError(Exception):
    """A request that gets an error in place of replies."""

    def __init__(self, status: int, message: str, param: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.param = param

    def body(self) -> dict[str, Any]:
        kinds = {404: "NotFoundError", 500: "InternalServerError"}
        kind = kinds.get(self.status, "BadRequestError")
        return {
            "error": {"message": str(self), "type": kind, "param": self.param, "code": self.status}
        }


class StreamOptions(BaseModel):
    include_usage: bool | None = False


class JsonSchema(BaseModel):
    schema_: dict[str, Any] = Field(alias="schema")


class ResponseFormat(BaseModel):
    type: Literal["json_schema"]
    json_schema: JsonSchema


class CompletionRequest(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    model: str | None = None
    # Users take turns.
    user: str | None = None
    prompt: str | list[int]
    add_special_tokens: bool = True
    n: int = Field(default=1, ge=1, le=MAX_REPLIES)
    max_tokens: int = Field(default=16, ge=1)
    min_tokens: int = Field(default=0, ge=0)
    ignore_eos: bool = False
    temperature: float = Field(default=1.0, ge=0, le=2)
    top_p: float = Field(default=1.0, gt=0, le=1)
    top_k: int = Field(default=0, ge=-1)
    min_p: float = Field(default=0.0, ge=0, le=1)
    presence_penalty: float = Field(default=0.0, ge=-2, le=2)
    frequency_penalty: float = Field(default=0.0, ge=-2, le=2)
    repetition_penalty: float = Field(default=1.0, gt=0)
    seed: int | None = Field(default=None, ge=-(2**63), lt=2**63)
    stop: Annotated[list[Word], ONE_IS_A_LIST] = Field(default=[], max_length=MAX_STOP_STRINGS)
    stop_token_ids: list[int] = Field(default=[], max_length=128)
    skip_special_tokens: bool = True
    logprobs: int | None = Field(default=None, ge=0, le=20)
    prompt_logprobs: int | None = Field(default=None, ge=0, le=20)
    response_format: ResponseFormat | None = None
    return_token_ids: bool = False
    stream: bool = False
    stream_options: StreamOptions | None = None

    @field_validator("prompt", mode="before")
    @classmethod
    def _one_prompt(cls, prompt: object) -> object:
        if isinstance(prompt, str):
            prompt.encode()  # JSON can spell half a surrogate pair, which no tokenizer takes.
        elif not (isinstance(prompt, list) and all(type(item) is int for item in prompt)):
            raise ValueError("must be one text or one list of token ids")
        if not prompt:
            raise ValueError("must not be empty")
        return prompt

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.n > 1 and self.temperature == 0:
            raise ValueError(f"n must be 1 at temperature 0, not {self.n}")
        if self.min_tokens > self.max_tokens:
            raise ValueError(f"min_tokens must not be above max_tokens ({self.max_tokens})")
        if self.prompt_logprobs and self.stream:
            raise ValueError("prompt_logprobs are not available in a stream")
        if self.stream_options and not self.stream:
            raise ValueError("stream_options needs stream to be true")
        return self


class AdapterRequest(BaseModel):
    lora_name: Word
    lora_path: str = ""


def parse_request(body: bytes, defaults: Mapping[str, Any]) -> CompletionRequest:
    try:
        fields = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise ApiError(400, f"The body is not JSON: {error}") from error
    if not isinstance(fields, dict):
        raise ApiError(400, "The body must be a JSON object.")
    for name in UNSUPPORTED:
        if fields.get(name):
            raise ApiError(400, f"{name} is not supported by the transformers engine.", name)
    given = {name: value for name, value in fields.items() if value is not None}
    try:
        return CompletionRequest.model_validate({**defaults, **given})
    except ValidationError as error:
        fault = error.errors()[0]
        reason = fault["msg"].removeprefix("Value error, ")
        param = str(fault["loc"][0]) if fault["loc"] else None
        raise ApiError(400, f"{param}: {reason}" if param else reason, param) from error
