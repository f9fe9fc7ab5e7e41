"""What one copy of the gateway holds. All of it can be rebuilt from the ledger."""

import contextlib
import time
from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import Depends, Request

from paddock.arena.board import Board
from paddock.arena.matchmaking import Matchmaker
from paddock.errors import ConflictError, NotFoundError, PermanentError, ReplyError
from paddock.gateway.airflow_api import AirflowApi
from paddock.gateway.airflow_watch import AirflowWatch
from paddock.gateway.traffic.limits import Outages, Queues, RateLimit
from paddock.gateway.traffic.meter import TokenMeter
from paddock.gateway.traffic.metrics import Metrics
from paddock.installation import Installation
from paddock.ledger.cache import LedgerCache
from paddock.ledger.database import LedgerUnavailableError
from paddock.ledger.entries import Phase
from paddock.ledger.tokens import Caller
from paddock.responders.clients.client import EngineClient
from paddock.responders.opening import Responders
from paddock.responders.responder import Responder
from paddock.responders.router import AsleepError
from paddock.settings import Settings


class UnauthorizedError(PermanentError):
    pass


class Gateway:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.installation = Installation(settings)
        self.ledger = self.installation.ledger
        self.airflow = AirflowApi.from_settings(settings)
        self.airflow_watch = AirflowWatch(self.airflow, settings.home)
        self.client = EngineClient(settings.request_timeout)
        self.rate_limit = RateLimit(settings.rate_limit)
        self.queues = Queues(settings.max_queue)
        self.metrics = Metrics()
        self.meter = TokenMeter(self.ledger, self.metrics)
        self.aliases = LedgerCache(
            lambda _: {each.name: each for each in self.ledger.aliases.all()}
        )
        self.responders = Responders(self.ledger, settings, self.calling)
        self.sessions = LedgerCache(self._identify_session)
        self.callers = LedgerCache(self._identify)
        self.deployed = LedgerCache(self._open_deployed)
        self.being_profiled = LedgerCache(lambda _: self.ledger.reports.being_profiled())
        # However many requests a model gets, its profile is told only twice a second.
        self.interruptions = LedgerCache(self.ledger.reports.interrupt_profile, 0.5)
        self.ledger_answers = LedgerCache(self._ledger_answers)
        self.outages = Outages()
        self.board = Board(self.ledger, settings)
        self.matchmaker = LedgerCache(lambda _: Matchmaker(self.board.judgement()))
        self.awaiting_safety = LedgerCache(lambda _: self.board.awaiting_safety())
        self.answerers = LedgerCache(lambda _: self.ledger.submissions.hosted_answerers())
        self.champions = LedgerCache(lambda _: self.board.champions())

    @contextlib.asynccontextmanager
    async def calling(self, model: Responder) -> AsyncIterator[None]:
        """Ask a model within this, so that the call takes its turn, and is counted."""
        submission, metrics = model.submission, self.metrics
        with self.queues.place(submission.id), metrics.open_calls.track_inprogress():
            if profiled := (await self.being_profiled.get()).get(
                submission.service_reference or ""
            ):
                await self.interruptions.get(profiled)
            start = time.perf_counter()
            try:
                async with self.queues.turn(submission):
                    yield
            except ReplyError as error:
                metrics.engine_calls.labels(submission.id, "error").inc()
                if not (error.is_refusal or isinstance(error, AsleepError)):
                    self.meter.count_call(submission.id, has_failed=True)
                raise
            metrics.engine_calls.labels(submission.id, "ok").inc()
            metrics.engine_seconds.labels(submission.id).observe(time.perf_counter() - start)
            self.meter.count_call(submission.id, has_failed=False)
            self.outages.end(submission.id)

    async def holders(self, phase: Phase) -> set[str]:
        """The submissions whose service is awake, or is down."""
        running = (await self.responders.router.running.get()).values()
        return {name for each in running if each.phase == phase for name in each.holders}

    async def unavailable(self) -> set[str]:
        """The models that others should stand in for just now."""
        return self.outages.current() | await self.holders("down")

    def down(self) -> set[str]:
        """The models whose service is down, or that have none and fail. Call this on a thread."""
        running = self.ledger.replicas.running()
        failing = self.ledger.submissions.named(self.ledger.demand.failing())
        down = {name for each in running if each.phase == "down" for name in each.holders}
        return down | {each.id for each in failing if not each.service}

    def _identify_session(self, key: str) -> Caller:
        caller = self.ledger.tokens.identify_session(key)
        if caller and not caller.has_expired:
            return caller
        raise UnauthorizedError("Your sign-in has run out.", "Sign in again.")

    def _ledger_answers(self, _: str) -> bool:
        try:
            self.ledger.tokens.identify("")
        except LedgerUnavailableError:
            return False
        return True

    def _identify(self, token: str) -> Caller:
        caller = self.ledger.tokens.identify(token)
        if caller and not caller.has_expired:
            return caller
        fault = f"expired at {caller.expires_at}" if caller else "is unknown or revoked"
        raise UnauthorizedError(f"The token {fault}.", "Ask an admin for a new one.")

    def _open_deployed(self, submission_id: str) -> Responder:
        try:
            submission = self.ledger.submissions.get(submission_id)
        except NotFoundError as error:
            raise NotFoundError(
                error.message, "`GET /v1/models` lists those that answer."
            ) from None
        if submission.status != "deployed":
            raise ConflictError(f"{submission_id} is {submission.status}, not deployed.")
        if submission.selection_id:
            raise ConflictError(
                f"{submission_id} is a candidate of a selection, and meets no users."
            )
        return self.responders.open(submission)


async def _current(request: Request) -> Gateway:
    gateway: Gateway = request.app.state.gateway
    return gateway


Current = Annotated[Gateway, Depends(_current)]
