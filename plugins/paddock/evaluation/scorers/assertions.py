"""Grade a reply by its row's assertions, or else by whether it says what is expected."""

import asyncio
import json
from collections.abc import Iterator
from typing import Any

import regex
from jsonschema import Draft202012Validator, ValidationError, validators
from referencing import Registry
from referencing.exceptions import Unresolvable

from paddock.errors import InputError
from paddock.ledger.marks import Grade, Mark, Outcome
from paddock.ledger.replies import KeptReply
from paddock.prompts.assertions import Assertion
from paddock.prompts.evaluation_set import Example

_REGEX_SECONDS, _MAX_TIMEOUTS = 1.0, 3
_NOT_JSON = object()


def _search(pattern: str, text: str) -> bool:
    return bool(regex.search(pattern, text, timeout=_REGEX_SECONDS, concurrent=True))


def _timed_pattern(_: Any, pattern: str, instance: Any, __: Any) -> Iterator[ValidationError]:
    if isinstance(instance, str) and not _search(pattern, instance):
        yield ValidationError(f"it does not match {pattern}")


_Validator = validators.extend(Draft202012Validator, {"pattern": _timed_pattern})


def _as_json(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return _NOT_JSON


def _equals(reply: str, value: Any) -> bool:
    """JSON objects and lists are compared by their fields, whatever their order and spacing."""
    wanted = _as_json(value) if isinstance(value, str) else value
    is_json = isinstance(wanted, dict | list)
    return bool(_as_json(reply) == wanted if is_json else reply == value.strip())


def _holds(assertion: Assertion, reply: str) -> bool:
    value: Any = assertion.value
    match assertion.kind:
        case "equals":
            return _equals(reply, value)
        case "contains":
            return value in reply
        case "icontains":
            return value.casefold() in reply.casefold()
        case "contains-any":
            return any(each in reply for each in value)
        case "contains-all":
            return all(each in reply for each in value)
        case "regex":
            return _search(value, reply)
    # An empty registry, so that a schema's `$ref` fetches nothing.
    schema, document = _Validator(value or {}, registry=Registry()), _as_json(reply)
    return document is not _NOT_JSON and schema.is_valid(document)


def _says(reply: str, expected: str) -> bool:
    """Whether the expected words are in the reply, whole, whatever their case and spacing."""
    if isinstance(_as_json(expected), dict | list):
        return _equals(reply, expected)
    words = r"\s+".join(map(regex.escape, (expected.rstrip(".!。 ") or expected).split()))
    # A number or a word must not be part of a longer one, in the scripts that have spaces.
    edge = r"[\p{Latin}\p{Cyrillic}\p{Greek}\d]"
    before = rf"(?<!{edge}|\d[.,](?=\d)|(?<!\w)-(?=\d))" if regex.match(edge, expected) else ""
    return _search(rf"(?i){before}{words}(?:(?<!{edge})|(?!{edge}|(?<=\d)[.,]\d))", reply)


def _fault(example: Example, reply: str) -> str | None:
    """The first thing that is wrong with the reply."""
    for each in example.assertions:
        if _holds(each, reply) == each.is_negated:
            return f"{each.type}{'' if each.value is None else f': {each.value}'} does not hold."
    if not example.assertions and not _says(reply, example.expected):
        return "It does not say what is expected."
    return None


class AssertionScorer:
    def __init__(self) -> None:
        self._timeouts = 0

    def _grade(self, example: Example, reply: KeptReply) -> tuple[Grade, str]:
        try:
            fault = _fault(example, reply.texts[-1].strip())
        except Unresolvable as error:
            raise InputError(f"A schema refers to something that is not in it: {error}") from None
        except TimeoutError:
            self._timeouts += 1
            fault = f"A regular expression took over {_REGEX_SECONDS:g} s."
            if self._timeouts > _MAX_TIMEOUTS:
                asked = example.conversation.last_user_message[:80]
                raise InputError(f"{fault} Its row asks: {asked}", "Simplify it.") from None
        if fault is None:
            return "passed", ""
        return ("cut_off", f"It was cut off. {fault}") if reply.is_cut_off else ("failed", fault)

    def _mark(self, example: Example, reply: KeptReply, rival: KeptReply | None) -> Mark:
        grade, reason = self._grade(example, reply)
        if rival is None:
            return Mark(grade, reason=reason)
        theirs, their_reason = self._grade(example, rival)
        outcomes: list[Outcome] = ["tied", "won", "lost"]
        outcome = outcomes[(grade == "passed") - (theirs == "passed")]
        return Mark(grade, theirs, outcome, reason or their_reason)

    async def mark(self, example: Example, reply: KeptReply, rival: KeptReply | None) -> Mark:
        if not (example.assertions or example.expected):
            return Mark(outcome="skipped", reason="The row has no `assert` and no `expected`.")
        if any(each.kind in ("regex", "is-json") for each in example.assertions):
            return await asyncio.to_thread(self._mark, example, reply, rival)
        return self._mark(example, reply, rival)
