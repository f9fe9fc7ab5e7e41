from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from paddock.errors import InputError
from paddock.submission.documents import read_documents
from paddock.submission.schema import Document, FieldError

Name = Annotated[str, Field(max_length=200)]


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
        return message.sender in ("bot", self.bot_name)


def read_conversations(path: Path) -> list[Conversation]:
    conversations = []
    for where, document in read_documents(path):
        try:
            conversations.append(Conversation.parse(document))
        except FieldError as error:
            raise InputError(f"{where}: {error.message}") from None
    return conversations
