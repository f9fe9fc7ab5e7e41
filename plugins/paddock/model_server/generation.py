"""One request on its way: its replies so far, and when each of them ends."""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from paddock.model_server.grammar import constrain, matcher_for
from paddock.model_server.lora import Lora
from paddock.model_server.model import LoadedModel
from paddock.model_server.prompt_logprobs import LOWEST_LOGPROB, PromptLogprobs
from paddock.model_server.protocol import CompletionRequest
from paddock.model_server.sampling import penalize, sample
from paddock.model_server.text import Detokenizer, StopWords


@dataclass(frozen=True)
class Logprob:
    token: str
    value: float
    top: dict[str, float]
    offset: int


@dataclass(frozen=True)
class Delta:
    """One more token of reply `index`, and the text that can be shown because of it."""

    index: int
    token: int
    text: str
    logprob: Logprob | None
    finish_reason: str | None
    stop_reason: str | int | None


class GrowingReply:
    def __init__(
        self, index: int, request: CompletionRequest, prompt: Sequence[int], model: LoadedModel
    ) -> None:
        self.index = index
        self.tokens: list[int] = []
        self.random = random.Random(
            None if request.seed is None else (request.seed + index) % 2**64
        )
        self._request = request
        self._limit = min(request.max_tokens, model.context - len(prompt))
        self._eos_ids = frozenset() if request.ignore_eos else model.eos_ids
        self._main_eos_id = None if request.ignore_eos else model.tokenizer.eos_token_id
        self._words = StopWords(request.stop)
        self._text = Detokenizer(
            model.decode, prompt, skip_special_tokens=request.skip_special_tokens
        )
        # Log-probabilities name every token, also those that the text leaves out.
        self._names = Detokenizer(model.decode, prompt, skip_special_tokens=False)
        self._offset = 0
        wanted = request.response_format
        self.matcher = (
            matcher_for(wanted.json_schema.schema_, model.grammar_vocabulary) if wanted else None
        )

    def extend(self, token: int, logprobs: dict[int, float] | None) -> Delta:
        self.tokens.append(token)
        if self.matcher:
            self.matcher.consume_token(token)
        logprob = self._name(token, logprobs) if logprobs else None
        finish: str | None = None
        reason: str | int | None = None
        if token in self._eos_ids or token in self._request.stop_token_ids:
            text, finish, reason = "", "stop", None if token == self._main_eos_id else token
        else:
            may_stop = len(self.tokens) > self._request.min_tokens
            text = self._words.feed(self._text.push(token), may_stop=may_stop)
            if self._words.found is not None:
                finish, reason = "stop", self._words.found
            elif len(self.tokens) >= self._limit:
                finish = "length"
        if finish:
            text += self._words.flush()
        return Delta(self.index, token, text, logprob, finish, reason)

    def _name(self, token: int, logprobs: dict[int, float]) -> Logprob:
        rivals = [(self._names.peek(t), value) for t, value in logprobs.items() if t != token]
        name = self._names.push(token)
        top = {name: logprobs[token]}
        for rival, value in rivals:
            # Parts of characters all have the empty name.
            top[rival] = max(value, top.get(rival, value))
        offset, self._offset = self._offset, self._offset + len(name)
        return Logprob(name, logprobs[token], top, offset)


class Generation:
    """After `Scheduler.submit`, other threads may only set `cancelled`."""

    def __init__(
        self,
        request: CompletionRequest,
        model: LoadedModel,
        emit: Callable[[list[Delta] | Exception], object],
        lora: Lora | None = None,
    ) -> None:
        self.request = request
        self.prompt = model.prompt_ids(request)
        self.lora = lora
        self.emit = emit
        self.cancelled = False
        self.cache: Any = None
        self.prefilled = 0
        self.prompt_logprobs: PromptLogprobs | None = None
        # vLLM accepts 0 for a stream, and sends none.
        if request.prompt_logprobs is not None and not request.stream:
            self.prompt_logprobs = PromptLogprobs(
                self.prompt,
                request.prompt_logprobs,
                lambda token: model.decode([token], skip_special_tokens=False),
            )
        self.unfinished = [
            GrowingReply(index, request, self.prompt, model) for index in range(request.n)
        ]
        longest = min(request.max_tokens, model.context - len(self.prompt))
        prompt_copies = 1 if model.runner.packs else request.n
        self.most_cache_tokens = prompt_copies * len(self.prompt) + request.n * longest
        self._stop_ids = sorted(model.eos_ids.union(request.stop_token_ids))

    @property
    def prefilling(self) -> bool:
        return self.prefilled < len(self.prompt)

    def advance(self, logits: Tensor) -> tuple[list[Delta], list[int]]:
        """Give each unfinished reply a token. Also returns the rows of `logits` that go on."""
        request, replies = self.request, self.unfinished
        if not logits.amax().isfinite():
            raise ValueError("the model gave NaN or infinite logits")
        shared = len(logits) == 1
        logits = logits.expand(len(replies), -1)
        scores = penalize(logits, request, self.prompt, [reply.tokens for reply in replies])
        if len(replies[0].tokens) < request.min_tokens:
            scores = scores.clone()
            scores[:, self._stop_ids] = -math.inf
        if matchers := [reply.matcher for reply in replies if reply.matcher]:
            scores = constrain(scores, matchers)
        tokens = sample(scores, request, [reply.random.random() for reply in replies])
        logprobs = _logprobs(logits, tokens, request.logprobs)
        deltas = list(map(GrowingReply.extend, replies, tokens, logprobs))
        rows = [row for row, delta in enumerate(deltas) if not delta.finish_reason]
        self.unfinished = [replies[row] for row in rows]
        return deltas, [0] * len(rows) if shared else rows


def _logprobs(
    logits: Tensor, tokens: list[int], count: int | None
) -> Sequence[dict[int, float] | None]:
    """For each row, the raw log-probabilities of its token and of the `count` likeliest."""
    if count is None:
        return [None] * len(tokens)
    table = logits.log_softmax(-1)
    likeliest = table.topk(min(count, table.shape[-1])).indices.tolist()
    wanted = [[token, *others] for token, others in zip(tokens, likeliest, strict=True)]
    values = table[[[row] for row in range(len(tokens))], wanted].clamp(min=LOWEST_LOGPROB)
    return [dict(zip(*row, strict=True)) for row in zip(wanted, values.tolist(), strict=True)]
