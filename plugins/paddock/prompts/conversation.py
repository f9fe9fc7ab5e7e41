from pathlib import Path
from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field

from paddock.errors import InputError
from paddock.submission.documents import read_documents
from paddock.submission.schema import Document, FieldError

Name = Annotated[str, Field(max_length=200)]
_BOT_ROLES = ("bot", "assistant")


class Message(BaseModel):
    # Apps keep ids and times beside their messages, so other keys are ignored.
    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True)

    sender: str
    message: str


class Conversation(Document):
    memory: str = ""
    prompt: str = ""
    bot_name: Name = "Bot"
    user_name: Name = "User"
    chat_history: list[Message] = Field(default_factory=list)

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


def read_conversations(path: Path) -> list[Conversation]:
    conversations = []
    for where, document in read_documents(path):
        try:
            conversations.append(Conversation.parse(document))
        except FieldError as error:
            raise InputError(f"{where}: {error.message}") from None
    return conversations
