"""OpenAI's `messages` and `tools` as a conversation, and as one that any model can take."""

import contextlib
import json
from typing import Any, Literal, Self

from pydantic import BaseModel, Field, field_validator

from paddock.prompts.conversation import Conversation, Message, Name, Turn

Json = dict[str, Any]
_SYSTEM = ("system", "developer")


class CalledFunction(BaseModel):
    name: str
    arguments: str = "{}"


class ToolCall(BaseModel):
    id: str = ""
    type: Literal["function"] = "function"
    function: CalledFunction

    def for_template(self) -> Json:
        """Templates write the arguments as JSON themselves."""
        arguments: Any = self.function.arguments
        with contextlib.suppress(ValueError, RecursionError):
            arguments = json.loads(
                json.dumps(json.loads(arguments or "{}"), ensure_ascii=False).encode()
            )
        return self.model_dump() | {
            "function": {"name": self.function.name, "arguments": arguments}
        }


class ChatMessage(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | None = ""
    name: Name | None = None
    tool_calls: list[ToolCall] | None = None
    tool_call_id: str | None = None

    @field_validator("content", mode="before")
    @classmethod
    def _join_parts(cls, content: object) -> object:
        if not isinstance(content, list):
            return content
        if not all(isinstance(p, dict) and isinstance(p.get("text"), str) for p in content):
            raise ValueError("only text is supported")
        return "\n".join(part["text"] for part in content)

    def as_turn(self) -> Message:
        # No bot's name is empty, so that sender can never be taken for the bot's.
        said = {"sender": "bot" if self.role == "assistant" else "", "message": self.content or ""}
        if self.role in _SYSTEM:
            return Turn(**said, role="system")
        if self.role == "tool":
            more = self.model_dump(include={"name", "tool_call_id"}, exclude_none=True)
            return Turn(**said, role="tool", more=more)
        if self.role == "assistant" and self.tool_calls:
            more = {"tool_calls": [call.for_template() for call in self.tool_calls]}
            # Templates tell a call without words by its null content.
            more |= {"content": None} if self.content is None else {}
            return Turn(**said, role="assistant", more=more)
        return Message(**said)


class Chat(Conversation):
    """Its history may hold `Turn`s."""

    tools: list[Json] = Field(default_factory=list)
    must_call: bool = False
    # If it is too long it is refused, and no turn is dropped.
    must_fit: bool = False
    # Keep only the prompt's last so many tokens. -1 is as many as the model takes.
    last_tokens: int | None = None
    # The reply goes on from the last message, which is the bot's.
    continues: bool = False

    @classmethod
    def of(cls, messages: list[ChatMessage], **options: Any) -> Self:
        names = {each.role: each.name for each in messages if each.name}
        start = next((n for n, m in enumerate(messages) if m.role not in _SYSTEM), len(messages))
        return cls.parse(
            {
                "memory": "\n\n".join(each.content or "" for each in messages[:start]),
                "bot_name": names.get("assistant"),
                "user_name": names.get("user"),
                "chat_history": [each.as_turn() for each in messages[start:]],
                **options,
            }
        )

    @property
    def roles(self) -> set[str]:
        """Of its turns that are more than words."""
        return {each.role for each in self.chat_history if isinstance(each, Turn)}

    def with_system_first(self) -> Self:
        late = [each for each in self.chat_history if self.role_of(each) == "system"]
        memory = "\n\n".join(filter(None, [self.memory, *(each.message for each in late)]))
        history = [each for each in self.chat_history if self.role_of(each) != "system"]
        return self.model_copy(update={"memory": memory, "chat_history": history})

    def with_tools_as_text(self) -> Self:
        """Calls and their results become words. Tools are described only if one must be called."""
        memory = self.memory
        if self.must_call:
            listed = json.dumps([tool["function"] for tool in self.tools], ensure_ascii=False)
            order = f"Call one of these functions, as JSON with `name` and `arguments`: {listed}"
            memory = "\n\n".join(filter(None, [memory, order]))
        history = list(map(_as_words, self.chat_history))
        return self.model_copy(update={"memory": memory, "chat_history": history, "tools": []})

    def plain(self) -> Conversation:
        chat = self.with_system_first().with_tools_as_text()
        return Conversation(**{name: getattr(chat, name) for name in Conversation.model_fields})


def _as_words(message: Message) -> Message:
    if not isinstance(message, Turn) or message.role == "system":
        return message
    calls = (call["function"] for call in message.more.get("tool_calls", ()))
    lines = [message.message, *(json.dumps(call, ensure_ascii=False) for call in calls)]
    lead = "The tool's result: " if message.role == "tool" else ""
    return Message(sender=message.sender, message=lead + "\n".join(filter(None, lines)))
