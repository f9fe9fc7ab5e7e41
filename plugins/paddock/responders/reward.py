"""Reward models: sequence classifiers that score a reply in its conversation."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any

from paddock.errors import PermanentError
from paddock.prompts.chat import Chat
from paddock.prompts.conversation import Conversation, Message
from paddock.responders.classifier import Classifier
from paddock.responders.clients.protocol import Reply
from paddock.settings import Settings

LOGPROB = "logprob"
# The most of a conversation that is read. The classifier's own limit cuts it further.
_CONTEXT_MESSAGES, _CONTEXT_CHARACTERS = 20, 8000
Pair = tuple[Conversation, str]


def reward_model_name(requested: str, settings: Settings) -> str:
    if requested != "default":
        return requested
    return settings.reward_models[0] if settings.reward_models else LOGPROB


async def best_first(
    reward: "RewardModel | None", conversation: Conversation, replies: list[Reply]
) -> list[Reply]:
    """Without a reward model, the likeliest is first."""
    # Stopping at once is often the likeliest continuation, and never the best reply.
    said = [reply for reply in replies if reply.text.strip() or reply.tool_calls]
    if reward and len(said) > 1:
        scores = await reward.score(conversation, [reply.text for reply in said])
    else:
        scores = [-1e9 if reply.mean_logprob is None else reply.mean_logprob for reply in said]
    order = sorted(range(len(said)), key=lambda index: -scores[index])
    return [said[index] for index in order] + [each for each in replies if each not in said]


class RewardModel:
    """Scores on a thread of its own. What arrives during one batch makes up the next."""

    def __init__(self, name: str, settings: Settings) -> None:
        self._name, self._settings = name, settings
        self._thread = ThreadPoolExecutor(1, "reward")
        self._waiting: list[tuple[list[Pair], asyncio.Future[list[float]]]] = []
        self._worker: asyncio.Task[None] | None = None

    async def score(self, conversation: Conversation, replies: list[str]) -> list[float]:
        future: asyncio.Future[list[float]] = asyncio.get_running_loop().create_future()
        self._waiting.append(([(conversation, reply) for reply in replies], future))
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        return await future

    async def _work(self) -> None:
        loop = asyncio.get_running_loop()
        while batch := [(pairs, future) for pairs, future in self._waiting if not future.done()]:
            self._waiting = []
            everything = [pair for pairs, _ in batch for pair in pairs]
            try:
                scores = await loop.run_in_executor(self._thread, self._score, everything)
            except Exception as error:
                for _, future in batch:
                    if not future.done():
                        future.set_exception(error)
                continue
            for pairs, future in batch:
                if not future.done():
                    future.set_result(scores[: len(pairs)])
                scores = scores[len(pairs) :]

    @cached_property
    def _classifier(self) -> Classifier:
        classifier = Classifier(self._name, self._settings)
        if len(classifier.labels) > 2:
            raise PermanentError(
                f"{self._name} has {len(classifier.labels)} labels, and is no reward model.",
                "Use a classifier with one output, or with two of which the second is better.",
            )
        return classifier

    def _score(self, pairs: list[Pair]) -> list[float]:
        logits = self._classifier.logits([self._encode(*pair) for pair in pairs])
        return [row[-1] - row[0] if len(row) == 2 else row[0] for row in logits]

    def _encode(self, conversation: Conversation, reply: str) -> dict[str, Any]:
        classifier = self._classifier
        conversation = conversation.plain() if isinstance(conversation, Chat) else conversation
        history = conversation.chat_history[-_CONTEXT_MESSAGES:]
        if classifier.tokenizer.chat_template:
            history = [*history, Message(sender="bot", message=reply)]
            exchange = conversation.model_copy(update={"chat_history": history})
            return {"input_ids": classifier.chat_ids(exchange)}
        context = "\n".join(message.message for message in history) or conversation.prompt
        return dict(
            classifier.tokenizer(
                context[-_CONTEXT_CHARACTERS:],
                reply or " ",
                truncation=True,
                max_length=classifier.max_length,
                split_special_tokens=True,
            )
        )
