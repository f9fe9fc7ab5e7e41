"""Get candidates' replies with few loads, and within the selection's GPUs."""

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import Callable

from paddock.errors import PermanentError, summary_of
from paddock.evaluation.runner import Session
from paddock.ledger.entries import ServiceEntry
from paddock.ledger.selections import Selection
from paddock.ledger.services import fits_its_selection
from paddock.ledger.sets import Span
from paddock.ledger.state import LIVE, Submission

POLL_SECONDS = 0.5


class _TimeIsUpError(Exception):
    pass


class Stays:
    """A stay is the time for which a candidate is awake to answer."""

    def __init__(
        self, session: Session, selection: Selection, greedy: bool, tick: Callable[[], object]
    ) -> None:
        """`tick` is called all along, and may raise."""
        self._session, self._selection, self._greedy, self._tick = session, selection, greedy, tick
        self._ledger = session.installation.ledger
        self._waking, self._users = asyncio.Lock(), Counter[str | None]()

    async def _pause(self) -> None:
        self._tick()
        await asyncio.sleep(POLL_SECONDS)

    async def _deployed(self, submission_id: str) -> Submission:
        while (model := self._ledger.submissions.get(submission_id)).status == "pending":
            await self._pause()
        if model.status != "deployed":
            cause = summary_of(model.error["message"]) if model.error else f"It is {model.status}."
            raise PermanentError(cause)
        return model

    def _service(self, model: Submission) -> ServiceEntry | None:
        return model.service and self._ledger.services.current(model.service)

    def _fits(self, service: ServiceEntry) -> bool:
        with self._ledger.database.read() as connection:
            return fits_its_selection(
                connection, self._selection.selection_id, service.replica_gpus
            )

    async def _wake(self, model: Submission) -> None:
        while (service := self._service(model)) and service.phase == "asleep":
            async with self._waking:
                if self._fits(service):
                    await self._session.responders.router.wake(service.name, model.id)
                    return
            await self._pause()

    async def _rest(self, model: Submission) -> None:
        """Put its service to sleep, unless the selection has no other, or someone else uses it."""
        racing = self._ledger.submissions.named([e.submission_id for e in self._selection.ranking])
        others = {each.service_reference for each in racing if each.status in LIVE}
        while (service := self._service(model)) and service.held_replicas and len(others) > 1:
            holders = self._ledger.submissions.named(service.holders)
            if self._users[service.name] or not all(each.selection_id for each in holders):
                return
            # One that is pending will have a stay of its own, unless it fails.
            if not any(each.status == "pending" for each in holders):
                self._ledger.replicas.ask_to_sleep(service.name)
            await self._pause()

    async def answer(self, submission_id: str, span: Span, later: Span = (0, 0)) -> None:
        """Have its replies to these rows stored.

        If that took a stay, it goes on with the `later` rows for as long as a load of it takes.
        """
        model, set_id = await self._deployed(submission_id), self._selection.set_id
        asker, sets = self._session.asker(submission_id, self._greedy), self._ledger.sets
        self._users[model.service_reference] += 1
        try:
            if not asker.has_answered(sets.walk(set_id, span)):
                await self._wake(model)
                await asker.generate(sets.walk(set_id, span), lambda _: self._tick())
                deadline = time.monotonic() + ((model.service and model.service.wake_seconds) or 0)

                def tick(_: int) -> None:
                    self._tick()
                    if time.monotonic() > deadline:
                        raise _TimeIsUpError

                with contextlib.suppress(_TimeIsUpError):
                    await asker.generate(sets.walk(set_id, later), tick)
        finally:
            self._users[model.service_reference] -= 1
        if self._selection.request["max_gpus"] or asker.has_answered(sets.walk(set_id, later)):
            await self._rest(model)
