"""A request to OpenAI's Responses API, as the chat request that means the same."""

from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from paddock.gateway.api.v1.chat_protocol import ChatRequest
from paddock.prompts.chat import Chat, Json
from paddock.prompts.conversation import MAX_MESSAGES
from paddock.submission.schema import Document


class Item(BaseModel):
    type: Literal["message", "function_call", "function_call_output", "reasoning"] = "message"
    role: str | None = None
    content: str | list[Json] | None = None
    call_id: str = ""
    name: str = ""
    arguments: str = "{}"
    output: str | list[Json] = ""


class FunctionTool(BaseModel, extra="allow"):
    type: Literal["function"]
    name: str

    @property
    def for_chat(self) -> Json:
        return {
            "type": "function",
            "function": self.model_dump(exclude={"type"}, exclude_none=True),
        }


class TextOptions(BaseModel):
    format: Json = {"type": "text"}


class ResponsesRequest(Document):
    """Its other fields, such as `temperature`, are those of a chat."""

    model_config = ConfigDict(extra="allow")

    model: str = Field(description="A submission's id, an alias, or `champion`.")
    input: list[Item] = Field(min_length=1, max_length=MAX_MESSAGES, description="Or a text.")
    instructions: str = ""
    max_output_tokens: int | None = Field(None, gt=0)
    tools: list[FunctionTool] = Field([], max_length=128)
    tool_choice: Literal["none", "auto", "required"] | FunctionTool = "auto"
    text: TextOptions = TextOptions()
    stream: bool = False

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        for name in ("previous_response_id", "conversation", "prompt", "background"):
            if data.get(name):
                raise ValueError(f"`{name}` needs stored state: send the whole `input` instead")
        given = {key: value for key, value in data.items() if value is not None}
        if isinstance(given.get("input"), str):
            given["input"] = [{"role": "user", "content": given["input"]}]
        return given

    def _messages(self) -> list[Json]:
        messages: list[Json] = [{"role": "system", "content": self.instructions}] * bool(
            self.instructions
        )
        for item in self.input:
            if item.type == "message":
                messages.append({"role": item.role, "content": item.content})
            elif item.type == "function_call_output":
                messages.append(
                    {"role": "tool", "tool_call_id": item.call_id, "content": item.output}
                )
            elif item.type == "function_call":
                if not messages or messages[-1]["role"] != "assistant":
                    messages.append({"role": "assistant", "content": None})
                call = {
                    "id": item.call_id,
                    "function": {"name": item.name, "arguments": item.arguments},
                }
                messages[-1].setdefault("tool_calls", []).append(call)
        return messages

    @classmethod
    def read(cls, data: Any) -> tuple[Self, ChatRequest, Chat]:
        wanted = cls.parse(data)
        choice, schema = wanted.tool_choice, dict(wanted.text.format)
        as_chat = (wanted.model_extra or {}) | {
            "model": wanted.model,
            "messages": wanted._messages(),
            "max_tokens": wanted.max_output_tokens,
            "tools": [tool.for_chat for tool in wanted.tools],
            "tool_choice": choice if isinstance(choice, str) else choice.for_chat,
            "response_format": {"type": schema.pop("type", "text"), "json_schema": schema},
            "stream_options": {"include_usage": True},
            "n": 1,
        }
        return wanted, *ChatRequest.read(as_chat)
