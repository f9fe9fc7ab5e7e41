"""Take the answer out of what a model writes: all but its thinking, up to a stop word."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from paddock.prompts.thinking import LEADING_MARKS, ThinkingMarks
from paddock.responders.clients.protocol import Reply


class _WordFinder:
    """Finds words in text that arrives in pieces."""

    def __init__(self, words: tuple[str, ...]) -> None:
        longest_first = sorted(words, key=len, reverse=True)
        self._pattern = re.compile("|".join(map(re.escape, longest_first)) or "(?!)")
        self._beginnings = {word[:size] for word in words for size in range(1, len(word))}
        self._longest = max(map(len, words), default=0)

    def split(self, text: str, is_last: bool) -> tuple[str, str, str]:
        """Like `str.partition`. With no word found, the third part is what may yet become one."""
        places = () if is_last else range(max(len(text) - self._longest, 0), len(text))
        cut = next((place for place in places if text[place:] in self._beginnings), len(text))
        if (found := self._pattern.search(text)) and found.start() < cut:
            return text[: found.start()], found[0], text[found.end() :]
        return text[:cut], "", text[cut:]


_finder = lru_cache(maxsize=256)(_WordFinder)


class AnswerReader:
    """Reads one reply, whole or in pieces.

    `awaited` are the marks that end the thinking which the prompt has begun, if it has.
    """

    def __init__(
        self, marks: ThinkingMarks, awaited: tuple[str, ...] = (), stop_words: Sequence[str] = ()
    ) -> None:
        self._starts, self._awaited = marks.ends, awaited
        self._ends = tuple(end for ends in marks.ends.values() for end in ends)
        self._marks = _finder((*marks.ends, *self._ends, *marks.dropped_tokens))
        self._stop_words = _finder(tuple(stop_words))
        self._unread = self._unsent = ""
        self._has_thought = bool(awaited)
        self._has_begun = self._has_answered = self._has_stopped = self._is_over = False

    @property
    def ended_before_answering(self) -> bool:
        """Whether a stop word may have ended the reply before the thinking gave way to it."""
        return self._is_over and not self._has_answered and bool(self._has_thought or self._starts)

    def read(self, piece: Reply, *, is_last: bool = False) -> Reply:
        """What `piece` adds to the answer."""
        is_last = is_last or piece.finish_reason is not None
        self._is_over = self._is_over or (is_last and piece.finish_reason != "length")
        text = ""
        if not self._has_stopped:
            said = self._without_thinking(piece.text, is_last)
            text, word, self._unsent = self._stop_words.split(self._unsent + said, is_last)
            self._has_stopped = bool(word)
            self._has_answered = self._has_answered or bool(text.strip())
        reason = "stop" if is_last and self._has_stopped else piece.finish_reason
        is_cut = reason == "length" and self._has_thought and not self._has_answered
        return replace(piece, text=text, finish_reason=reason, cut_in_thinking=is_cut)

    def _without_thinking(self, added: str, is_last: bool) -> str:
        text, said = self._unread + added, ""
        while True:
            if self._awaited:
                _, mark, text = _finder(self._awaited).split(text, is_last)
                if not mark:
                    break
                self._awaited = ()
            if not (self._has_begun or said.strip()):
                before, mark, rest = _finder(tuple(LEADING_MARKS)).split(text, is_last)
                if mark and not before.strip():
                    text, self._awaited, self._has_thought = rest, LEADING_MARKS[mark], True
                    continue
                if not (before.strip() or is_last):
                    break
            before, mark, text = self._marks.split(text, is_last)
            said += before
            if not mark:
                break
            if mark in self._starts:
                self._awaited, self._has_thought = self._starts[mark], True
            elif mark in self._ends:
                # The model left the start out, so what came before was thinking.
                said, self._has_thought = "", True
        self._unread = text
        if self._has_thought and not self._has_begun:
            said = said.lstrip()
        self._has_begun = self._has_begun or bool(said.strip())
        return said
