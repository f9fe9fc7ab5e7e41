"""The responder of a model that Paddock serves: its formatter, its sampling and its reward."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

from paddock.errors import InputError, PaddockError, ReplyError
from paddock.ledger import Ledger
from paddock.ledger.state import Submission
from paddock.platforms.service import Service
from paddock.prompts.conversation import Conversation
from paddock.prompts.formatter import Formatter, Prompt
from paddock.prompts.tokenizer import ChatTokenizer, TokenizerDefinition
from paddock.responders.answers import AnswerReader
from paddock.responders.clients.client import EngineClient
from paddock.responders.clients.protocol import Completion, Reply, Sampling, Target
from paddock.responders.responder import AS_SUBMITTED, Overrides, TextScore
from paddock.responders.reward import LOGPROB, RewardModel, reward_model_name
from paddock.settings import Settings
from paddock.submission.request import GenerationParams

# Up to here, formatting takes less time than handing it to a thread would.
_INLINE_CHARACTERS = 4000


@dataclass(frozen=True)
class HostedResponder:
    submission: Submission
    target: Target
    formatter: Formatter
    reward: RewardModel | None

    @property
    def params(self) -> GenerationParams:
        return self.submission.request.generation_params

    def sampling(self, overrides: Overrides = AS_SUBMITTED, prompt_tokens: int = 0) -> Sampling:
        params = self.params
        if changes := dict(overrides.params):
            if wanted := changes.get("max_output_tokens"):
                changes["max_output_tokens"] = min(wanted, params.context_tokens - prompt_tokens)
            params = params.model_copy(update=changes)
        by_logprob = params.best_of > 1 and self.reward is None
        stops = self.formatter.stops(list(overrides.stop_words))
        return Sampling(params, stops, params.best_of, by_logprob, overrides.seed)

    async def format(self, conversation: Conversation) -> Prompt:
        size = len(conversation.memory) + len(conversation.prompt)
        size += sum(len(message.message) + 20 for message in conversation.chat_history)
        with self._failing_as("its formatter", but=InputError):
            if size <= _INLINE_CHARACTERS:
                return self.formatter.format(conversation)
            return await asyncio.to_thread(self.formatter.format, conversation)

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
        prompt = await self.format(conversation)
        sampling = self.sampling(overrides, len(prompt.ids))
        for sent, stop_words in _attempts(prompt, sampling):
            completion = await client.complete(self.target, prompt.ids, sent)
            readers = [self._reader(prompt, stop_words) for _ in completion.replies]
            replies = [
                reader.read(reply, is_last=True)
                for reader, reply in zip(readers, completion.replies, strict=True)
            ]
            if not any(reader.ended_before_answering for reader in readers):
                break
        ranked = await self._rank(conversation, replies)
        return replace(
            completion, replies=ranked, prompt=prompt.text, prompt_tokens=len(prompt.ids)
        )

    async def stream(
        self, client: EngineClient, conversation: Conversation, overrides: Overrides = AS_SUBMITTED
    ) -> AsyncGenerator[Completion, None]:
        prompt = await self.format(conversation)
        sampling = replace(self.sampling(overrides, len(prompt.ids)), n=1, logprobs=False)
        for sent, stop_words in _attempts(prompt, sampling):
            reader, tokens, reason = self._reader(prompt, stop_words), 0, None
            async with contextlib.aclosing(client.stream(self.target, prompt.ids, sent)) as pieces:
                async for piece in pieces:
                    tokens = piece.tokens or tokens
                    for reply in piece.replies:
                        reason = reply.finish_reason or reason
                        if text := reader.read(Reply(reply.text)).text:
                            yield Completion([Reply(text)])
            rest = reader.read(Reply("", reason), is_last=True)
            if not reader.ended_before_answering:
                break
        yield Completion([rest], tokens, prompt_tokens=len(prompt.ids))

    async def sample(
        self, client: EngineClient, conversation: Conversation
    ) -> AsyncGenerator[Completion, None]:
        prompt = await self.format(conversation)
        yield Completion([], prompt_tokens=len(prompt.ids))
        pieces = client.stream(self.target, prompt.ids, self.sampling())
        async with contextlib.aclosing(pieces):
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
        if (logprobs := await client.score(self.target, ids)) is None:
            return None
        end = starts[count] if count < len(starts) else len(text)
        return TextScore(logprobs[unscored:], len(text[starts[1] : end].encode()))

    def _reader(self, prompt: Prompt, stop_words: list[str]) -> AnswerReader:
        return AnswerReader(self.formatter.thinking, prompt.awaited_marks, stop_words)

    async def _rank(self, conversation: Conversation, replies: list[Reply]) -> list[Reply]:
        # Stopping at once is often the likeliest continuation, and never the best reply.
        said = [reply for reply in replies if reply.text.strip()]
        if self.reward and len(said) > 1:
            with self._failing_as("its reward model"):
                scores = await self.reward.score(conversation, [reply.text for reply in said])
        else:
            scores = [-1e9 if reply.mean_logprob is None else reply.mean_logprob for reply in said]
        order = sorted(range(len(said)), key=lambda index: -scores[index])
        return [said[index] for index in order] + [r for r in replies if not r.text.strip()]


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


class Responders:
    """Makes the responder of a submission. Tokenizers and reward models are loaded once."""

    def __init__(self, ledger: Ledger, settings: Settings) -> None:
        self._ledger, self._settings = ledger, settings
        self._tokenizer = lru_cache(maxsize=32)(self._load_tokenizer)
        self._rewards: dict[str, RewardModel] = {}

    def _load_tokenizer(self, digest: str) -> ChatTokenizer:
        return ChatTokenizer(TokenizerDefinition.unpack(self._ledger.tokenizers.get(digest)))

    def reward(self, name: str) -> RewardModel:
        return self._rewards.setdefault(name, RewardModel(name, self._settings))

    def open(self, submission: Submission) -> HostedResponder:
        assert submission.tokenizer is not None
        reward = reward_model_name(submission.request.reward_model, self._settings)
        return HostedResponder(
            submission,
            target_of(submission),
            Formatter(submission.request, self._tokenizer(submission.tokenizer)),
            None if reward == LOGPROB else self.reward(reward),
        )
