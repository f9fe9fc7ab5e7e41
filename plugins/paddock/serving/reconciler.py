"""The one owner of services: it reads what is wanted, plans, and applies the plan."""

import contextlib
import logging
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

from paddock.arena.board import Board
from paddock.arena.canary import withdraw_failing_candidates
from paddock.errors import PaddockError
from paddock.installation import Installation
from paddock.ledger.entries import ServiceEntry
from paddock.ledger.pool import Pool
from paddock.responders.reward import reward_service, used_reward_model
from paddock.serving.health import Keeper
from paddock.serving.loads import always_awake, read_loads
from paddock.serving.plan import Policy, make_plan

logger = logging.getLogger(__name__)

PASS_SECONDS = 0.2
LEASE_SECONDS = 10.0
_HEALTH_CHECK_SECONDS = 1.0
# After a break, callers get this long to report their demand before anything is put to sleep.
_SETTLING_SECONDS = 2.0
_UNUSED_REWARD_SECONDS = 86400


@contextlib.contextmanager
def _logging_errors(what: str) -> Iterator[None]:
    try:
        yield
    except PaddockError as error:
        logger.warning("%s: %s", what, error.with_hint)
    except Exception:
        logger.exception("%s failed", what)


@dataclass
class _Job:
    """Work that is repeated on a thread, and never twice at once."""

    running: Future[None] | None = None
    due: float = 0


class Reconciler:
    def __init__(self, installation: Installation) -> None:
        self._installation, self._ledger = installation, installation.ledger
        settings, self._owner = installation.settings, uuid.uuid4().hex
        self._pool, self._board = Pool.of(settings), Board(self._ledger, settings)
        self._policy = Policy(
            60 * settings.idle_minutes, settings.wake_timeout_seconds, settings.requests_per_replica
        )
        # A drain or a stop may take minutes, and must hold up no other service.
        self._executor = ThreadPoolExecutor(256, "reconciler")
        self._keepers: dict[tuple[str, int], Keeper] = {}
        self._jobs: dict[str, _Job] = {}
        self._needed_at: dict[str, float] = {}
        self._needing_votes: set[str] = set()
        self._awake_rewards: set[str] = set()
        self._renewed_at = self._leading_since = 0.0

    def run(self, stopping: threading.Event) -> None:
        """Work until `stopping` is set. While another reconciler has the lease, stand by."""
        try:
            while not stopping.wait(PASS_SECONDS):
                has_passed = False
                with _logging_errors("A pass"):
                    if self._lead():
                        self.reconcile()
                        has_passed = True
                if not has_passed:
                    self._leading_since = 0
                    stopping.wait(1)
        finally:
            self._executor.shutdown(cancel_futures=True)
            with contextlib.suppress(PaddockError):
                self._ledger.replicas.leases.end(self._ledger.installation, self._owner)

    def _lead(self) -> bool:
        now, leases = time.time(), self._ledger.replicas.leases
        if not self._leading_since or now - self._renewed_at > LEASE_SECONDS / 5:
            if not leases.take(self._ledger.installation, self._owner, LEASE_SECONDS):
                return False
            self._renewed_at, self._leading_since = now, self._leading_since or now
        return True

    def reconcile(self) -> None:
        """One pass. It needs the lease."""
        self._plan()
        entries = [each for each in self._ledger.replicas.running() if each.is_wanted]
        kept = {(each.name, each.attempt): each for each in entries if each.phase != "starting"}
        for key in self._keepers.keys() - kept.keys():
            del self._keepers[key]
        for key, entry in kept.items():
            self._keep(key, entry)
        self._repeat("The arena's rules", 1, self._follow_arena)
        self._repeat("Booking GPU time", 60, self._book)

    def _plan(self) -> None:
        now, changes, waiting, waited = time.time(), {}, set(), set()
        for pool in read_loads(self._ledger, self._pool, self._needing_votes):
            for load in pool.services:
                load.min_replicas = max(load.min_replicas, load.name in self._awake_rewards)
                if load.replicas_for_load(self._policy) >= load.replicas:
                    self._needed_at[load.name] = now
                load.needed_at = self._needed_at.setdefault(load.name, now)
            plan = make_plan(pool.services, pool.queue, pool.ceiling, self._policy, now)
            waiting |= plan.waiting
            waited |= {each.name for each in pool.services if each.waiting_since}
            for load in pool.services:
                replicas = plan.replicas.get(load.name, load.replicas)
                may_shrink = now - self._leading_since > _SETTLING_SECONDS
                if replicas > load.replicas or (replicas < load.replicas and may_shrink):
                    logger.info(
                        "%s goes from %d to %d replicas", load.name, load.replicas, replicas
                    )
                    changes[load.name], self._needed_at[load.name] = (load.replicas, replicas), now
        if changes:
            self._ledger.replicas.scale(self._owner, changes, self._pool)
        if waiting != waited:
            self._ledger.replicas.note_waiting(waiting)

    def _keep(self, key: tuple[str, int], entry: ServiceEntry) -> None:
        if key not in self._keepers:
            self._keepers[key] = Keeper(self._installation, self._executor)
        keeper = self._keepers[key]

        def step() -> None:
            # An earlier step may have changed it since the pass read it.
            if (current := self._ledger.services.current(entry)) and current.held_replicas:
                keeper.step(current)

        is_steady = entry.phase in ("awake", "down") and entry.replicas == entry.held_replicas
        self._repeat(entry.name, _HEALTH_CHECK_SECONDS if is_steady else 0, step)

    def _repeat(self, name: str, seconds: float, work: Callable[[], None]) -> None:
        job = self._jobs.setdefault(name, _Job())

        def run() -> None:
            job.due = time.monotonic() + max(seconds, 1)
            with _logging_errors(name):
                work()
                job.due = time.monotonic() + seconds

        if time.monotonic() >= job.due and (job.running is None or job.running.done()):
            job.running = self._executor.submit(run)

    def _follow_arena(self) -> None:
        ledger, settings = self._ledger, self._installation.settings
        withdraw_failing_candidates(ledger)
        if (champion := next(iter(self._board.champions()), None)) != ledger.aliases.champion():
            ledger.aliases.note_champion(champion)
        has_voters = time.time() - ledger.battles.latest_time() < self._policy.idle_seconds
        self._needing_votes = self._board.needing_votes() if has_voters else set()
        served = ledger.submissions.named(always_awake(ledger))
        names = {used_reward_model(each.request, settings) for each in served}
        self._awake_rewards = {reward_service(n, ledger, settings).name for n in names if n}

    def _book(self) -> None:
        self._ledger.replicas.settle_all()
        self._ledger.services.forget_unused(time.time() - _UNUSED_REWARD_SECONDS)
