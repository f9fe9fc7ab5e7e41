"""Read a mapping from JSON, YAML or a Python literal, as people write and paste them."""

import ast
import contextlib
import io
import json
import warnings
from collections.abc import Iterable, Iterator
from itertools import islice, tee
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


def parse_json(text: str, *, or_python: bool = False) -> Any:
    """Parse JSON in which no key is repeated. Raises ValueError with an account of the fault."""
    try:
        try:
            return json.loads(text, object_pairs_hook=_mapping)
        except json.JSONDecodeError as error:
            if or_python:
                with (
                    contextlib.suppress(SyntaxError, ValueError, TypeError, MemoryError),
                    warnings.catch_warnings(action="ignore"),
                ):
                    return _literal(ast.parse(text.strip(), mode="eval").body)
            raise ValueError(f"{error.msg} at line {error.lineno}, column {error.colno}") from None
    except _RepeatedKeyError as error:
        raise ValueError(f"the key `{error}` appears twice") from None
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def parse_literal(text: str) -> Any:
    """Parse JSON or a Python literal, as people paste them into files and forms."""
    return parse_json(text, or_python=True)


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


def read_document(path: Path, encoding: str | None = None) -> dict[str, Any]:
    try:
        document = _parse(read_text(path, encoding))
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON or YAML: {error}.") from None
    if not isinstance(document, dict):
        found = "is empty" if document is None else "does not hold an object"
        raise InputError(f"{path} {found}.", "Write it as fields and their values.")
    return document


def read_documents(path: Path, encoding: str | None = None) -> list[tuple[str, Any]]:
    return list(parse_documents(io.StringIO(read_text(path, encoding)), path))


def parse_documents(lines: Iterable[str], path: Path) -> Iterator[tuple[str, Any]]:
    """Yield the items of JSON lines, or of a list in JSON or YAML, each with where it stands."""
    start, lines = look_ahead(lines, 2)
    where = str(path)
    try:
        if len(start) == 2 and all(line.startswith("{") for line in start):
            for number, line in enumerate(map(str.strip, lines), 1):
                if _has_content(line):
                    where = f"{path}, line {number}"
                    yield where, parse_literal(line.removesuffix(","))
        elif (document := _parse("".join(lines))) in (None, []):
            raise InputError(f"{path} is empty.")
        else:
            for number, item in enumerate(
                document if isinstance(document, list) else [document], 1
            ):
                yield f"{path}, item {number}", item
    except ValueError as error:
        raise InputError(f"{where} is not valid JSON or YAML: {error}.") from None


def look_ahead(lines: Iterable[str], count: int) -> tuple[list[str], Iterator[str]]:
    """Give the first lines that are neither blank nor comments, stripped, and all the lines."""
    ahead, lines = tee(lines)
    return list(islice(filter(_has_content, map(str.strip, ahead)), count)), lines


def _has_content(line: str) -> bool:
    return bool(line) and not line.startswith("#")
