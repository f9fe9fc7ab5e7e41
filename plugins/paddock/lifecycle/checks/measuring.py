"""What a safety run and a profile share: their turn on a deployed model, and how they end."""

import asyncio
import contextlib
import logging
import time
import uuid
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from paddock.errors import PaddockError
from paddock.ledger import Ledger
from paddock.ledger.demand import DEMAND_SECONDS, Kind
from paddock.ledger.leases import renewing
from paddock.ledger.reports import CheckRun
from paddock.ledger.state import Json, Submission, changing
from paddock.lifecycle.stages import describe, logging_to
from paddock.lifecycle.turns import taking_turn

logger = logging.getLogger(__name__)

POLL_SECONDS = 0.2
T = TypeVar("T")


class _ModelGoneError(Exception):
    pass


@dataclass(frozen=True)
class Measurement:
    """A check of one deployment. Its methods end the check once that deployment is over."""

    ledger: Ledger
    run: CheckRun
    attempt: int

    def _current(self, submission: Submission) -> Submission:
        if submission.attempt != self.attempt:
            raise _ModelGoneError("has been redeployed")
        if submission.status != "deployed":
            raise _ModelGoneError(f"is {submission.status}")
        return submission

    def submission(self) -> Submission:
        return self._current(self.ledger.submissions.get(self.run.submission_id))

    def rivals(self) -> set[str]:
        """The names of the other checks on its service. Call this while the lease is held."""
        self.submission()
        running = self.ledger.reports.running_beside(self.run.submission_id)
        if self.run not in running:
            raise PaddockError(f"The {self.run.name} check lost its lease, and was stopped.")
        return {each.name for each in running if each != self.run}

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        """Wait until no other check is in the way and the model is awake, and keep it so."""
        ledger, request = self.ledger, self.submission().request
        ids = list(request.blend.weights) if request.blend else [self.run.submission_id]
        names = {each.service.name for each in ledger.submissions.named(ids) if each.service}
        wanted: dict[tuple[str, Kind], int] = {(name, "check"): 1 for name in names}
        hold = partial(ledger.demand.report, uuid.uuid4().hex, activity={})
        with taking_turn(ledger.reports, self.run, self.submission):
            hold(wanted)
            with renewing(partial(hold, wanted), partial(hold, {}), DEMAND_SECONDS):
                while self.submission() and any(
                    each.phase in ("asleep", "waking")
                    for each in ledger.services.named(*names).values()
                ):
                    time.sleep(POLL_SECONDS)
                yield

    def progress(self) -> Json:
        """What an earlier try of this run saved."""
        saved = self.ledger.reports.progress(self.run)
        return saved if saved.get("attempt") == self.attempt else {}

    def save(self, progress: Json) -> None:
        self.ledger.reports.save_progress(self.run, {**progress, "attempt": self.attempt})

    def store(self, result: Json, *, passed: bool = True) -> None:
        with changing(self.ledger.database, self.run.submission_id) as change:
            self._current(change.submission)
            self.ledger.reports.write(change, self.run.name, result, passed=passed)


async def watched(work: Awaitable[T], look: Callable[[], object]) -> T:
    """Call `look` several times a second and at the end. If it raises, `work` is cancelled."""
    task = asyncio.ensure_future(work)
    try:
        while not task.done():
            await asyncio.wait([task], timeout=POLL_SECONDS)
            await asyncio.to_thread(look)
        return task.result()
    finally:
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)


@contextlib.contextmanager
def measuring(ledger: Ledger, run: CheckRun) -> Iterator[Measurement]:
    """A model that is not deployed, or stops being so, ends the block without an error."""
    measurement = Measurement(ledger, run, ledger.submissions.get(run.submission_id).attempt)
    with logging_to(ledger, run.submission_id):
        try:
            try:
                yield measurement
            except PaddockError as error:
                # Requests fail when their service is deleted, and that is no fault.
                measurement.submission()
                message = describe(error, run.name)["message"]
                logger.warning("A try of the %s check failed: %s", run.name, message)
                raise
        except _ModelGoneError as gone:
            logger.info("The %s check ends, because %s %s", run.name, run.submission_id, gone)
    ledger.reports.save_progress(run, None)


def record_failure(ledger: Ledger, run: CheckRun, error: Json, empty_report: Json) -> None:
    """Call after the last try. An earlier run's result stays, with the error beside it."""
    with changing(ledger.database, run.submission_id) as change:
        earlier = change.submission.result_of(run.name) or {}
        has_result = earlier.get("score") is not None or earlier.get("levels")
        result = {**(earlier if has_result else empty_report), "error": error}
        ledger.reports.write(change, run.name, result, passed=False)
    ledger.reports.save_progress(run, None)
    text = f"The {run.name} check failed: {error['message']}"
    ledger.logs.append(run.submission_id, text)
    ledger.report_failure(run.submission_id, text)
