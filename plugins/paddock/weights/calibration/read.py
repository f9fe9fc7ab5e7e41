"""Read the built-in conversations, or an admin's file of them."""

import hashlib
import json
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from paddock.errors import InputError
from paddock.files import read_bytes
from paddock.prompts.chat import Chat, ChatMessage
from paddock.prompts.conversation import Conversation
from paddock.store.location import open_location
from paddock.submission.documents import read_documents
from paddock.submission.schema import Document

BUILT_IN = Path(__file__).with_name("conversations-v1.jsonl")
# More make the work longer and the weights no better.
MOST_CONVERSATIONS = 512
_HINT = (
    "PADDOCK_CALIBRATION_FILE names a file of JSON lines, each with OpenAI's `messages` or a "
    "`chat_history`. Airflow's tasks and the prepare pod must both be able to read it."
)


class _Messages(Document):
    messages: list[ChatMessage]

    def plain(self) -> Conversation:
        chat = Chat.of(self.messages).plain()
        history = [
            each.model_copy(update={"sender": each.sender or "user"}) for each in chat.chat_history
        ]
        return chat.model_copy(update={"chat_history": history})


@dataclass(frozen=True)
class CalibrationSet:
    conversations: list[Conversation]

    @property
    def sha256(self) -> str:
        """Of what they say, so that saving the file in another way makes no new artifact."""
        said = [each.model_dump(exclude_defaults=True) for each in self.conversations]
        return hashlib.sha256(json.dumps(said, sort_keys=True).encode()).hexdigest()


def read_calibration(uri: str | None, s3_client: Callable[[], Any] | None = None) -> CalibrationSet:
    uri = uri or str(BUILT_IN)
    with tempfile.TemporaryDirectory(prefix="paddock-") as folder:
        copy = Path(folder, "calibration")
        try:
            copy.write_bytes(_download(uri, s3_client))
            documents = read_documents(copy)[:MOST_CONVERSATIONS]
            return CalibrationSet([_parse(*entry) for entry in documents])
        except InputError as error:
            raise InputError(error.message.replace(str(copy), uri), _HINT) from None


def _download(uri: str, s3_client: Callable[[], Any] | None) -> bytes:
    if not uri.startswith("s3://"):
        return read_bytes(Path(uri))
    folder, _, name = uri.rpartition("/")
    if (data := open_location(folder, s3_client).read_bytes(name)) is None:
        raise InputError(f"{uri} does not exist.")
    return data


def _parse(where: str, document: Any) -> Conversation:
    try:
        if isinstance(document, dict) and "messages" in document:
            document = _Messages.parse({"messages": document["messages"]}).plain()
        elif isinstance(document, dict):
            # Exports keep ids and labels beside a conversation.
            document = {key: document[key] for key in Conversation.model_fields if key in document}
        conversation = Conversation.parse(document)
    except InputError as error:
        raise InputError(f"{where}: {error.message}") from None
    if not any(message.message.strip() for message in conversation.chat_history):
        raise InputError(f"{where} has no message from a user or a bot.")
    return conversation
