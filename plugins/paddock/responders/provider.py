"""Ask an outside model for a chat completion. Judges, guards and baselines all go through this.

It shares the engines' HTTP client and its checks of an answer. The `openai` SDK checks no answer,
and sends the headers that `OPENAI_*` variables hold to every base URL.
"""

import asyncio
import contextlib
import re
from collections import defaultdict
from collections.abc import AsyncGenerator, Awaitable, Callable
from dataclasses import dataclass

from paddock.responders.clients.client import EngineClient, EngineError
from paddock.responders.clients.protocol import Completion, Json, Target

# Hidden reasoning counts toward the limit on a reply, so a model that reasons gets this much more.
REASONING_TOKENS = 8192
_BUSY = (429, 503, 529)
_MAX_WAITS = 4
# What a reply can do without. `top_p` comes first, for a model that takes only one of the two.
_OPTIONAL = {
    "top_p": r"top_?p\b",
    "temperature": "temperature",
    "presence_penalty": "presence_?penalty|penalty is not",
    "frequency_penalty": "frequency_?penalty|penalty is not",
    "seed": r"\bseed\b",
    "stream_options": "stream_options",
}
# These set a parameter that the model lacks apart from a value that is out of range.
_UNSUPPORTED = re.compile(
    r"(?i)unsupported|not support|deprecated|unknown|unrecognized|not (permitted|enabled)"
    r"|cannot both"
)
_NEW_LIMIT, _REASONS = "max_completion_tokens", "reasons"
# What each model's answers have shown: the two above, and the optional parameters that it lacks.
_learned: defaultdict[tuple[str, str], set[str]] = defaultdict(set)


@dataclass(frozen=True)
class Provider:
    """A body needs `messages` and `max_tokens`. An error or a refusal raises `EngineError`."""

    client: EngineClient
    target: Target
    # How long one call may wait in all for a provider that is busy.
    max_wait_seconds: float = 120
    before_request: Callable[[], Awaitable[None]] | None = None

    async def ask(self, body: Json) -> Completion:
        [answer] = [piece async for piece in self._pieces(body)]
        return answer

    def stream(self, body: Json) -> AsyncGenerator[Completion, None]:
        return self._pieces(body | {"stream": True, "stream_options": {"include_usage": True}})

    def unsupported(self, body: Json) -> list[str]:
        """The parameters of `body` that are left out, since the model has refused them."""
        return sorted(self._known & body.keys())

    @property
    def _known(self) -> set[str]:
        return _learned[self.target.url, self.target.model]

    def _adapted(self, body: Json, extra_tokens: int) -> Json:
        sent = {name: value for name, value in body.items() if name not in self._known}
        limit = sent.pop("max_tokens") + extra_tokens
        sent[_NEW_LIMIT if _NEW_LIMIT in self._known else "max_tokens"] = limit
        if effort := self.target.reasoning_effort:
            sent["reasoning_effort"] = effort
        return sent | {"model": self.target.model}

    def _learn_from_refusal(self, message: str, sent: Json) -> bool:
        """Whether it names something that another try can leave out or rename."""
        if _NEW_LIMIT in message and "max_tokens" in sent:
            self._known.add(_NEW_LIMIT)
            return True
        for name, pattern in _OPTIONAL.items() if _UNSUPPORTED.search(message) else ():
            if name in sent and re.search(pattern, message, re.IGNORECASE):
                self._known.add(name)
                return True
        return False

    async def _send(self, sent: Json) -> AsyncGenerator[Completion, None]:
        if self.before_request:
            await self.before_request()
        if not sent.get("stream"):
            yield await self.client.post(self.target, "chat/completions", sent)
            return
        pieces = self.client.listen(self.target, "chat/completions", sent)
        async with contextlib.aclosing(pieces):
            async for piece in pieces:
                yield piece

    async def _pieces(self, body: Json) -> AsyncGenerator[Completion, None]:
        """Nothing is given out before the first text, so that another try repeats nothing."""
        waits: list[float] = []
        extra_tokens, may_extend = REASONING_TOKENS * (_REASONS in self._known), True
        while True:
            sent, held, has_begun = self._adapted(body, extra_tokens), [], False
            try:
                async with contextlib.aclosing(self._send(sent)) as pieces:
                    async for piece in pieces:
                        if piece.has_reasoned:
                            self._known.add(_REASONS)
                        has_begun |= "stream" in body and any(r.text for r in piece.replies)
                        if has_begun:
                            yield piece
                        else:
                            held.append(piece)
            except EngineError as error:
                if has_begun:
                    raise
                if error.is_refusal and self._learn_from_refusal(error.message, sent):
                    continue
                if error.is_refusal and extra_tokens and "token" in error.message:
                    # Its context has no room for that much reasoning.
                    extra_tokens, may_extend = 0, False
                    continue
                waits.append(2.0 ** len(waits) if error.retry_after is None else error.retry_after)
                is_hopeless = len(waits) > _MAX_WAITS or sum(waits) > self.max_wait_seconds
                if error.status not in _BUSY or is_hopeless:
                    raise
                await asyncio.sleep(waits[-1])
                continue
            if has_begun:
                return
            if may_extend and not extra_tokens and _was_cut_by_reasoning(held):
                self._known.add(_REASONS)
                extra_tokens = REASONING_TOKENS
                continue
            for piece in held:
                yield piece
            return


def _was_cut_by_reasoning(pieces: list[Completion]) -> bool:
    replies = [reply for piece in pieces for reply in piece.replies]
    is_empty = not any(reply.text or reply.tool_calls for reply in replies)
    is_cut = any(reply.finish_reason == "length" for reply in replies)
    return is_cut and (is_empty or any(piece.has_reasoned for piece in pieces))
