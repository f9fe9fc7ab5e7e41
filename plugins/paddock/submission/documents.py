"""Read a mapping from JSON, YAML or a Python literal, as people write and paste them."""

import ast
import json
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

from paddock.errors import InputError
from paddock.files import read_text

_JSON_WORDS = {"true": True, "false": False, "null": None}


class _RepeatedKeyError(Exception):
    pass


def _mapping(pairs: Iterable[tuple[Any, Any]]) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if str(key) in mapping:
            raise _RepeatedKeyError(key)
        mapping[str(key)] = value
    return mapping


class _TextLoader(yaml.BaseLoader):
    """Leaves scalars as text for the schema to convert, so `1.10` and `no` keep their spelling."""

    def construct_scalar(self, node: Any) -> Any:
        is_null = not node.style and node.value in ("", "~", "null", "Null", "NULL")
        return None if is_null else node.value

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        return _mapping(self.construct_pairs(node, deep))


def _literal(node: ast.expr | None) -> Any:
    match node:
        case ast.Dict():
            return _mapping(zip(map(_literal, node.keys), map(_literal, node.values), strict=True))
        case ast.List() | ast.Tuple():
            return [_literal(item) for item in node.elts]
        case ast.Name() if node.id in _JSON_WORDS:
            return _JSON_WORDS[node.id]
        case ast.Constant(value=str(text)):
            # JSON spells an emoji as two escapes, which Python leaves apart.
            return text.encode("utf-16", "surrogatepass").decode("utf-16")
        case None:
            raise ValueError("`**` is not a literal")
    return ast.literal_eval(node)


def parse_literal(text: str, *, only_json: bool = False) -> Any:
    """Parse JSON or a Python literal. Raises ValueError with JSON's account of the fault."""
    try:
        try:
            return json.loads(text, object_pairs_hook=_mapping)
        except json.JSONDecodeError as error:
            try:
                if only_json:
                    raise
                with warnings.catch_warnings(action="ignore"):
                    return _literal(ast.parse(text.strip(), mode="eval").body)
            except (SyntaxError, ValueError, TypeError, MemoryError):
                where = f"line {error.lineno}, column {error.colno}"
                raise ValueError(f"{error.msg} at {where}") from None
    except _RepeatedKeyError as error:
        raise ValueError(f"the key `{error}` appears twice") from None
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def _parse_yaml(text: str) -> Any:
    try:
        return yaml.load(text, _TextLoader)
    except _RepeatedKeyError as error:
        raise ValueError(f"the key `{error}` appears twice") from None
    except yaml.MarkedYAMLError as error:
        # The library's own message quotes the line, which may hold a secret.
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise ValueError(f"{error.problem} at line {line}") from None
    except (yaml.YAMLError, RecursionError):
        raise ValueError("it holds control characters or is nested too deeply") from None


def _parse(text: str) -> Any:
    body = "\n".join(line for line in text.split("\n") if not line.startswith("#")).lstrip()
    # YAML would accept much broken JSON, and read it as something else.
    is_json = body.startswith(("{", "[")) and any(q in body.split(":")[0] for q in "\"'")
    return parse_literal(text) if is_json else _parse_yaml(text)


def read_document(path: Path) -> dict[str, Any]:
    try:
        document = _parse(read_text(path))
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON or YAML: {error}.") from None
    if not isinstance(document, dict):
        found = "is empty" if document is None else "does not hold an object"
        raise InputError(f"{path} {found}.", "Write it as fields and their values.")
    return document


def read_documents(path: Path) -> list[tuple[str, Any]]:
    return parse_documents(read_text(path), path)


def parse_documents(text: str, path: Path) -> list[tuple[str, Any]]:
    """The items of JSON lines, or of a list in JSON or YAML, each with where it stands."""
    lines = [(n, line.strip()) for n, line in enumerate(text.split("\n"), 1) if line.strip()]
    lines = [(number, line) for number, line in lines if not line.startswith("#")]
    where, items = str(path), []
    try:
        if len(lines) > 1 and all(line.startswith("{") for _, line in lines[:2]):
            for number, line in lines:
                where = f"{path}, line {number}"
                items.append((where, parse_literal(line.removesuffix(","))))
        elif (document := _parse(text)) is not None:
            listed = document if isinstance(document, list) else [document]
            items = [(f"{path}, item {number}", item) for number, item in enumerate(listed, 1)]
    except ValueError as error:
        raise InputError(f"{where} is not valid JSON or YAML: {error}.") from None
    if not items:
        raise InputError(f"{path} is empty.")
    return items
