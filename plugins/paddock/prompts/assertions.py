"""What a reply must satisfy, as promptfoo writes it in a test or in a spreadsheet's cell."""

import csv
import json
import re
from typing import Any, Self

import regex
from jsonschema import Draft202012Validator, SchemaError
from pydantic import model_validator

from paddock.submission.schema import Document, field_fault

KINDS = ("equals", "contains", "icontains", "contains-any", "contains-all", "regex", "is-json")
# promptfoo's other types are matched too, so that none is taken for a text to equal.
_TYPED_CELL = re.compile(
    r"((?:not-)?(?:equals|regex|i?contains(?:-[\w-]+)?|is-[a-z-]+|starts-with))(?::(.*))?"
    r"|((?:not-)?(?:llm-rubric|grade|model-graded-[\w-]+|g-eval|factuality|answer-relevance"
    r"|context-[a-z]+|similar|levenshtein|rouge-n|bleu|javascript|fn|eval|python|file|webhook"
    r"|classifier|moderation|latency|cost|perplexity(?:-score)?))(?:\([\d.]+\):?|:)(.*)",
    re.DOTALL,
)


class Assertion(Document):
    type: str
    # A list for `contains-any` and `contains-all`. `is-json` may have a JSON schema, and `equals`
    # a JSON value.
    value: str | list[str] | dict[str, Any] | None = None

    @property
    def kind(self) -> str:
        """The type without its `not-`."""
        return self.type.removeprefix("not-")

    @property
    def is_negated(self) -> bool:
        return self.type != self.kind

    @model_validator(mode="after")
    def _check(self) -> Self:
        kind, value = self.kind, self.value
        if kind not in KINDS:
            raise field_fault("type", f"`{self.type[:80]}` is not one of {', '.join(KINDS)}")
        if kind == "is-json":
            is_sound, needed = isinstance(value, dict | None), "a JSON schema, or no value"
        elif kind.startswith("contains-"):
            is_sound, needed = isinstance(value, list) and value != [] and all(value), "some texts"
        else:
            is_sound = (
                value is not None if kind == "equals" else isinstance(value, str) and value > ""
            )
            needed = "a text"
        if not is_sound:
            raise field_fault("value", f"`{self.type}` takes {needed}")
        if str(value).startswith("file://"):
            raise field_fault("value", "write it here, since other files are not read")
        if kind == "is-json" and isinstance(value, dict):
            if '"patternProperties"' in json.dumps(value):
                raise field_fault("value", "`patternProperties` cannot be given a time limit")
            try:
                Draft202012Validator.check_schema(value)
            except SchemaError as error:
                raise field_fault("value", f"it is no JSON schema: {error.message}") from None
        if kind == "regex":
            try:
                regex.compile(str(value))
            except (regex.error, RecursionError) as error:
                raise field_fault("value", f"it is no regular expression: {error}") from None
        return self


def assertion_fields(given: Any) -> Any:
    """Turn a test's assertion, or a cell such as `contains: 30 days`, into `type` and `value`."""
    if isinstance(given, str | int | float):
        typed = _TYPED_CELL.fullmatch(cell := str(given).strip())
        kind, value = (typed[1] or typed[3], typed[2] or typed[4]) if typed else ("equals", cell)
        given = {"type": kind, "value": (value or "").strip() or None}
    if not isinstance(given, dict):
        return given
    # These only label and weigh it in promptfoo's own reports.
    fields = {k: v for k, v in given.items() if v is not None and k not in ("metric", "weight")}
    is_list = str(fields.get("type")).endswith(("-any", "-all"))
    if is_list and isinstance(texts := fields.get("value"), str):
        items = next(csv.reader([texts.replace("\n", " ")], skipinitialspace=True), [])
        fields["value"] = [item.strip() for item in items if item.strip()]
    return fields
