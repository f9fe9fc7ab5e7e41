"""Have a hosted model go on from a text, with no formatter and no choice among replies."""

import asyncio
from dataclasses import dataclass, replace

from paddock.prompts.formatter import ContextLengthError, Stops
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
    was_cut: bool

    @classmethod
    async def of(
        cls,
        model: Responder,
        prompt: str | list[int],
        overrides: Overrides,
        last_tokens: int | None,
    ) -> "Continuation":
        """A prompt that does not fit is refused, unless only its `last_tokens` are asked for."""
        if not isinstance(model, HostedResponder):
            raise FieldError({"model": "a blend or an endpoint answers only chat completions"})
        tokenizer, context = model.formatter.tokenizer, model.params.context_tokens
        if len(prompt) > _MAX_CHARACTERS_PER_TOKEN * context and not last_tokens:
            raise ContextLengthError("prompt", context - 1)
        if isinstance(prompt, str):
            prompt = await asyncio.to_thread(
                tokenizer.encode, tokenizer.clean(prompt), add_start=True
            )
        if last_tokens == -1:
            last_tokens = model.params.max_input_tokens
        ids = prompt[-min(last_tokens, context - 1) :] if last_tokens else prompt
        if len(ids) >= context:
            raise ContextLengthError("prompt", context - 1)
        if not ids or min(ids) < 0:
            raise FieldError({"prompt": "must have a token, and no id below 0"})
        was_cut = len(ids) < len(prompt)
        params = {"max_output_tokens": model.params.max_output_tokens, **overrides.params}
        sampling = model.sampling(replace(overrides, params=params), len(ids))
        control = tokenizer.control_ids
        words = [word for word in overrides.stop_words if word not in control]
        stops = Stops(words, [control[word] for word in overrides.stop_words if word in control])
        return cls(
            model, ids, replace(sampling, stops=stops, n=overrides.n, logprobs=False), was_cut
        )

    def counted(self, answer: Completion) -> Completion:
        most = self.sampling.params.max_output_tokens
        return replace(answer, prompt_tokens=len(self.ids), max_tokens=most, was_cut=self.was_cut)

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
