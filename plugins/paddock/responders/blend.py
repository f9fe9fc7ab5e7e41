"""The responder of a blend, which answers through its members."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Callable, Iterator
from dataclasses import dataclass, replace

from paddock.errors import InputError, PaddockError, ReplyError
from paddock.ledger.state import Submission
from paddock.prompts.conversation import Conversation
from paddock.responders.clients.client import EngineClient
from paddock.responders.clients.protocol import Completion
from paddock.responders.responder import AS_SUBMITTED, Overrides, Responder
from paddock.responders.reward import RewardModel, best_first
from paddock.responders.shares import weighted_order
from paddock.submission.blend import Blend

Guard = Callable[[Responder], contextlib.AbstractAsyncContextManager[None]]
Pieces = AsyncGenerator[Completion, None]


class MembersDownError(ReplyError):
    pass


@dataclass(frozen=True)
class BlendResponder:
    submission: Submission
    blend: Blend
    members: dict[str, Responder]
    reward: RewardModel | None
    guard: Guard

    @property
    def answerers(self) -> list[Submission]:
        return [member.submission for member in self.members.values()]

    def _drawn(self, overrides: Overrides) -> Iterator[Responder]:
        order = weighted_order(self.blend.weights)
        return (self.members[name] for name in order if name != overrides.without)

    def _failure(self, errors: list[PaddockError]) -> PaddockError:
        if all(isinstance(error, InputError) for error in errors):
            return errors[0]
        lead = f"No member of {self.submission.id} answers."
        failure = MembersDownError("\n".join([lead, *(error.message for error in errors)]))
        summaries = (getattr(error, "summary", None) or error.message for error in errors)
        failure.summary = "\n".join([lead, *summaries])
        return failure

    async def answer(
        self, client: EngineClient, conversation: Conversation, overrides: Overrides = AS_SUBMITTED
    ) -> Completion:
        asked, errors = conversation.after(self.submission.request.system_prompt), []

        async def ask(member: Responder) -> Completion | None:
            try:
                async with self.guard(member):
                    answer = await member.answer(client, asked, overrides)
                return replace(answer, member=member.submission.id)
            except PaddockError as error:
                errors.append(error)
                return None

        if self.blend.strategy == "random":
            for member in self._drawn(overrides):
                if answer := await ask(member):
                    return answer
        elif answers := list(filter(None, await asyncio.gather(*map(ask, self._drawn(overrides))))):
            return await self._best(client, conversation, answers, overrides.n)
        raise self._failure(errors)

    async def _best(
        self, client: EngineClient, conversation: Conversation, answers: list[Completion], n: int
    ) -> Completion:
        authors = {id(reply): each for each in answers for reply in each.replies[:n]}
        offered = [reply for each in answers for reply in each.replies[:n]]
        try:
            ranked = await best_first(client, self.reward, conversation, offered)
        except PaddockError as error:
            raise ReplyError(f"{self.submission.id}: its reward model failed: {error}") from error
        winner = authors[id(ranked[0])]
        used = winner.tokens if winner.used_tokens is None else winner.used_tokens
        tokens = sum(each.tokens for each in answers)
        return replace(winner, replies=ranked, tokens=tokens, used_tokens=used)

    async def _whole(
        self, client: EngineClient, conversation: Conversation, overrides: Overrides
    ) -> Pieces:
        """No reply is known to be the best before all are whole."""
        yield Completion([])
        answer = await self.answer(client, conversation, overrides)
        yield replace(answer, replies=answer.replies[:1])

    async def _relay(self, overrides: Overrides, start: Callable[[Responder], Pieces]) -> Pieces:
        errors, has_spoken = [], False
        for member in self._drawn(overrides):
            try:
                async with self.guard(member), contextlib.aclosing(start(member)) as pieces:
                    async for piece in pieces:
                        has_spoken |= bool(piece.replies)
                        yield piece
                return
            except PaddockError as error:
                if has_spoken:
                    raise
                errors.append(error)
        raise self._failure(errors)

    def stream(
        self, client: EngineClient, conversation: Conversation, overrides: Overrides = AS_SUBMITTED
    ) -> Pieces:
        if self.blend.strategy == "best":
            return self._whole(client, conversation, overrides)
        asked = conversation.after(self.submission.request.system_prompt)
        return self._relay(overrides, lambda member: member.stream(client, asked, overrides))

    def sample(
        self, client: EngineClient, conversation: Conversation, overrides: Overrides = AS_SUBMITTED
    ) -> Pieces:
        if self.blend.strategy == "best":
            return self._whole(client, conversation, overrides)
        return self._relay(overrides, lambda member: member.sample(client, conversation, overrides))

    async def score(self, client: EngineClient, text: str) -> None:
        """Each member has a score of its own."""
