"""Have a hosted model go on from a text, with no formatter and no choice among replies."""

import asyncio
from dataclasses import dataclass, replace

from paddock.prompts.formatter import Stops
from paddock.responders.clients.client import EngineClient
from paddock.responders.clients.protocol import (
    Completion,
    Json,
    Sampling,
    completion_body,
)
from paddock.responders.hosted import HostedResponder
from paddock.responders.responder import Overrides, Responder
from paddock.submission.schema import FieldError

_MAX_CHARACTERS_PER_TOKEN = 32


@dataclass(frozen=True)
class Continuation:
    model: HostedResponder
    ids: list[int]
    sampling: Sampling

    @classmethod
    async def of(
        cls, model: Responder, prompt: str | list[int], overrides: Overrides
    ) -> "Continuation":
        """A prompt that does not fit is refused, since a score of a cut text would mislead."""
        if not isinstance(model, HostedResponder):
            raise FieldError({"model": "a blend or an endpoint answers only chat completions"})
        tokenizer, context = model.formatter.tokenizer, model.params.context_tokens
        if isinstance(prompt, str):
            text = tokenizer.clean(prompt[: _MAX_CHARACTERS_PER_TOKEN * context])
            is_whole = len(text) == len(prompt)
            ids = await asyncio.to_thread(tokenizer.encode, text, add_start=True)
        else:
            is_whole, ids = True, prompt
        if not (is_whole and 0 < len(ids) < context and min(ids) >= 0):
            raise FieldError({"prompt": f"must have 1 to {context - 1} tokens, and no id below 0"})
        params = {"max_output_tokens": model.params.max_output_tokens, **overrides.params}
        sampling = model.sampling(replace(overrides, params=params), len(ids))
        control = tokenizer.control_ids
        words = [word for word in overrides.stop_words if word not in control]
        stops = Stops(words, [control[word] for word in overrides.stop_words if word in control])
        return cls(model, ids, replace(sampling, stops=stops, n=overrides.n, logprobs=False))

    def counted(self, answer: Completion) -> Completion:
        most = self.sampling.params.max_output_tokens
        return replace(answer, prompt_tokens=len(self.ids), max_tokens=most)

    async def run(
        self, client: EngineClient, top: int | None, *, with_prompt: bool
    ) -> tuple[Completion, list[Json | None], Json | None]:
        """The replies, and with `top` the log-probabilities of each and of the prompt."""
        target = self.model.target
        if top is None:
            answer = await client.complete(target, self.ids, self.sampling)
            return self.counted(answer), [None] * len(answer.replies), None
        if target.dialect != "vllm" or "prompt_logprobs" in target.omit_fields:
            raise FieldError(
                {"logprobs": f"the engine {self.model.submission.request.engine} gives none"}
            )
        body = completion_body(target, self.ids, self.sampling) | {"logprobs": top}
        answer, said = await client.ask(
            target, "completions", body | ({"prompt_logprobs": top} if with_prompt else {})
        )
        answer, choices = self.counted(answer), said["choices"]
        of_prompt = self._of_prompt(choices[0]["prompt_logprobs"]) if with_prompt else None
        return answer, [choice["logprobs"] for choice in choices], of_prompt

    def _of_prompt(self, entries: list[Json | None]) -> Json:
        """From vLLM's form to OpenAI's. The first token has no log-probability."""
        spell = self.model.formatter.tokenizer.decode
        tops: list[dict[str, float] | None] = [None]
        for entry in entries[1:]:
            # The likeliest is last, so that it wins where two tokens are spelled alike.
            ranked = sorted((entry or {}).items(), key=lambda pair: pair[1]["logprob"])
            tops.append({spell([int(token)]): found["logprob"] for token, found in ranked})
        pairs = zip(entries, self.ids, strict=True)
        return {
            "tokens": [spell([token]) for token in self.ids],
            "token_logprobs": [
                entry[str(token)]["logprob"] if entry else None for entry, token in pairs
            ],
            "top_logprobs": tops,
        }
