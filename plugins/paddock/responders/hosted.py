"""The responder of a model that Paddock serves: its formatter, its sampling and its reward."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

from paddock.errors import InputError, PaddockError, ReplyError
from paddock.ledger.state import Submission
from paddock.platforms.service import Service
from paddock.prompts.chat import Chat
from paddock.prompts.conversation import Conversation
from paddock.prompts.formatter import Formatter, Prompt, Stops
from paddock.prompts.thinking import ThinkingMarks
from paddock.responders.answers import AnswerReader
from paddock.responders.clients.client import EngineClient
from paddock.responders.clients.protocol import Completion, Json, Reply, Sampling, Target
from paddock.responders.responder import AS_SUBMITTED, Overrides, TextScore
from paddock.responders.reward import RewardModel, best_first
from paddock.responders.router import Router
from paddock.responders.tool_calls import CALL_MARKS, CallHolder, call_schema, with_calls
from paddock.submission.request import GenerationParams
from paddock.submission.schema import FieldError

T = TypeVar("T")
# The engines that can hold a reply to a JSON schema.
_CONSTRAINING = ("vllm", "llamacpp", "transformers")


@dataclass(frozen=True)
class _Asking:
    prompt: Prompt
    sampling: Sampling
    # Those that the model has been told of.
    tools: list[Json]
    marks: ThinkingMarks

    @property
    def outline(self) -> Completion:
        """All that is known before the engine is asked."""
        prompt = self.prompt
        return Completion(
            [],
            prompt=prompt.text,
            prompt_tokens=len(prompt.ids),
            was_cut=prompt.was_cut,
            ignored=prompt.ignored,
            max_tokens=self.sampling.params.max_output_tokens,
        )


@dataclass(frozen=True)
class HostedResponder:
    submission: Submission
    target: Target
    formatter: Formatter
    reward: RewardModel | None
    router: Router

    @property
    def params(self) -> GenerationParams:
        return self.submission.request.generation_params

    @property
    def answerers(self) -> list[Submission]:
        return [self.submission]

    async def _call(self, ask: Callable[[Target], Awaitable[T]]) -> T:
        return await self.router.call(
            *self._service, lambda url: ask(replace(self.target, url=url))
        )

    def _pieces(
        self, client: EngineClient, prompt: Prompt, sampling: Sampling
    ) -> contextlib.aclosing[AsyncGenerator[Completion, None]]:
        def start(url: str) -> AsyncGenerator[Completion, None]:
            return client.stream(replace(self.target, url=url), prompt.ids, sampling)

        return contextlib.aclosing(self.router.stream(*self._service, start))

    @property
    def _service(self) -> tuple[str, str]:
        return str(self.submission.service_reference), self.submission.id

    def sampling(
        self, overrides: Overrides = AS_SUBMITTED, prompt_tokens: int = 0, *, is_data: bool = False
    ) -> Sampling:
        """With `is_data` the reply is JSON, which the submission's stop words must not cut."""
        params = self.params
        if changes := dict(overrides.params):
            if wanted := changes.get("max_output_tokens"):
                changes["max_output_tokens"] = min(wanted, params.context_tokens - prompt_tokens)
            params = params.model_copy(update=changes)
        count = max(params.best_of, overrides.n)
        stops = self.formatter.stops(
            overrides.stop_words, own_words=not is_data, at_turn_end=not overrides.ignore_eos
        )
        if "stop_token_ids" in self.target.omit_fields:
            spelled = [self.formatter.tokenizer.decode([token]) for token in stops.token_ids]
            stops = Stops([*stops.words, *spelled], [], (*stops.shown_tokens, *spelled))
        by_logprob = count > 1 and self.reward is None
        return Sampling(params, stops, count, by_logprob, overrides.seed, overrides.ignore_eos)

    async def format(self, conversation: Conversation) -> Prompt:
        """On a thread, since a repo's template may run for a second."""
        with self._failing_as("its formatter", but=InputError):
            return await asyncio.to_thread(self.formatter.format, conversation)

    async def _plan(self, conversation: Conversation, overrides: Overrides) -> _Asking:
        tools, schema, demand = [], overrides.schema, "response_format"
        if isinstance(conversation, Chat):
            tools = conversation.tools
            if conversation.must_call:
                schema, demand = call_schema(tools), "tool_choice"
        if schema is not None and (engine := self.submission.request.engine) not in _CONSTRAINING:
            reason = f"{self.submission.id} runs on {engine}, which cannot hold a reply to a schema"
            raise FieldError({demand: reason}, f"These engines can: {', '.join(_CONSTRAINING)}.")
        prompt = await self.format(conversation)
        is_data = bool(tools) or schema is not None
        if is_data and "max_output_tokens" not in overrides.params:
            # Half a JSON document is of no use.
            room = {"max_output_tokens": self.params.context_tokens}
            overrides = replace(overrides, params={**overrides.params, **room})
        sampling = self.sampling(overrides, len(prompt.ids), is_data=is_data)
        sampling = replace(sampling, schema=schema, top_logprobs=overrides.top_logprobs)
        marks, special = self.formatter.thinking, self.formatter.tokenizer.special_tokens
        if tools and (shown := [token for token in CALL_MARKS if token in special]):
            stops = replace(sampling.stops, shown_tokens=(*sampling.stops.shown_tokens, *shown))
            sampling = replace(sampling, stops=stops)
            marks = replace(marks, dropped_tokens=tuple(t for t in special if t not in shown))
        # A schema leaves no room to think.
        prompt = prompt if schema is None else replace(prompt, awaited_marks=())
        return _Asking(prompt, sampling, tools, marks)

    @contextlib.contextmanager
    def _failing_as(self, part: str, but: type[Exception] = ReplyError) -> Iterator[None]:
        try:
            yield
        except but:
            raise
        except PaddockError as error:
            message = f"{self.submission.id}: {part} failed: {error.message}"
            raise ReplyError(message, error.hint) from None
        except (RuntimeError, MemoryError) as error:
            raise ReplyError(f"{self.submission.id}: {part} failed: {error!r}") from error

    async def answer(
        self, client: EngineClient, conversation: Conversation, overrides: Overrides = AS_SUBMITTED
    ) -> Completion:
        asking = await self._plan(conversation, overrides)
        prompt = asking.prompt
        for sent, stop_words in _attempts(prompt, asking.sampling):
            completion = await self._call(
                partial(client.complete, prompt=prompt.ids, sampling=sent)
            )
            readers = [
                AnswerReader(asking.marks, prompt.awaited_marks, stop_words)
                for _ in completion.replies
            ]
            replies = [
                reader.read(reply, is_last=True)
                for reader, reply in zip(readers, completion.replies, strict=True)
            ]
            if not any(reader.ended_before_answering for reader in readers):
                break
        with self._failing_as("its reward model"):
            ranked = await best_first(client, self.reward, conversation, replies)
        used = sum(map(self._count, ranked[: overrides.n])) if len(ranked) > overrides.n else None
        return replace(
            asking.outline,
            replies=[with_calls(reply, asking.tools) for reply in ranked],
            tokens=completion.tokens,
            resets=completion.resets,
            used_tokens=used,
        )

    def _count(self, reply: Reply) -> int:
        """Engines count only all replies together."""
        tokenizer = self.formatter.tokenizer
        return len(tokenizer.encode(tokenizer.clean(reply.text))) + (reply.finish_reason == "stop")

    async def stream(
        self, client: EngineClient, conversation: Conversation, overrides: Overrides = AS_SUBMITTED
    ) -> AsyncGenerator[Completion, None]:
        asking = await self._plan(conversation, overrides)
        prompt, holder = asking.prompt, CallHolder(asking.tools)
        # Before the first piece, so that a wake that fails can still be a 503.
        await self.router.wake(*self._service)
        yield asking.outline
        if asking.sampling.replies > 1 or overrides.top_logprobs is not None:
            # No reply is known to be the best before all are whole.
            answer = await self.answer(client, conversation, overrides)
            yield replace(answer, replies=answer.replies[:1])
            return
        for sent, stop_words in _attempts(prompt, replace(asking.sampling, n=1, logprobs=False)):
            reader, tokens, reason = (
                AnswerReader(asking.marks, prompt.awaited_marks, stop_words),
                0,
                None,
            )
            async with self._pieces(client, prompt, sent) as pieces:
                async for piece in pieces:
                    tokens = piece.tokens or tokens
                    for reply in piece.replies:
                        reason = reply.finish_reason or reason
                        if text := holder.passed(reader.read(Reply(reply.text)).text):
                            yield Completion([Reply(text)])
            rest = reader.read(Reply("", reason), is_last=True)
            if not reader.ended_before_answering:
                break
        yield Completion([holder.rest(rest)], tokens, prompt_tokens=len(prompt.ids))

    async def sample(
        self, client: EngineClient, conversation: Conversation, overrides: Overrides = AS_SUBMITTED
    ) -> AsyncGenerator[Completion, None]:
        prompt = await self.format(conversation)
        yield Completion([], prompt_tokens=len(prompt.ids))
        async with self._pieces(
            client, prompt, self.sampling(overrides, len(prompt.ids))
        ) as pieces:
            async for piece in pieces:
                yield piece

    async def score(self, client: EngineClient, text: str) -> TextScore | None:
        tokenizer = self.formatter.tokenizer
        ids = tokenizer.encode(tokenizer.clean(text), add_start=True)
        starts = tokenizer.token_starts(text)
        # Only some models have a start token, so the text's own first token never counts.
        unscored = len(ids) - len(tokenizer.encode(tokenizer.clean(text)))
        # The engine wants room for one more.
        ids = ids[: self.params.context_tokens - 1]
        if (count := min(len(ids) - unscored, len(starts))) < 2:
            return None
        if (logprobs := await self._call(partial(client.score, ids=ids))) is None:
            return None
        end = starts[count] if count < len(starts) else len(text)
        return TextScore(logprobs[unscored:], len(text[starts[1] : end].encode()))


def _attempts(prompt: Prompt, sampling: Sampling) -> list[tuple[Sampling, list[str]]]:
    """What to send, and the stop words to look for here, in the order to try them.

    An engine that has the stop words saves work, but it applies them to thinking too.
    """
    words = sampling.stops.words
    if not words:
        return [(sampling, [])]
    unstopped = replace(sampling, stops=replace(sampling.stops, words=[])), words
    return [unstopped] if prompt.awaited_marks else [(sampling, []), unstopped]


def target_of(submission: Submission) -> Target:
    """A service answers under the id of the submission that started it, or an adapter's name."""
    assert submission.service is not None
    service = Service.model_validate(submission.service.definition)
    model = submission.adapter_name or service.submission_id
    return Target.serving(submission.endpoint or "", model, service.spec, submission.id)
