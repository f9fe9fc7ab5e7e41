"""A conversation as the messages of a chat template, in each shape that some template demands."""

from collections.abc import Callable
from typing import Any

Turns = list[dict[str, Any]]
TurnShape = Callable[[Turns], Turns]


def _alternating(turns: Turns) -> Turns:
    """For templates that want the user first, and the two sides in turn."""
    merged = [turn for turn in turns if turn["role"] == "system"]
    rest = turns[len(merged) :]
    if not rest or rest[0]["role"] != "user":
        merged.append({"role": "user", "content": ""})
    for turn in rest:
        if merged and merged[-1]["role"] == turn["role"]:
            merged[-1] = {**turn, "content": f"{merged[-1]['content']}\n\n{turn['content']}"}
        else:
            merged.append(turn)
    return merged


def _without_system(turns: Turns) -> Turns:
    """For templates that refuse a system message, or drop it."""
    return _alternating([{**t, "role": "user"} if t["role"] == "system" else t for t in turns])


# From the least change to the most.
SHAPES: list[TurnShape] = [list, _alternating, _without_system]


def as_parts(turns: Turns) -> list[dict[str, Any]]:
    """For the templates of models that also take images."""
    return [
        {**turn, "content": [{"type": "text", "text": turn["content"] or ""}]} for turn in turns
    ]
