"""The `{name}` parts of a custom engine's command. Other braces, such as JSON's, are plain text."""

import re
from collections.abc import Iterable

# `${name}` is left for a shell that the command itself starts.
_PLACEHOLDER = re.compile(r"(?<!\$)\{([a-z_]+)\}")


def placeholders(words: Iterable[str]) -> set[str]:
    return {name for word in words for name in _PLACEHOLDER.findall(word)}


def fill(words: Iterable[str], **values: object) -> list[str]:
    """In one pass, so that a value is never read as a placeholder. Other names stay."""
    return [
        _PLACEHOLDER.sub(lambda found: str(values.get(found[1], found[0])), word) for word in words
    ]
