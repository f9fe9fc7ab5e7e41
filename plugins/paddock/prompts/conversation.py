from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field

from paddock.submission.schema import Document

Name = Annotated[str, Field(max_length=200)]
MAX_MESSAGES = 4096
_BOT_ROLES = ("bot", "assistant")


class Message(BaseModel):
    # Apps keep ids and times beside their messages, so other keys are ignored.
    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True)

    sender: str = Field(
        description="`bot`, `assistant` or the bot's name for the bot. Any other is the user."
    )
    message: str


class Turn(Message):
    """A message that is more than a user's or the bot's words: a system's, a call, or a result."""

    role: Literal["system", "assistant", "tool"]
    # As chat templates take them: `tool_calls`, `tool_call_id`, `name`.
    more: dict[str, Any] = {}


class Conversation(Document):
    memory: str = Field("", description="Who the bot is: its persona, or a system prompt.")
    prompt: str = Field("", description="The scene in which the chat begins. It is no message.")
    bot_name: Name = "Bot"
    user_name: Name = "User"
    chat_history: list[Message] = Field(default_factory=list, max_length=MAX_MESSAGES)

    @classmethod
    def _advise(cls, unknown: str) -> str:
        if unknown == "messages":
            return "OpenAI's `messages` go to /v1/chat/completions, and this takes `chat_history`"
        return super()._advise(unknown)

    def after(self, system_prompt: str | None) -> Self:
        if not system_prompt:
            return self
        memory = "\n\n".join(filter(None, [system_prompt, self.memory]))
        return self.model_copy(update={"memory": memory})

    def as_messages(self) -> list[dict[str, str]]:
        """In OpenAI's form, with the memory and the scene as one system message."""
        turns = [("system", self.system_message)] if self.system_message else []
        turns += [(self.role_of(message), message.message) for message in self.chat_history]
        return [{"role": role, "content": content} for role, content in turns]

    @property
    def last_user_message(self) -> str:
        said = (turn.message for turn in reversed(self.chat_history) if not self.is_bot(turn))
        return next(said, "")

    def role_of(self, message: Message) -> str:
        if isinstance(message, Turn):
            return message.role
        return "assistant" if self.is_bot(message) else "user"

    def is_bot(self, message: Message) -> bool:
        sender = message.sender
        return sender in ("bot", self.bot_name) or (
            sender.lower() in _BOT_ROLES and sender != self.user_name
        )

    @property
    def system_message(self) -> str:
        return "\n\n".join(filter(None, (self.memory, self.prompt)))

    def introduced(self) -> Self:
        """With the names at the start of the memory, since chat templates know only roles."""
        lines = []
        if self.bot_name.strip().lower() not in ("", *_BOT_ROLES):
            lines.append(f"Your name is {self.bot_name}.")
        if self.user_name.strip().lower() not in ("", "user", "you"):
            lines.append(f"The user's name is {self.user_name}.")
        if not lines:
            return self
        memory = "\n\n".join(filter(None, (" ".join(lines), self.memory)))
        return self.model_copy(update={"memory": memory})


class CuttableConversation(Conversation):
    """One of Paddock's own, for a check or a calibration. Any part may be cut to make it fit."""
