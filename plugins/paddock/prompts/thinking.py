"""How reasoning models set their thinking apart from their reply, and how it is switched off."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, Self

from paddock.prompts.tokenizer import ChatTokenizer


class _Notation(NamedTuple):
    # What a chat template or a vocabulary holds if its model writes this notation.
    signs: tuple[str, ...]
    starts: tuple[str, ...]
    end: str


def _tags(start: str, end: str) -> _Notation:
    return _Notation((start, end), (start,), end)


_TAGS = (
    _tags("<think>", "</think>"),
    _tags("<thinking>", "</thinking>"),
    _tags("<thought>", "</thought>"),
    _tags("[THINK]", "[/THINK]"),
    _tags("<seed:think>", "</seed:think>"),
    _tags("◁think▷", "◁/think▷"),
    _tags("<|START_THINKING|>", "<|END_THINKING|>"),
    _tags("<|channel>", "<channel|>"),
)
_NOTATIONS = (
    *_TAGS,
    # These write several messages in a turn, and only the one under this header is the reply.
    _Notation(
        ("<|channel|>",),
        ("<|start|>assistant", "<|channel|>analysis"),
        "<|channel|>final<|message|>",
    ),
    _Notation(("to=self<|message|>",), ("<|start|>assistant",), "to=user<|message|>"),
    _Notation(
        ("<|content_thinking|>",), ("<|message_model|>", "<|content_thinking|>"), "<|content_text|>"
    ),
)


def holds_tag(text: str) -> bool:
    return any(tag in text for notation in _TAGS for tag in notation.signs)


def switches_off(template: str) -> dict[str, object]:
    """The variables that tell a chat template not to think: a short reply has no room for it."""
    switches: dict[str, object] = {
        "enable_thinking": False,
        "thinking": False,
        "thinking_budget": 0,
    }
    # Templates refuse an effort that they do not list, or copy it into the prompt.
    if listed := re.search(r"""effort.*["'](none|no_think)["']""", template):
        switches["reasoning_effort"] = listed[1]
    return switches


def _ends_by_start(notations: Iterable[_Notation]) -> dict[str, tuple[str, ...]]:
    ends: dict[str, tuple[str, ...]] = {}
    for notation in notations:
        for start in notation.starts:
            ends[start] = (*ends.get(start, ()), notation.end)
    return ends


# A fine-tune can learn to think with no sign of it in its repo, so any reply may begin with these.
LEADING_MARKS = _ends_by_start(_NOTATIONS)


@dataclass(frozen=True)
class ThinkingMarks:
    """The marks that one model is known to have. Most models have none."""

    # Each mark that starts thinking, with those that end it.
    ends: dict[str, tuple[str, ...]]
    # Special tokens in the marks. An engine leaves them out of its text unless it is asked.
    shown_tokens: tuple[str, ...] = ()
    # It may then show every special token, and a reply is to hold none.
    dropped_tokens: tuple[str, ...] = ()

    @classmethod
    def of(cls, tokenizer: ChatTokenizer, template: str) -> Self:
        """`template` is the formatter's text, which need not be the model's own template."""
        text = f"{tokenizer.chat_template or ''}\n{template}"
        known = [
            notation
            for notation in _NOTATIONS
            if any(sign in text or sign in tokenizer.control_ids for sign in notation.signs)
        ]
        marks = " ".join(mark for each in known for mark in (*each.starts, each.end))
        shown = tuple(token for token in tokenizer.special_tokens if token in marks)
        return cls(_ends_by_start(known), shown, tokenizer.special_tokens if shown else ())

    @property
    def has_channels(self) -> bool:
        """Whether thinking and reply are separate messages of one turn."""
        return not all(map(holds_tag, self.ends))

    def left_open(self, text: str) -> tuple[str, ...]:
        """The marks that would end the thinking that is under way at the end of `text`."""
        for start, ends in self.ends.items():
            if text.rfind(start) > max(map(text.rfind, ends)):
                return ends
        return ()

    def awaited_after(self, prompt: str, usual: tuple[str, ...]) -> tuple[str, ...]:
        """`left_open` for a whole prompt, where only the last mark is surely the template's.

        `usual` is what its template leaves open, unless a word in the chat switches it.
        """
        prompt = prompt.rstrip()
        if prompt.endswith(usual):
            return ()
        return next((ends for start, ends in self.ends.items() if prompt.endswith(start)), usual)
