from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator

from paddock.submission.schema import Document

Name = Annotated[str, Field(max_length=200)]
_BOT_ROLES = ("bot", "assistant")


class Message(BaseModel):
    # Apps keep ids and times beside their messages, so other keys are ignored.
    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True)

    sender: str
    message: str


class ChatMessage(BaseModel):
    """A message in OpenAI's protocol."""

    role: Literal["system", "developer", "user", "assistant"]
    content: str
    name: Name | None = None

    @field_validator("content", mode="before")
    @classmethod
    def _join_parts(cls, content: object) -> object:
        if not isinstance(content, list):
            return "" if content is None else content
        if not all(isinstance(p, dict) and isinstance(p.get("text"), str) for p in content):
            raise ValueError("only text is supported")
        return "\n".join(part["text"] for part in content)


class Conversation(Document):
    memory: str = ""
    prompt: str = ""
    bot_name: Name = "Bot"
    user_name: Name = "User"
    chat_history: list[Message] = Field(default_factory=list)

    @classmethod
    def of_messages(cls, messages: list[ChatMessage]) -> Self:
        names = {each.role: each.name for each in messages if each.name}
        system = [each.content for each in messages if each.role in ("system", "developer")]
        # No bot's name is empty, so that sender can never be taken for the bot's.
        history = [
            Message(sender="bot" if each.role == "assistant" else "", message=each.content)
            for each in messages
            if each.role in ("user", "assistant")
        ]
        return cls.parse(
            {
                "memory": "\n\n".join(system),
                "bot_name": names.get("assistant"),
                "user_name": names.get("user"),
                "chat_history": history,
            }
        )

    def as_messages(self) -> list[dict[str, str]]:
        """In OpenAI's form, with the memory and the scene as one system message."""
        turns = [("system", self.system_message)] if self.system_message else []
        turns += [("assistant" if self.is_bot(m) else "user", m.message) for m in self.chat_history]
        return [{"role": role, "content": content} for role, content in turns]

    @property
    def last_user_message(self) -> str:
        said = (turn.message for turn in reversed(self.chat_history) if not self.is_bot(turn))
        return next(said, "")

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
