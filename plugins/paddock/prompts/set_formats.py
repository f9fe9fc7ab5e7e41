"""Turn one row of a set, in any of the field's usual formats, into the fields of an example."""

import json
import re
from string import ascii_uppercase
from typing import Any

from paddock.prompts.assertions import assertion_fields
from paddock.prompts.chat import Chat, ChatMessage
from paddock.prompts.conversation import Conversation
from paddock.submission.schema import Document, FieldError
from paddock.submission.tables import clean, keyword

Row = dict[str, Any]

# A row has one of these, or else an `instruction` or a `prompt`.
ASKING = ("messages", "chat_history", "question", "turns")
# The first that a row has is the expected reply. Beside it, an `output` is some model's.
_ANSWERS = (
    *("expected", "ideal", "target", "reference", "ground_truth", "chosen"),
    *("answer", "output", "completion", "response"),
)
_SYNONYMS = {
    **dict.fromkeys(("input", "message", "user_message", "user_input"), "question"),
    **dict.fromkeys(("conversations", "conversation"), "messages"),
    **dict.fromkeys(("system", "system_prompt"), "memory"),
    **dict.fromkeys(("expected_answer", "expected_output", "expected_reply"), "expected"),
    "assertions": "assert",
}
_ROLES = {"human": "user", "observation": "tool"} | dict.fromkeys(
    ("gpt", "chatgpt", "bot", "model", "function_call"), "assistant"
)
_ASSERTING = re.compile(r"assert|__expected\d*")


class _Messages(Document):
    messages: list[ChatMessage]


def field_of(key: str) -> str:
    return _SYNONYMS.get(keyword(key), keyword(key))


def example_fields(document: Any, unused: set[str]) -> Row:
    """Read a row as the fields of an `Example`, and add the names that it leaves to `unused`."""
    row = _named_fields(document)
    rubrics, assertions = _take_assertions(row)
    expected = next((row.pop(name) for name in _ANSWERS if name in row), None)
    category = row.pop("category", None)
    fields = {"category": clean(category) if isinstance(category, str) else category}
    if "question" in row and "choices" in row:
        expected = _add_choices(row, expected)
    _find_question(row, has_answer=expected is not None or bool(assertions))
    if "turns" in row:
        row["question"], *fields["later_turns"] = _listed(row.pop("turns")) or [""]
        # MT-Bench has a reference for each turn.
        expected = expected[-1] if isinstance(expected, list) and expected else expected
    if "question" in row:
        row["messages"] = _as_messages(row.pop("question"), row.pop("history", []))
    if row.keys() & set(ASKING):
        unused |= row.keys() - {"messages", "", *Conversation.model_fields}
        row = {k: v for k, v in row.items() if k in ("messages", *Conversation.model_fields)}
    if "messages" in row:
        row, closing_reply = _read_messages(row)
        expected = closing_reply if expected is None else expected
    return fields | {
        "conversation": Conversation.parse(row),
        "expected": _as_text(expected),
        "assertions": assertions,
        "rubric": "\n".join(rubrics),
    }


def _named_fields(document: Any) -> Row:
    if not isinstance(document, dict):
        raise FieldError({"": "must be an object"})
    pairs: list[tuple[str, Any]] = []
    for key, value in document.items():
        # promptfoo, OpenAI's evals and its batch files keep the row one level down.
        if key in ("vars", "item", "body") and isinstance(value, dict):
            is_lone = key == "vars" and len(value) == 1 and "messages" not in value
            pairs += [("question" if is_lone else name, each) for name, each in value.items()]
        else:
            pairs.append((key, value))
    pairs = [(key, value) for key, value in pairs if value is not None]
    row = {field_of(key): value for key, value in pairs}
    if len(row) < len(pairs):
        raise FieldError({"": f"two of these mean the same: {', '.join(dict(pairs))[:200]}"})
    if isinstance(metadata := row.get("metadata"), dict):
        row.setdefault("category", metadata.get("category"))
    # Paddock's own format says `memory`, and there a `prompt` is the scene.
    if "prompt" in row and not document.keys() & {"memory", "bot_name", "user_name"}:
        row["question" if not row.keys() & {*ASKING, "instruction"} else "prompt"] = row.pop(
            "prompt"
        )
    return row


def _take_assertions(row: Row) -> tuple[list[str], list[Any]]:
    """Take out the row's rubrics and assertions. promptfoo writes a rubric as an assertion."""
    rubrics, assertions = [_as_text(row.pop("rubric"))] if "rubric" in row else [], []
    given = [
        each for key in list(filter(_ASSERTING.fullmatch, row)) for each in _listed(row.pop(key))
    ]
    for fields in map(assertion_fields, given):
        match fields:
            case {"value": value} if re.search(r"\{\{\s*\w+\s*\}\}", str(value)):
                raise FieldError(
                    {"assert": "write out the value, since `{{...}}` is not filled in"}
                )
            case {"type": "llm-rubric" | "grade", "value": str(rubric)}:
                rubrics.append(rubric)
            case _:
                assertions.append(fields)
    return rubrics, assertions


def _add_choices(row: Row, expected: Any) -> Any:
    """Put lettered choices under the question, and give an answer that is an index as a letter."""
    choices = row.pop("choices")
    if not isinstance(choices, list) or len(choices) > len(ascii_uppercase):
        raise FieldError({"choices": "must be a list of at most 26 texts"})
    lines = [f"{letter}) {text}" for letter, text in zip(ascii_uppercase, choices, strict=False)]
    row["question"] = "\n".join([_as_text(row["question"]), *lines])
    letters = {str(index): ascii_uppercase[index] for index in range(len(choices))}
    is_index = isinstance(expected, int) or expected not in choices
    return letters.get(str(expected), expected) if is_index else expected


def _find_question(row: Row, has_answer: bool) -> None:
    """Leave the row with one field that asks."""
    if not row.keys() & set(ASKING) and "prompt" in row and has_answer:
        row["question"] = row.pop("prompt")
    # Alpaca has an instruction and its input, and Dolly a context.
    parts = [name for name in ("instruction", "question", "context") if name in row]
    if parts not in ([], ["context"]) and not isinstance(row.get("question"), list | dict):
        texts = ["\n\n".join(map(_as_text, _listed(row.pop(name)))) for name in parts]
        row["question"] = "\n\n".join(filter(None, texts))
    if len(given := [name for name in ASKING if name in row]) > 1:
        raise FieldError({given[1]: f"cannot stand beside `{given[0]}`"})


def _as_messages(question: Any, history: Any) -> list[Any]:
    """Turn a question, which may be messages already, and the pairs before it into messages."""
    if isinstance(question, list):
        return question
    if not isinstance(question, str | int | float) or not str(question).strip():
        raise FieldError({"question": "must be text"})
    if not all(isinstance(pair, list) and len(pair) == 2 for pair in _listed(history)):
        raise FieldError({"history": "must be pairs of a question and its answer"})
    texts = [*(text for pair in history for text in pair), str(question)]
    return [{"role": ("user", "assistant")[n % 2], "content": t} for n, t in enumerate(texts)]


def _read_messages(row: Row) -> tuple[Row, str | None]:
    """Read `messages` as a conversation's fields, and the assistant's closing reply."""
    given = row.pop("messages")
    given = list(map(_from_sharegpt, given)) if isinstance(given, list) else given
    messages, closing_reply = _Messages.parse({"messages": given}).messages, None
    # A file for fine-tuning ends each conversation with the reply that is wanted.
    if messages and messages[-1].role == "assistant":
        closing_reply = messages.pop().content
    said = [(message.content or "").strip() for message in messages if message.role == "user"]
    if not any(said):
        raise FieldError({"messages": "the user says nothing, so there is nothing to answer"})
    # Many of the Hub's sets repeat the first message as `prompt`.
    if str(row.get("prompt")).strip() == said[0]:
        del row["prompt"]
    read = Chat.of(messages).plain()
    memory = "\n\n".join(str(text) for text in (row.get("memory"), read.memory) if text)
    return read.model_dump() | row | {"memory": memory}, closing_reply


def _from_sharegpt(message: Any) -> Any:
    match message:
        case {"from": str(role), "value": content}:
            return {"role": _ROLES.get(role.lower(), role.lower()), "content": content}
    return message


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _as_text(value: Any) -> str:
    """Give a text, a list of one, or the reply that ends some messages as text, and else JSON."""
    match value:
        case None | []:
            return ""
        case str(text) | [str(text)] | [*_, {"role": "assistant", "content": str(text)}]:
            return text
        case {"from": "gpt", "value": str(text)}:
            return text
    return json.dumps(value, ensure_ascii=False, default=str)
