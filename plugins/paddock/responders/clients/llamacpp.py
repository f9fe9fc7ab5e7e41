"""Ask `llama-server` so that each field means what it means to vLLM.

Its own `/completion` route is used, and always as a stream. The OpenAI route counts only the
first reply's tokens, and an answer in one piece leaves out the stop word's log-probability.
"""

import contextlib
import json
from collections import Counter
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from dataclasses import dataclass, field

from paddock.responders.clients.protocol import Completion, Json, Reply, Sampling

# vLLM raises a lower temperature to this.
_MIN_TEMPERATURE = 0.01
# What vLLM gives in place of minus infinity.
_LOWEST_LOGPROB = -9999.0
# Every reply goes through a chat parser, and the usual one fails the request on bytes that are not
# UTF-8. This one reads nothing, so they come back as U+FFFD.
_NO_PARSER = json.dumps({"parsers": [{"type": "epsilon"}], "rules": {}, "root": 0})


def _body(
    prompt: list[int], sampling: Sampling, replies: range, stop_tokens: Sequence[str]
) -> Json:
    """`stop_tokens` are the texts of the tokens that stop a reply by their id."""
    params = sampling.params
    body = {
        "prompt": prompt,
        "stream": True,
        "chat_parser": _NO_PARSER,
        "response_fields": ["index", "stop", "stop_type", "tokens_predicted"],
        "n_cmpl": len(replies),
        "n_predict": params.max_output_tokens,
        # By default the temperature comes last, so top_p and min_p would not feel it.
        "samplers": ["penalties", "temperature", "min_p", "top_k", "top_p"],
        "temperature": params.temperature and max(params.temperature, _MIN_TEMPERATURE),
        "min_p": params.min_p,
        "top_k": max(params.top_k, 0),
        "top_p": params.top_p,
        # Sent even if they are off, because a GGUF file can hold other defaults.
        "repeat_penalty": params.repetition_penalty,
        "mirostat": 0,
        **_penalties(prompt, sampling),
        # It stops only on text, and gives a control token its text only if told to preserve it.
        "stop": [*sampling.stops.words, *stop_tokens],
        "preserved_tokens": [*stop_tokens, *sampling.stops.shown_tokens],
        "ignore_eos": sampling.ignore_eos,
        "n_probs": int(sampling.logprobs),
        "post_sampling_probs": False,
    }
    if sampling.seed is not None:
        # Its seeds have 32 bits, each further reply adds one, and the highest means "random".
        body["seed"] = (sampling.seed + replies.start) % 2**31
    if sampling.schema is not None:
        body["json_schema"] = sampling.schema
    return body


def _forcing_body(prompt: list[int], token: int) -> Json:
    """Ask for `token`, and for its log-probability before the bias."""
    return {
        "prompt": prompt,
        "cache_prompt": True,
        "chat_parser": _NO_PARSER,
        "response_fields": ["completion_probabilities"],
        "n_predict": 1,
        "logit_bias": [[token, 1e6]],
        "samplers": ["top_k"],
        "top_k": 1,
        "mirostat": 0,
        "n_probs": 1,
        "post_sampling_probs": False,
    }


def _penalties(prompt: list[int], sampling: Sampling) -> Json:
    """vLLM counts only the reply's tokens, and llama.cpp the last 64, the prompt's among them.

    So the window is widened until nothing leaves it, and a bias gives back what the prompt costs.
    """
    presence, frequency = sampling.params.presence_penalty, sampling.params.frequency_penalty
    counts = Counter(prompt if presence or frequency else ())
    is_penalized = counts or sampling.params.repetition_penalty != 1
    return {
        "presence_penalty": presence,
        "frequency_penalty": frequency,
        "repeat_last_n": len(prompt) + sampling.params.max_output_tokens if is_penalized else 0,
        "logit_bias": [[token, presence + frequency * count] for token, count in counts.items()],
    }


@dataclass
class _Draft:
    """One reply, as its events arrive."""

    text: str = ""
    finish_reason: str | None = None
    tokens: int = 0
    logprobs: list[float] = field(default_factory=list)
    # Tokens whose text the server holds back, as it may be the start of a stop word.
    held: list[int] = field(default_factory=list)

    def read(self, event: Json) -> str:
        """Return the text that the event adds."""
        if event["stop"]:
            self.tokens = event["tokens_predicted"]
            self.finish_reason = "length" if event["stop_type"] == "limit" else "stop"
            return ""
        text: str = event["content"]
        self.text += text
        self.held = [] if text else self.held + event["tokens"]
        for entry in event.get("completion_probabilities") or ():
            self.logprobs.append(max(entry["logprob"], _LOWEST_LOGPROB))
        return text

    def reply(self) -> Reply:
        mean = sum(self.logprobs) / len(self.logprobs) if self.logprobs else None
        return Reply(self.text, self.finish_reason, mean)


@dataclass
class LlamaServer:
    """One model's server. `ask` and `listen` post a body to a path, for an answer or its events."""

    ask: Callable[[str, Json], Awaitable[Json]]
    listen: Callable[[str, Json], AsyncGenerator[Json, None]]
    max_replies: int | None
    _stop_tokens: dict[int, str] = field(default_factory=dict)

    async def complete(self, prompt: list[int], sampling: Sampling) -> Completion:
        drafts = [_Draft() for _ in range(sampling.replies)]
        async for _ in self._write(drafts, prompt, sampling):
            pass
        return Completion([draft.reply() for draft in drafts], sum(d.tokens for d in drafts))

    def stream(self, prompt: list[int], sampling: Sampling) -> AsyncGenerator[Completion, None]:
        return self._write([_Draft() for _ in range(sampling.replies)], prompt, sampling)

    async def score(self, ids: list[int]) -> list[float]:
        """It cannot score a prompt, so each token is forced in turn, after the cached ones.

        A grammar could force them all in one request, but some tokens then abort the server.
        """
        logprobs = []
        for place, token in enumerate(ids[1:], 1):
            answer = await self.ask("completion", _forcing_body(ids[:place], token))
            # It gives nothing for a token that ends in the middle of a character.
            for entry in answer.get("completion_probabilities") or ():
                logprobs.append(entry["logprob"])
        return logprobs

    async def _write(
        self, drafts: list[_Draft], prompt: list[int], sampling: Sampling
    ) -> AsyncGenerator[Completion, None]:
        for token in set(sampling.stops.token_ids) - self._stop_tokens.keys():
            self._stop_tokens[token] = await self._text([token])
        stop_tokens = [self._stop_tokens[token] for token in sampling.stops.token_ids]
        # It refuses more replies at once than it has slots.
        size = self.max_replies or len(drafts)
        for start in range(0, len(drafts), size):
            replies = range(len(drafts))[start : start + size]
            body = _body(prompt, sampling, replies, stop_tokens)
            async with contextlib.aclosing(self.listen("completion", body)) as events:
                async for event in events:
                    draft = drafts[start + event["index"]]
                    text = draft.read(event)
                    if draft.finish_reason == "length" and draft.held:
                        text = await self._release(draft, body["stop"])
                    yield Completion([Reply(text, draft.finish_reason)])
            if not all(drafts[index].finish_reason for index in replies):
                raise EOFError
        yield Completion([], sum(draft.tokens for draft in drafts))

    async def _release(self, draft: _Draft, stops: list[str]) -> str:
        """The server never sends what it holds back when a reply reaches its length."""
        text = await self._text(draft.held)
        starts = tuple(word[:size] for word in stops for size in range(1, len(word)))
        # Anything else was a control token, which replies leave out.
        text = text if text.endswith(starts) else ""
        draft.text += text
        return text

    async def _text(self, tokens: list[int]) -> str:
        return str((await self.ask("detokenize", {"tokens": tokens}))["content"])
