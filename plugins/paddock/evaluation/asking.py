"""Get a model's replies to rows: from the ledger if it has them, and else from the model."""

import asyncio
import time
from collections.abc import Callable, Iterable, Sequence

from tenacity import AsyncRetrying, retry_if_exception, stop_after_attempt, wait_exponential

from paddock.errors import InputError, PermanentError, ReplyError
from paddock.evaluation.starting import expiry
from paddock.evaluation.statistics import is_mostly
from paddock.installation import Installation
from paddock.ledger.replies import KeptReply, Replies
from paddock.ledger.sets import SetRow
from paddock.prompts.evaluation_set import Example
from paddock.redaction import redact
from paddock.responders.clients.client import EngineClient
from paddock.responders.responder import Overrides, Responder
from paddock.responders.router import AsleepError, ServiceDownError

RETRY_SECONDS = 1.0
# Sequences at once, for an engine that does not say, and for one on this machine's own cores.
_ASSUMED_SEQUENCES, _LOCAL_SEQUENCES = 8, 32
_SAVE_SECONDS = 1.0


class ModelFailsError(PermanentError):
    """It gives an error in place of most replies."""


def is_outage(error: BaseException) -> bool:
    """Whether it says nothing about the row that was asked."""
    is_down = isinstance(error, ServiceDownError | AsleepError)
    return is_down or (
        isinstance(error, ReplyError) and bool(error.is_unreachable or error.retry_after)
    )


def retrying() -> AsyncRetrying:
    return AsyncRetrying(
        retry=retry_if_exception(lambda e: isinstance(e, ReplyError) and not e.is_refusal),
        stop=stop_after_attempt(3),
        wait=wait_exponential(RETRY_SECONDS),
        reraise=True,
    )


class Asker:
    def __init__(
        self, installation: Installation, client: EngineClient, model: Responder, greedy: bool
    ) -> None:
        self.model, self._client, self._settings = model, client, installation.settings
        self._kept = Replies(installation.ledger.database, model.submission.id, greedy)
        self._overrides = Overrides({"temperature": 0} if greedy else {})
        # Why it gave no reply, by question. They are not stored, so a later try asks again.
        self.failures: dict[str, str] = {}
        self._asked = 0

    def _width(self) -> int:
        """As many requests as its engine runs at once, or half of that where users share it."""
        submission, is_local = self.model.submission, self._settings.platform == "local"
        if (service := submission.service) is None:
            return _ASSUMED_SEQUENCES
        spec = service.definition["spec"]
        sequences: int = spec.get("max_sequences") or _ASSUMED_SEQUENCES
        if is_local and not spec.get("fills_its_gpus"):
            sequences = min(sequences, _LOCAL_SEQUENCES)
        sharers = max(len(service.holders), 1 + bool(submission.aliases))
        each = 1 if self._overrides.params else submission.request.generation_params.best_of
        return max(sequences * max(service.replicas, 1) // min(sharers, 2) // each, 1)

    async def _converse(self, example: Example) -> KeptReply:
        texts: list[str] = []
        while True:
            ask = self.model.answer, self._client, example.conversation, self._overrides
            reply = (await retrying()(*ask)).replies[0]  # type: ignore[var-annotated]
            texts.append(reply.text.strip().replace("\0", "\ufffd"))
            if not example.later_turns:
                return KeptReply(texts, reply.finish_reason == "length")
            example = example.after_reply(texts[-1])

    async def _ask(self, row: SetRow, new: dict[str, KeptReply]) -> None:
        try:
            new[row.question] = await self._converse(row.example)
        except (ReplyError, InputError) as error:
            if is_outage(error):
                raise
            self.failures[row.question] = redact(error.message)[:600]
        self._asked += 1
        if is_mostly(len(self.failures), self._asked):
            count = f"{len(self.failures)} of {self._asked} rows"
            cause = next(reversed(self.failures.values()))
            raise ModelFailsError(f"{self.model.submission.id} gave no reply to {count}: {cause}")

    async def generate(
        self, pages: Iterable[Sequence[SetRow]], tick: Callable[[int], object] = lambda _: None
    ) -> None:
        """Have a reply to each row stored. `tick` hears of rows that are done, and may raise."""
        running: set[asyncio.Task[None]] = set()
        new: dict[str, KeptReply] = {}
        width, expires_at, saved_at = self._width(), expiry(self._settings), time.monotonic()

        async def wait_until(most: int) -> None:
            nonlocal running, saved_at
            while len(running) > most:
                done, running = await asyncio.wait(
                    running, timeout=1, return_when="FIRST_COMPLETED"
                )
                await asyncio.gather(*done)
                tick(len(done))
                if new and time.monotonic() - saved_at > _SAVE_SECONDS:
                    self._kept.add(new, expires_at)
                    new.clear()
                    saved_at = time.monotonic()

        try:
            for page in pages:
                rows = {row.question: row for row in page}
                known = self._kept.renew(rows, expires_at) | self.failures.keys() | new.keys()
                missing = [row for question, row in rows.items() if question not in known]
                tick(len(page) - len(missing))
                for row in missing:
                    await wait_until(width - 1)
                    running.add(asyncio.create_task(self._ask(row, new)))
            await wait_until(0)
        finally:
            for task in running:
                task.cancel()
            await asyncio.gather(*running, return_exceptions=True)
            if new:
                self._kept.add(new, expires_at)

    def has_answered(self, pages: Iterable[Sequence[SetRow]]) -> bool:
        asked = ({row.question for row in page} - self.failures.keys() for page in pages)
        return all(each == self._kept.get(each).keys() for each in asked)

    async def replies(
        self, rows: Sequence[SetRow], tick: Callable[[int], object]
    ) -> dict[str, KeptReply]:
        """By question. One that it failed to answer is in `failures` instead."""
        await self.generate([rows], tick)
        return self._kept.get({row.question for row in rows})
