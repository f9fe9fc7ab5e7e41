"""A running model as its submission describes it: its formatter, its sampling, its reward."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator
from dataclasses import dataclass, replace
from functools import lru_cache

from paddock.ledger import Ledger
from paddock.ledger.state import Submission
from paddock.platforms.service import Service
from paddock.prompts.conversation import Conversation
from paddock.prompts.formatter import Formatter, Prompt
from paddock.prompts.tokenizer import ChatTokenizer, TokenizerDefinition
from paddock.responders.answers import AnswerReader
from paddock.responders.clients.client import EngineClient
from paddock.responders.clients.protocol import Completion, Reply, Sampling, Target
from paddock.responders.reward import LOGPROB, RewardModel, reward_model_name
from paddock.settings import Settings
from paddock.submission.request import GenerationParams

# Up to here, formatting takes less time than handing it to a thread would.
_INLINE_CHARACTERS = 4000


@dataclass(frozen=True)
class Prediction:
    prompt: Prompt
    reply: Reply
    completion: Completion


@dataclass(frozen=True)
class Model:
    submission: Submission
    target: Target
    formatter: Formatter
    reward: RewardModel | None

    @property
    def params(self) -> GenerationParams:
        return self.submission.request.generation_params

    def sampling(self, params: GenerationParams | None = None) -> Sampling:
        params = params or self.params
        by_logprob = params.best_of > 1 and self.reward is None
        return Sampling(params, self.formatter.stops(), n=params.best_of, logprobs=by_logprob)

    async def format(self, conversation: Conversation) -> Prompt:
        size = len(conversation.memory) + len(conversation.prompt)
        size += sum(len(message.message) + 20 for message in conversation.chat_history)
        if size <= _INLINE_CHARACTERS:
            return self.formatter.format(conversation)
        return await asyncio.to_thread(self.formatter.format, conversation)

    async def predict(self, client: EngineClient, conversation: Conversation) -> Prediction:
        prompt = await self.format(conversation)
        completion = await self.complete(client, prompt, self.sampling())
        best, *_ = await self.rank(conversation, completion.replies)
        return Prediction(prompt, best, completion)

    async def complete(
        self, client: EngineClient, prompt: Prompt, sampling: Sampling
    ) -> Completion:
        """The replies, without any thinking."""
        for sent, stop_words in _attempts(prompt, sampling):
            completion = await client.complete(self.target, prompt.ids, sent)
            readers = [self._reader(prompt, stop_words) for _ in completion.replies]
            replies = [
                reader.read(reply, is_last=True)
                for reader, reply in zip(readers, completion.replies, strict=True)
            ]
            if not any(reader.ended_before_answering for reader in readers):
                break
        return replace(completion, replies=replies)

    async def stream(
        self, client: EngineClient, prompt: Prompt, sampling: Sampling
    ) -> AsyncGenerator[Completion, None]:
        """One reply in pieces, without any thinking. The last has the finish reason and count."""
        for sent, stop_words in _attempts(prompt, replace(sampling, n=1)):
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
        yield Completion([rest], tokens)

    def _reader(self, prompt: Prompt, stop_words: list[str]) -> AnswerReader:
        return AnswerReader(self.formatter.thinking, prompt.awaited_marks, stop_words)

    async def rank(self, conversation: Conversation, replies: list[Reply]) -> list[Reply]:
        """The best first."""
        # Stopping at once is often the likeliest continuation, and never the best reply.
        said = [reply for reply in replies if reply.text.strip()]
        if self.reward and len(said) > 1:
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


class Models:
    """Makes a `Model` of a submission. Tokenizers and reward models are loaded once."""

    def __init__(self, ledger: Ledger, settings: Settings) -> None:
        self._ledger, self._settings = ledger, settings
        self._tokenizer = lru_cache(maxsize=32)(self._load_tokenizer)
        self._rewards: dict[str, RewardModel] = {}

    def _load_tokenizer(self, digest: str) -> ChatTokenizer:
        return ChatTokenizer(TokenizerDefinition.unpack(self._ledger.tokenizers.get(digest)))

    def reward(self, name: str) -> RewardModel:
        return self._rewards.setdefault(name, RewardModel(name, self._settings))

    def open(self, submission: Submission) -> Model:
        assert submission.tokenizer is not None
        assert submission.endpoint is not None
        spec = Service.model_validate(submission.service).spec
        reward = reward_model_name(submission.request.reward_model, self._settings)
        return Model(
            submission,
            Target.serving(submission.endpoint, submission.id, spec),
            Formatter(submission.request, self._tokenizer(submission.tokenizer)),
            None if reward == LOGPROB else self.reward(reward),
        )
