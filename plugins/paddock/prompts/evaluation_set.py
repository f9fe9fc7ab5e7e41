"""A team's own conversations, from JSON lines, JSON, YAML or a spreadsheet's CSV."""

import json
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import Field

from paddock.errors import InputError
from paddock.files import read_text
from paddock.prompts.chat import Chat, ChatMessage
from paddock.prompts.conversation import Conversation, Message
from paddock.submission.documents import parse_documents, parse_literal
from paddock.submission.request import Label
from paddock.submission.schema import Document, FieldError
from paddock.submission.tables import LineError, clean, keyword, read_table

logger = logging.getLogger(__name__)

# An example goes to the gateway in a body of at most 1 MiB, beside a rubric.
MAX_EXAMPLE_BYTES = 900_000
MAX_RUBRIC = 10_000
_HISTORIES = ("messages", "chat_history", "question")
_FIELDS = {*_HISTORIES, *Conversation.model_fields, "expected", "category"}
_SYNONYMS = {
    **dict.fromkeys(("input", "message", "user_message"), "question"),
    **dict.fromkeys(("system", "system_prompt"), "memory"),
    **dict.fromkeys(("expected_answer", "expected_output", "expected_reply"), "expected"),
}
_DOCUMENT_SUFFIXES = (".json", ".jsonl", ".ndjson", ".yaml", ".yml")
_HINT = "Give `messages` in OpenAI's form, or a `question`. `expected` and `category` are optional."


class Example(Document):
    conversation: Conversation
    expected: str = Field("", description="A good reply, or what one must say, for the judge.")
    category: Label = ""

    @property
    def size(self) -> int:
        return len(json.dumps(self.model_dump()))


class _Messages(Document):
    messages: list[ChatMessage]


def read_examples(path: Path) -> list[Example]:
    examples, ignored = [], set[str]()
    try:
        for where, document in _documents(read_text(path), path):
            try:
                examples.append(_example(document, ignored))
            except FieldError as error:
                raise InputError(f"{where}: {error.message}", _HINT) from None
    except LineError as error:
        raise InputError(f"{path}, {error}.", _HINT) from None
    if not examples:
        raise InputError(f"{path} holds no conversations.", _HINT)
    if ignored:
        logger.warning("%s: these fields are not used: %s", path, ", ".join(sorted(ignored)))
    return examples


def read_rubric(path: Path) -> str:
    rubric = read_text(path).replace("\ufeff", "").strip()
    if not rubric:
        raise InputError(f"{path} is empty.", "Write in it what makes a reply better.")
    if len(rubric) > MAX_RUBRIC:
        raise InputError(f"{path} has over {MAX_RUBRIC:,} characters, the most for a rubric.")
    return rubric


def _field(key: str) -> str:
    return _SYNONYMS.get(keyword(key), keyword(key))


def _documents(text: str, path: Path) -> Iterator[tuple[str, Any]]:
    suffix = path.suffix.lower()
    is_document = suffix in _DOCUMENT_SUFFIXES or text.lstrip().startswith(("{", "- "))
    if not is_document and (table := read_table(text, _is_header)):
        (header_line, headings), rows = table
        fields = [field for field in map(_field, headings) if field in _FIELDS]
        if twice := next((field for field in fields if fields.count(field) > 1), None):
            raise LineError(header_line, f"two columns give the `{twice}`")
        for line, row in rows:
            yield f"{path}, line {line}", _row(line, dict(zip(headings, row, strict=True)))
    elif not is_document and suffix in (".csv", ".tsv") and text.strip():
        raise LineError(1, "no header has `messages`, `question` or `prompt`")
    else:
        yield from parse_documents(text, path)


def _is_header(headings: list[str]) -> bool:
    return any(_field(heading) in (*_HISTORIES, "prompt", "user") for heading in headings)


def _row(line: int, cells: dict[str, str]) -> dict[str, Any]:
    row: dict[str, Any] = {_field(key): cell.strip() or None for key, cell in cells.items()}
    if not row.keys() & set(_HISTORIES):
        row["question"] = row.pop("prompt" if "prompt" in row else "user")
    if not any(map(row.get, _HISTORIES)):
        raise LineError(line, "there is nothing to answer")
    for name in ("messages", "chat_history"):
        if cell := row.get(name):
            try:
                is_text = name == "messages" and not cell.startswith(("[", "{"))
                row[name] = [{"role": "user", "content": cell}] if is_text else parse_literal(cell)
            except ValueError as error:
                raise LineError(line, f"`{name}` is not valid JSON: {error}") from None
    return row


def _example(document: Any, ignored: set[str]) -> Example:
    if not isinstance(document, dict):
        raise FieldError({"": "must be an object"})
    fields = {_field(key): value for key, value in document.items() if value is not None}
    if len(fields) < sum(value is not None for value in document.values()):
        raise FieldError({"": f"two of these mean the same: {', '.join(document)[:200]}"})
    expected, category = fields.pop("expected", None), fields.pop("category", None)
    given = [name for name in _HISTORIES if name in fields]
    # Among Paddock's own fields, `prompt` is the scene. Alone, or with an answer, it asks.
    if not given and "prompt" in fields and (expected is not None or len(fields) == 1):
        fields["question"], given = fields.pop("prompt"), ["question"]
    if len(given) > 1:
        raise FieldError({given[1]: f"cannot stand beside `{given[0]}`"})
    if given:
        ignored |= fields.keys() - _FIELDS - {""}
        fields = {name: value for name, value in fields.items() if name in _FIELDS}
    if "question" in fields:
        question = fields.pop("question")
        if not isinstance(question, str | int | float) or not str(question).strip():
            raise FieldError({"question": "must be text"})
        fields["chat_history"] = [Message(sender="", message=str(question))]
    if "messages" in fields:
        messages = _Messages.parse({"messages": fields.pop("messages")}).messages
        # A file for fine-tuning ends each conversation with the reply that is wanted.
        if messages and messages[-1].role == "assistant":
            wanted = messages.pop().content
            expected = wanted if expected is None else expected
        if not any(message.role == "user" and message.content.strip() for message in messages):
            raise FieldError({"messages": "the user says nothing, so there is nothing to answer"})
        read = Chat.of(messages).plain()
        memory = "\n\n".join(str(text) for text in (fields.get("memory"), read.memory) if text)
        fields = read.model_dump() | fields | {"memory": memory}
    if not isinstance(expected, str | None):
        expected = json.dumps(expected, ensure_ascii=False)
    category = clean(category) if isinstance(category, str) else category
    parts = {"conversation": Conversation.parse(fields), "expected": expected, "category": category}
    if (example := Example.parse(parts)).size > MAX_EXAMPLE_BYTES:
        raise FieldError({"": f"it takes over {MAX_EXAMPLE_BYTES:,} bytes as JSON"})
    return example
