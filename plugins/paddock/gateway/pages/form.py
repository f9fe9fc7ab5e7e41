"""A request as the fields of a form, and back again with nothing changed.

A browser rewrites the line ends of a text area and drops those of a one-line field, so templates
are shown with backslash escapes. That also lets people see a newline at the end of one.
"""

import json
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from paddock.engines.registry import installed_engines
from paddock.lifecycle.submit.admission import request_fields
from paddock.settings import Settings
from paddock.submission.documents import parse_literal
from paddock.submission.fields import FormField, form_fields
from paddock.submission.request import GenerationParams, Request
from paddock.submission.templates import Templates

CUSTOM = "custom"
# The owner is whoever is signed in, and the other two are spread over several fields.
_TOP = [
    name
    for name in Request.model_fields
    if name not in ("developer_uid", "generation_params", "formatter")
]
_NUMBERS = [name for name in GenerationParams.model_fields if name != "stopping_words"]
_TEMPLATES = [name for name in Templates.model_fields if name.endswith("_template")]
_ESCAPES = {"\\": "\\\\", "\n": "\\n", "\r": "\\r", "\t": "\\t"}
_MEANINGS = {escape: character for character, escape in _ESCAPES.items()}


def _escape(text: str) -> str:
    def spell(character: str) -> str:
        is_plain = character.isprintable() or ord(character) > 0xFFFF
        return _ESCAPES.get(character, character if is_plain else f"\\u{ord(character):04x}")

    return "".join(map(spell, text))


def _unescape(text: str) -> str:
    def meaning(match: re.Match[str]) -> str:
        return _MEANINGS.get(match[0]) or chr(int(match[0][2:], 16))

    return re.sub(r"\\[\\nrt]|\\u(?![dD][89a-fA-F])[0-9a-fA-F]{4}", meaning, text)


def _show_words(request: Request) -> str:
    """Empty for the formatter's own default, which then follows a change of formatter."""
    words = request.generation_params.stopping_words
    default = Request(model_repo="org/name", formatter=request.formatter)
    if words == default.generation_params.stopping_words:
        return ""
    return json.dumps(words, ensure_ascii=not all(word.isprintable() for word in words))


def _read_words(text: str) -> object:
    """What is not a list is passed on in a shape that the request refuses, beside its field."""
    try:
        words = parse_literal(text)
    except ValueError:
        return {}
    return words if isinstance(words, list | str) else {}


def sections(settings: Settings) -> dict[str, list[FormField]]:
    top = request_fields(settings)
    top["engine"] = replace(top["engine"], choices=tuple(installed_engines(settings)))
    found: dict[str, list[FormField]] = {}
    formatter = replace(top["formatter"], choices=(*top["formatter"].choices, CUSTOM))
    first = [top[name] for name in _TOP if top[name].section == "Model"]
    last = [top[name] for name in _TOP if top[name].section != "Model"]
    for field in (*first, formatter, *form_fields(GenerationParams).values(), *last):
        found.setdefault(field.section, []).append(field)
    return found


def fields_of(request: Request) -> dict[str, str]:
    formatter, params = request.formatter, request.generation_params.model_dump()
    templates = formatter if isinstance(formatter, Templates) else Templates()
    return {
        **{name: str(getattr(request, name) or "") for name in _TOP},
        "tags": json.dumps(request.tags, ensure_ascii=False) if request.tags else "",
        "model_repo": request.model_repo if request.is_hosted else "",
        "blend": request.blend.model_dump_json() if request.blend else "",
        "system_prompt": _escape(request.system_prompt or ""),
        **{name: "" if params[name] is None else str(params[name]) for name in _NUMBERS},
        **{name: _escape(getattr(templates, name)) for name in _TEMPLATES},
        "stopping_words": _show_words(request),
        "formatter": formatter if isinstance(formatter, str) else CUSTOM,
        "truncate_by_message": "on" if templates.truncate_by_message else "",
    }


def blank_fields(settings: Settings) -> dict[str, str]:
    request = Request(
        model_repo="org/name", engine=settings.default_engine, adapter_mode=settings.adapter_mode
    )
    return fields_of(request) | {"model_repo": ""}


def request_of(fields: Mapping[str, str]) -> dict[str, Any]:
    """The request that the fields stand for. It has yet to be validated."""
    params: dict[str, object] = {name: fields.get(name, "").strip() or None for name in _NUMBERS}
    if words := fields.get("stopping_words", "").strip():
        params["stopping_words"] = _read_words(words)
    formatter: object = fields.get("formatter")
    if formatter == CUSTOM:
        templates = {name: _unescape(fields[name]) for name in _TEMPLATES if name in fields}
        formatter = templates | {"truncate_by_message": bool(fields.get("truncate_by_message"))}
    top = {name: fields.get(name) for name in _TOP}
    top["system_prompt"] = _unescape(top["system_prompt"] or "")
    return top | {"generation_params": params, "formatter": formatter}


def beside_fields(problems: Mapping[str, str]) -> dict[str, str]:
    """Each problem under the name of its field. The name is empty for the form as a whole."""
    known = {*_TOP, *_NUMBERS, *_TEMPLATES, "stopping_words", "formatter"}
    placed = {}
    for path, reason in problems.items():
        name = next((part for part in reversed(path.split(".")) if part in known), "")
        if name == "stopping_words" and "valid list" in reason:
            reason = 'must be a list, such as `["\\n", "</s>"]`'
        placed[name] = reason if name or not path else f"{path}: {reason}"
    return placed
