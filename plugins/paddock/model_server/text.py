"""Tokens to text, one at a time, and text up to a stop word."""

from collections.abc import Sequence
from typing import Protocol

# What a decoder gives for bytes that are not yet a whole character.
INCOMPLETE = "\ufffd"

# Decoders treat the start of a text specially (they drop a leading space), so every token is
# decoded after a few of those before it.
CONTEXT_TOKENS = 6


class Decode(Protocol):
    def __call__(self, ids: Sequence[int], /, *, skip_special_tokens: bool) -> str: ...


class Detokenizer:
    """The text that each token adds to the prompt and the tokens before it."""

    def __init__(self, decode: Decode, prompt: Sequence[int], *, skip_special_tokens: bool) -> None:
        self._decode = decode
        self._skip = skip_special_tokens
        self._pending: list[int] = []
        self._set_context(list(prompt))

    def peek(self, token: int) -> str:
        """What `token` would add: nothing, if it leaves a character unfinished."""
        text = self._text([*self._context, *self._pending, token])
        if text.endswith(INCOMPLETE):
            return ""
        if text.startswith(self._known):
            return text[len(self._known) :]
        # Byte-fallback decoders void a whole run of bytes for one bad byte, the context's too.
        return self._text([*self._pending, token])

    def push(self, token: int) -> str:
        added = self.peek(token)
        self._pending.append(token)
        if added:
            self._set_context(self._context + self._pending)
            self._pending = []
        return added

    def _set_context(self, ids: list[int]) -> None:
        size = CONTEXT_TOKENS
        known = self._text(ids[-size:])
        # Widen a context that shows nothing, or that starts in the middle of a character.
        while size < min(len(ids), 8 * CONTEXT_TOKENS) and known[:1] in ("", INCOMPLETE):
            size += 1
            known = self._text(ids[-size:])
        self._context = ids[-size:]
        self._known = known.rstrip(INCOMPLETE)

    def _text(self, ids: Sequence[int]) -> str:
        return self._decode(ids, skip_special_tokens=self._skip)


class StopWords:
    """Passes text on, less a stop word, what follows it, and what may yet become one."""

    def __init__(self, words: Sequence[str]) -> None:
        self._words = words
        self._longest = max(map(len, words), default=0)
        self._held = ""
        self.found: str | None = None

    def feed(self, added: str, *, may_stop: bool = True) -> str:
        text = self._held + added
        if may_stop:
            # A word that ends in the held text was passed over while it could not stop.
            ends = {
                word: start + len(word)
                for word in self._words
                if (start := text.find(word, max(0, len(self._held) - len(word) + 1))) >= 0
            }
            if ends:
                self.found = min(ends, key=ends.__getitem__)
                self._held = ""
                return text[: ends[self.found] - len(self.found)]
        cut = max(0, len(text) - self._longest + 1) if self._words else len(text)
        while cut < len(text) and not any(word.startswith(text[cut:]) for word in self._words):
            cut += 1
        self._held = text[cut:]
        return text[:cut]

    def flush(self) -> str:
        held, self._held = self._held, ""
        return held
