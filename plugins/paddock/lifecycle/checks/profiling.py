"""The work of `paddock_profile`. It gives way to traffic and to other checks on its service."""

import asyncio
import logging
import time

from paddock.checks import profile
from paddock.checks.profile import CONCURRENCIES, Level, ProfileReport
from paddock.errors import PaddockError, PermanentError
from paddock.installation import Installation
from paddock.ledger.cache import ROUTING_SECONDS
from paddock.ledger.reports import CheckRun
from paddock.ledger.state import Json
from paddock.lifecycle.checks.measuring import POLL_SECONDS, Measurement, measuring, watched
from paddock.responders.clients.client import EngineClient
from paddock.responders.clients.load import open_requests
from paddock.responders.opening import Responders
from paddock.responders.responder import Responder

logger = logging.getLogger(__name__)

# Long enough for every gateway to learn of the lease, and to start telling of its traffic.
QUIET_SECONDS = 2 * ROUTING_SECONDS
# How long one level may be kept waiting by traffic, and how often its load may be dropped.
PATIENCE_SECONDS, MAX_INTERRUPTIONS = 600.0, 10


class _InterruptedError(Exception):
    pass


class _OtherCheckFirstError(Exception):
    pass


def measure(installation: Installation, run: CheckRun) -> None:
    with measuring(installation.ledger, run) as measurement:
        while measurement.submission():
            try:
                with measurement.turn():
                    _Profiler(installation, measurement).finish()
                return
            except _OtherCheckFirstError:
                logger.info("The profile steps aside for another check")


def empty_report(installation: Installation, run: CheckRun) -> Json:
    """With no levels, because a curve that was cut short would understate the model."""
    return ProfileReport(latency_budget=installation.settings.profile_latency_budget).model_dump()


class _Profiler:
    """Lives for one hold of the lease."""

    def __init__(self, installation: Installation, measurement: Measurement) -> None:
        self._settings, self._measurement = installation.settings, measurement
        self._responders = Responders(installation.ledger, installation.settings)
        self._last_traffic: float | None = None
        self._is_quiet = False

    def finish(self) -> None:
        settings, measurement = self._settings, self._measurement
        model = self._responders.open(measurement.submission())
        levels = [Level(**level) for level in measurement.progress().get("levels", [])]
        # A load on an outside model would be paid for, and would measure its provider's limits.
        is_outside = any(each.request.endpoint for each in model.answerers)
        highest = 1 if is_outside else CONCURRENCIES[-1]
        while not (ending := profile.ending(levels, settings.profile_seconds, highest)):
            level = self._undisturbed_level(model, CONCURRENCIES[len(levels)])
            if level.failed and not levels:
                raise PaddockError(
                    f"A request failed with no other load: {level.failure}",
                    "Once the model answers again, trigger paddock_profile.",
                )
            logger.info(
                "At concurrency %d: %.2f replies and %.1f tokens a second, %d failed requests",
                *(level.concurrency, level.replies_per_second, level.tokens_per_second),
                level.failed,
            )
            levels.append(level)
            measurement.save({"levels": [each.model_dump() for each in levels]})
        report = profile.summarize(levels, ending, settings.profile_latency_budget)
        measurement.store(report.model_dump())
        best = f"{report.best.replies_per_second:.2f} replies a second" if report.best else "none"
        logger.info(
            "The profile stopped at %s. The best level within %g s: %s",
            *(ending, report.latency_budget, best),
        )

    def _undisturbed_level(self, model: Responder, concurrency: int) -> Level:
        async def load() -> Level:
            async with EngineClient(self._settings.request_timeout) as client:
                seconds = self._settings.profile_seconds
                work = profile.measure_level(model, client, concurrency, seconds)
                return await watched(work, self._stop_for_traffic)

        deadline = time.monotonic() + PATIENCE_SECONDS
        for _ in range(MAX_INTERRUPTIONS):
            if not (self._is_quiet or self._wait_for_quiet(model, deadline)):
                break
            try:
                return asyncio.run(load())
            except _InterruptedError:
                logger.info("Live traffic interrupted the profile at concurrency %d", concurrency)
        raise PermanentError(
            f"Live traffic never left the model quiet for long enough to measure concurrency "
            f"{concurrency}.",
            "Trigger paddock_profile at a quieter time, or with more models to take the battles. "
            "The traffic of all who share its service counts, unless it is `dedicated`.",
        )

    def _has_had_traffic(self) -> bool:
        """Since the last call. Times are only told apart, since the gateway has its own clock."""
        measurement, before = self._measurement, self._last_traffic
        if measurement.rivals():
            raise _OtherCheckFirstError
        self._last_traffic = measurement.ledger.reports.interrupted_at(measurement.run)
        return self._last_traffic != before

    def _stop_for_traffic(self) -> None:
        if self._has_had_traffic():
            self._is_quiet = False
            raise _InterruptedError

    def _wait_for_quiet(self, model: Responder, deadline: float) -> bool:
        since = time.monotonic()
        servers = {url for each in model.answerers for url in each.addresses}
        while not self._is_quiet and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)
            # A live request may last long after the gateway has told of it.
            if self._has_had_traffic() or any(map(open_requests, servers)):
                since = time.monotonic()
            self._is_quiet = time.monotonic() - since >= QUIET_SECONDS
        return self._is_quiet
