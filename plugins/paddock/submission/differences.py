"""What sets requests apart."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any
from zlib import crc32

Json = dict[str, Any]
# These never affect a reply.
_LABELS = ("model_name", "developer_uid", "tags")
_UNUSED_BY_BLENDS = ("generation_params", "formatter", "quantization_mode")
_UNUSED_BY_ENDPOINTS = ("min_p", "top_k", "repetition_penalty", "best_of")
_SHOWN_CHARACTERS = 24


def _flat(request: Json) -> Json:
    flat: Json = {}
    for name, value in request.items():
        if name in _UNUSED_BY_BLENDS and request.get("blend"):
            continue
        if name == "generation_params" and request.get("endpoint"):
            flat |= {f"{name}.{k}": v for k, v in value.items() if k not in _UNUSED_BY_ENDPOINTS}
        elif isinstance(value, dict) and name in ("generation_params", "formatter"):
            flat |= {f"{name}.{part}": inner for part, inner in value.items()}
        elif name not in _LABELS:
            flat[name] = value
    return flat


def differences(requests: Sequence[Json]) -> dict[str, list[Any]]:
    """Each field in which they differ, with its value in each."""
    flat = list(map(_flat, requests))
    names = dict.fromkeys(name for each in flat for name in each)
    values = {name: [each.get(name) for each in flat] for name in names}
    return {name: found for name, found in values.items() if found.count(found[0]) < len(found)}


def _brief(name: str, value: object) -> str:
    is_word = isinstance(value, str) and value.isprintable() and " " not in value
    text = str(value) if is_word else json.dumps(value, ensure_ascii=False)
    text = text if len(text) <= _SHOWN_CHARACTERS else f"{text[: _SHOWN_CHARACTERS - 1]}…"
    return f"{name.rpartition('.')[2]}={text}"


def _formatter(request: Json) -> str:
    """A formatter of templates would take a line for each, so it is told apart by a digest."""
    formatter = request["formatter"]
    return (
        formatter
        if isinstance(formatter, str)
        else f"custom-{crc32(ascii(formatter).encode()):08x}"[:11]
    )


def versions_apart(records: Sequence[Mapping[str, Any]]) -> dict[str, str]:
    """By id, in a few words: the settings in which these records' versions of one repo differ."""
    by_repo, described = defaultdict(list), {}
    for record in records:
        by_repo[record["model_repo"]].append(record)
    for versions in by_repo.values():
        requests = [
            each["request"] | {"formatter": _formatter(each["request"])} for each in versions
        ]
        commits = [(each["revision"] or "")[:7] for each in versions]
        found = differences(requests) | (
            {"commit": commits} if len(set(commits) - {""}) > 1 else {}
        )
        for index, each in enumerate(versions):
            own = ((name, values[index]) for name, values in found.items())
            described[each["submission_id"]] = ", ".join(
                _brief(*pair) for pair in own if pair[1] not in (None, "")
            )
    return described
