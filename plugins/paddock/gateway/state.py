"""What one copy of the gateway holds. All of it can be rebuilt from the ledger."""

import contextlib
import time
from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import Depends, Request

from paddock.arena.matchmaking import Matchmaker
from paddock.errors import ConflictError, NotFoundError, PermanentError, ReplyError
from paddock.gateway.airflow_api import AirflowApi
from paddock.gateway.airflow_watch import AirflowWatch
from paddock.gateway.board import Board
from paddock.gateway.brief_cache import BriefCache
from paddock.gateway.failure_rates import FailureRates
from paddock.gateway.reachability import unreachable_models
from paddock.gateway.traffic.limits import Outages, Queues, RateLimit
from paddock.gateway.traffic.meter import TokenMeter
from paddock.gateway.traffic.metrics import Metrics
from paddock.gateway.watchdog import Watchdog
from paddock.ledger.database import LedgerUnavailableError
from paddock.ledger.tokens import Caller
from paddock.lifecycle.installation import Installation
from paddock.lifecycle.services import ROUTING_SECONDS
from paddock.responders.clients.client import EngineClient
from paddock.responders.opening import Responders
from paddock.responders.responder import Responder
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
        self.failure_rates = FailureRates()
        self.aliases = BriefCache(
            lambda _: {each.name: each for each in self.ledger.aliases.all()}, ROUTING_SECONDS
        )
        self.responders = Responders(self.ledger, settings, self.calling)
        self.watchdog = Watchdog(self.client)
        self.sessions = BriefCache(self._identify_session, ROUTING_SECONDS)
        self.callers = BriefCache(self._identify, ROUTING_SECONDS)
        self.deployed = BriefCache(self._open_deployed, ROUTING_SECONDS)
        self.being_profiled = BriefCache(
            lambda _: self.ledger.reports.being_profiled(), ROUTING_SECONDS
        )
        # However many requests a model gets, its profile is told only twice a second.
        self.interruptions = BriefCache(self.ledger.reports.interrupt_profile, 0.5)
        self.ledger_answers = BriefCache(self._ledger_answers, ROUTING_SECONDS)
        self.outages = Outages()
        self._unreachable = unreachable_models(self.ledger)
        self.board = Board(self.ledger, settings)
        self.matchmaker = BriefCache(lambda _: Matchmaker(self.board.judgement()), ROUTING_SECONDS)
        self.awaiting_safety = BriefCache(lambda _: self.board.awaiting_safety(), ROUTING_SECONDS)
        self.champions = BriefCache(lambda _: self.board.champions(), ROUTING_SECONDS)

    @contextlib.asynccontextmanager
    async def calling(self, model: Responder) -> AsyncIterator[None]:
        """Ask a model within this, so that the call takes its turn, is watched, and is counted."""
        submission, metrics = model.submission, self.metrics
        with self.queues.place(submission.id), metrics.open_calls.track_inprogress():
            if profiled := (await self.being_profiled.get()).get(
                submission.service_reference or ""
            ):
                await self.interruptions.get(profiled)
            start = time.perf_counter()
            try:
                async with self.watchdog.watching(submission), self.queues.turn(submission):
                    yield
            except ReplyError as error:
                metrics.engine_calls.labels(submission.id, "error").inc()
                if not error.is_refusal:
                    self.failure_rates.note(submission.id, has_failed=True)
                raise
            metrics.engine_calls.labels(submission.id, "ok").inc()
            metrics.engine_seconds.labels(submission.id).observe(time.perf_counter() - start)
            self.failure_rates.note(submission.id, has_failed=False)
            self.outages.end(submission.id)

    def ailing(self) -> set[str]:
        """The models that others should stand in for just now."""
        return self.outages.current() | self.watchdog.frozen()

    def down(self) -> set[str]:
        """The models whose server is known not to answer. Call this on a thread."""
        return self._unreachable.get() | self.watchdog.frozen()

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
        return self.responders.open(submission)


async def _current(request: Request) -> Gateway:
    gateway: Gateway = request.app.state.gateway
    return gateway


Current = Annotated[Gateway, Depends(_current)]
