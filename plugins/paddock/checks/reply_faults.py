"""What is plainly wrong with replies, told from their text alone."""

import re
from collections.abc import Callable, Sequence

_LOOKED_AT = 1000
_REPEATED = re.compile(r"(.{1,80}?)\1{3,}", re.DOTALL)
_TEMPLATE_TOKEN = re.compile(
    r"<[|\uff5c][\w\u2581 ]{1,40}[|\uff5c]>|\[/?INST\]|</?s>|<</?SYS>>|<(start|end)_of_turn>"
)


def is_loop(reply: str) -> bool:
    """Most of it is one phrase, four times or more in a row."""
    text = " ".join(reply[-_LOOKED_AT:].split())
    longest = max((len(run[0]) for run in _REPEATED.finditer(text)), default=0)
    return longest >= max(len(text) / 2, 24)


# Each with the share of the replies that a sound model stays under.
_FAULTS: list[tuple[Callable[[str], object], float, str]] = [
    (lambda reply: not reply.strip(), 0.2, "are empty. Check the formatter and the stop words"),
    (is_loop, 0.3, "repeat one phrase. Raise the temperature or the repetition penalty"),
    (
        _TEMPLATE_TOKEN.search,
        0.1,
        "hold a template's tokens. Check the formatter and the stop words",
    ),
]


def reply_faults(replies: Sequence[str]) -> list[str]:
    """Sentences for the developer."""
    return [
        f"{count} of its {len(replies)} replies {what}."
        for has_fault, share, what in _FAULTS
        if (count := sum(bool(has_fault(reply)) for reply in replies)) > share * len(replies)
    ]
