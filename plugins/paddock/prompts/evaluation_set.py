"""A team's own conversations, from JSON lines, JSON, YAML, CSV, Parquet or an Excel workbook."""

import json
from collections.abc import Iterator
from io import BufferedReader
from itertools import chain, islice
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field

from paddock.errors import InputError
from paddock.files import decode_lines, open_bytes, read_text
from paddock.prompts.assertions import Assertion
from paddock.prompts.conversation import Conversation, Message
from paddock.prompts.set_formats import ASKING, example_fields, field_of
from paddock.submission.binary_tables import PARQUET, WORKBOOK, read_parquet, read_workbook
from paddock.submission.documents import look_ahead, parse_documents, parse_literal
from paddock.submission.request import Label
from paddock.submission.schema import Document, FieldError
from paddock.submission.tables import MAX_TITLE_LINES, LineError, Table, read_table

MAX_EXAMPLE_BYTES = 900_000
MAX_RUBRIC = 10_000
_ASKING_COLUMNS = (*ASKING, "instruction", "prompt", "user")
# Columns whose cells hold JSON.
_LISTS = ("messages", "chat_history", "turns", "choices", "history", "assert")
_DOCUMENT_SUFFIXES = (".json", ".jsonl", ".ndjson", ".yaml", ".yml")
_HINT = "Give `messages` in OpenAI's form, or a `question`. `expected` and `category` are optional."


class Example(Document):
    """One row of a set. `expected` and the assertions are about the model's last reply."""

    conversation: Conversation
    later_turns: list[Annotated[str, Field(min_length=1)]] = Field(
        [], max_length=64, description="What the user says next, each after the model's own reply."
    )
    expected: str = Field("", description="A good reply, or what one must say, for the judge.")
    assertions: list[Assertion] = Field([], description="A reply passes if all of them hold.")
    category: Label = ""
    rubric: str = Field("", max_length=MAX_RUBRIC, description="What makes a reply better.")

    @property
    def size(self) -> int:
        return len(json.dumps(self.model_dump()))

    def as_messages(self) -> list[dict[str, str]]:
        """In OpenAI's form, with what the user says later."""
        later = [{"role": "user", "content": text} for text in self.later_turns]
        return [*self.conversation.as_messages(), *later]

    def after_reply(self, reply: str) -> Self:
        """Move on to the first of `later_turns`, once the model has given this reply."""
        asked, *later = self.later_turns
        said = [Message(sender="bot", message=reply), Message(sender="", message=asked)]
        history = [*self.conversation.chat_history, *said]
        conversation = self.conversation.model_copy(update={"chat_history": history})
        return self.model_copy(update={"conversation": conversation, "later_turns": later})


def iter_examples(
    path: Path, encoding: str | None = None, unused: set[str] | None = None
) -> Iterator[Example]:
    """Yield a file's rows as they are read. Only a list in JSON or YAML is held in memory.

    The names of fields that are not used are added to `unused`.
    """
    where, unused = None, set() if unused is None else unused
    try:
        with open_bytes(path) as file:
            for where, document in _documents(file, path, encoding):
                example = Example.parse(example_fields(document, unused))
                if example.size > MAX_EXAMPLE_BYTES:
                    raise InputError(f"{where}: it takes over {MAX_EXAMPLE_BYTES:,} bytes as JSON.")
                yield example
    except FieldError as error:
        raise InputError(f"{where}: {error.message}", _HINT) from None
    except LineError as error:
        raise InputError(f"{path}, {error}.", _HINT) from None
    if where is None:
        raise InputError(f"{path} holds no conversations.", _HINT)


def read_rubric(path: Path, encoding: str | None = None) -> str:
    rubric = read_text(path, encoding).replace("\ufeff", "").strip()
    if not rubric:
        raise InputError(f"{path} is empty.", "Write in it what makes a reply better.")
    if len(rubric) > MAX_RUBRIC:
        raise InputError(f"{path} has over {MAX_RUBRIC:,} characters, the most for a rubric.")
    return rubric


def _documents(file: BufferedReader, path: Path, encoding: str | None) -> Iterator[tuple[str, Any]]:
    kind, suffix = file.peek()[:4], path.suffix.lower()
    if kind == PARQUET:
        return ((f"{path}, row {n}", row) for n, row in enumerate(read_parquet(file, str(path)), 1))
    if kind == WORKBOOK:
        return _table_rows(read_workbook(file, str(path), _is_header), path)
    start, lines = look_ahead(decode_lines(file, str(path), encoding), 1)
    if not start or suffix in _DOCUMENT_SUFFIXES or start[0].startswith(("{", "- ")):
        return parse_documents(lines, path)
    top = list(islice(lines, MAX_TITLE_LINES))
    table = read_table(chain(top, lines), _is_header)
    if table or suffix in (".csv", ".tsv"):
        return _table_rows(table, path)
    return parse_documents(chain(top, lines), path)


def _is_header(headings: list[str]) -> bool:
    return any(field_of(heading) in _ASKING_COLUMNS for heading in headings)


def _table_rows(table: Table | None, path: Path) -> Iterator[tuple[str, Any]]:
    if table is None:
        raise LineError(1, "no header has `messages`, `question` or `prompt`")
    (header_line, headings), rows = table
    fields = list(map(field_of, headings))
    if twice := next((field for field in fields if field and fields.count(field) > 1), None):
        raise LineError(header_line, f"two columns give the `{twice}`")
    if not {*ASKING, "instruction"} & set(fields):
        fields[fields.index("prompt" if "prompt" in fields else "user")] = "question"
    for line, cells in rows:
        yield f"{path}, line {line}", _row(line, dict(zip(fields, cells, strict=True)))


def _row(line: int, cells: dict[str, str]) -> dict[str, Any]:
    row: dict[str, Any] = {field: cell.strip() for field, cell in cells.items() if cell.strip()}
    if not row.keys() & {*ASKING, "instruction"}:
        raise LineError(line, "there is nothing to answer")
    for name in _LISTS:
        if row.get(name, "").startswith(("[", "{")):
            try:
                row[name] = parse_literal(row[name])
            except ValueError as error:
                raise LineError(line, f"`{name}` is not valid JSON: {error}") from None
    if isinstance(row.get("messages"), str):
        row["messages"] = [{"role": "user", "content": row["messages"]}]
    return row
