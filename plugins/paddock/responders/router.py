"""Send each call to a replica of its service, and tell the reconciler what is asked of it."""

import asyncio
import contextlib
import random
import time
import uuid
from collections import Counter, defaultdict
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from contextvars import ContextVar
from typing import TypeVar

from paddock.errors import PaddockError, ReplyError
from paddock.ledger import Ledger
from paddock.ledger.cache import LedgerCache
from paddock.ledger.demand import Activity, Kind
from paddock.ledger.entries import ServiceEntry
from paddock.settings import Settings

T = TypeVar("T")
# What the calls of the current task are for.
PURPOSE: ContextVar[Kind] = ContextVar("purpose", default="request")
_REPORT_SECONDS, _ROUTES_SECONDS, _WAIT_SECONDS = 1.0, 0.25, 0.05
_RETRY_AFTER_SECONDS = 10


class ServiceDownError(ReplyError):
    retry_after: float | None = _RETRY_AFTER_SECONDS


class AsleepError(ReplyError):
    """Its service has not woken in time, or has gone to sleep before a battle could ask it."""


def _down(label: str, service: ServiceEntry) -> ServiceDownError:
    cause = (service.fault or {}).get("detail")
    error = ServiceDownError(f"{label}: its server is down: {cause}.")
    error.summary = f"{label}: its server is down, and is being restarted."
    return error


class Router:
    """One for each process. Its reports run on the event loop, for as long as there are calls."""

    def __init__(self, ledger: Ledger, settings: Settings) -> None:
        self._ledger, self._timeout = ledger, settings.wake_timeout_seconds
        self._source = uuid.uuid4().hex
        # By name. A service that is not among them is asleep.
        self.running = LedgerCache(
            lambda _: {each.name: each for each in ledger.replicas.running()}, _ROUTES_SECONDS
        )
        self._requests: Counter[tuple[str, Kind]] = Counter()
        self._activity: dict[str, Activity] = defaultdict(Activity)
        self._by_address: Counter[str] = Counter()
        self._busy_since: dict[str, float] = {}
        self._waits: dict[str, set[asyncio.Timeout]] = defaultdict(set)
        self._reporter: asyncio.Task[None] | None = None
        self._is_urgent = False

    async def wake(self, name: str, label: str) -> None:
        """Return once the service is awake. `label` names the model in errors."""
        with self._demanding(name):
            await self._addresses(name, label)

    async def call(self, name: str, label: str, ask: Callable[[str], Awaitable[T]]) -> T:
        """Do `ask` with the address of a replica."""

        async def once(address: str) -> AsyncGenerator[tuple[T], None]:
            yield (await ask(address),)

        [(answer,)] = [each async for each in self.stream(name, label, once)]
        return answer

    async def stream(
        self, name: str, label: str, start: Callable[[str], AsyncGenerator[T, None]]
    ) -> AsyncGenerator[T, None]:
        """Give the pieces of the least busy replica. If it cannot be reached, try the next."""
        with self._demanding(name):
            addresses = await self._addresses(name, label)
            addresses.sort(key=lambda each: (self._by_address[each], random.random()))
            for address in addresses:
                has_begun = False
                try:
                    with self._using(name, address):
                        async with contextlib.aclosing(start(address)) as pieces:
                            while (piece := await self._next(name, label, pieces)) is not None:
                                has_begun = True
                                yield piece
                    return
                except ReplyError as error:
                    if not error.is_refusal:
                        self._activity[name].failed_at = time.time()
                    if has_begun or not error.is_unreachable or address == addresses[-1]:
                        raise

    async def _next(self, name: str, label: str, pieces: AsyncGenerator[T, None]) -> T | None:
        """The wait ends early if the reconciler finds the service down."""
        try:
            async with asyncio.timeout(None) as wait:
                self._waits[name].add(wait)
                try:
                    return await anext(pieces, None)
                finally:
                    self._waits[name].discard(wait)
        except TimeoutError:
            raise ServiceDownError(f"{label}: its server has stopped answering.") from None

    async def _addresses(self, name: str, label: str) -> list[str]:
        deadline = time.monotonic() + self._timeout
        is_first_look = True
        while not (service := (await self.running.get()).get(name)) or service.phase != "awake":
            if service and service.phase == "down":
                raise _down(label, service)
            if is_first_look:
                # What was known may be older than its deployment.
                self.running.clear()
                self._is_urgent, is_first_look = True, False
            elif PURPOSE.get() == "battle" or time.monotonic() > deadline:
                raise await asyncio.to_thread(self._not_woken, name, label)
            else:
                await asyncio.sleep(_WAIT_SECONDS)
        return (service.addresses or [])[: service.replicas]

    def _not_woken(self, name: str, label: str) -> AsleepError:
        service = self._ledger.services.named(name)[name]
        if not self._ledger.replicas.is_reconciled():
            cause = "no reconciler is running"
        elif service.phase == "waking":
            cause = "it is still starting"
        else:
            cause = "other models leave no room for it"
        error = AsleepError(f"{label} has not woken within {self._timeout:g} s: {cause}.")
        error.retry_after = service.wake_seconds or _RETRY_AFTER_SECONDS
        return error

    @contextlib.contextmanager
    def _demanding(self, name: str) -> Iterator[None]:
        key = name, PURPOSE.get()
        self._requests[key] += 1
        if self._reporter is None or self._reporter.done():
            self._reporter = asyncio.create_task(self._report())
        try:
            yield
        finally:
            self._requests[key] -= 1
            if key[1] != "battle":
                self._activity[name].used_at = time.time()

    @contextlib.contextmanager
    def _using(self, name: str, address: str) -> Iterator[None]:
        self._busy_since.setdefault(name, time.monotonic())
        self._by_address.update((name, address))
        try:
            yield
        finally:
            self._by_address.subtract((name, address))
            if not self._by_address[name]:
                self._activity[name].busy_seconds += time.monotonic() - self._busy_since.pop(name)

    async def _report(self) -> None:
        has_told = True
        while +self._requests or self._activity or has_told:
            due = time.monotonic() + _REPORT_SECONDS
            while time.monotonic() < due and not self._is_urgent:  # noqa: ASYNC110
                await asyncio.sleep(_WAIT_SECONDS)
            has_told = await self.report()

    async def report(self) -> bool:
        """Write the open requests and the activity to the ledger. True if any are open."""
        now, self._is_urgent = time.monotonic(), False
        for name, since in self._busy_since.items():
            self._activity[name].busy_seconds += now - since
            self._busy_since[name] = now
        self._requests = +self._requests
        requests, activity = dict(self._requests), self._activity
        self._activity = defaultdict(Activity)
        with contextlib.suppress(PaddockError):
            await asyncio.to_thread(self._ledger.demand.report, self._source, requests, activity)
            for name, service in (await self.running.get()).items():
                while service.phase == "down" and self._waits[name]:
                    self._waits[name].pop().reschedule(0)
        return bool(requests)
