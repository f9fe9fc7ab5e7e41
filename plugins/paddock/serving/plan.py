"""Decide how many replicas each service under one ceiling gets. It is a pure function."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from paddock.ledger.entries import Phase

# A service keeps its place for as long as a wake takes, and a busy one for four times that.
_GRACE_SECONDS, _STAY_WAKES, _SHORTEST_STAY_SECONDS = (2, 30), 4, 10
_SCALE_DOWN_SECONDS = 60


@dataclass(frozen=True)
class Policy:
    # 0 never sleeps.
    idle_seconds: float
    wake_timeout_seconds: float
    requests_per_replica: int


@dataclass(slots=True)
class Load:
    """A service as the plan sees it."""

    name: str
    # What one replica takes of the ceiling.
    cost: int = 1
    replicas: int = 0
    held_replicas: int = 0
    phase: Phase = "asleep"
    phase_at: float = 0
    wake_seconds: float = 0
    min_replicas: int = 0
    usual_replicas: int = 1
    max_replicas: int = 1
    # In flight or waiting. Battles count toward its replicas, and do not keep it awake.
    requests: int = 0
    battles: int = 0
    used_at: float = 0
    # When the load last needed all its replicas.
    needed_at: float = 0
    waiting_since: float | None = None
    sleep_asked_at: float = 0
    # It has just been deployed, and its checks are about to begin.
    awaits_checks: bool = False
    needs_votes: bool = False

    def replicas_for_load(self, policy: Policy) -> int:
        wanted = math.ceil((self.requests + self.battles) / policy.requests_per_replica)
        return max(min(max(wanted, self.usual_replicas), self.max_replicas), self.min_replicas, 1)

    def idle_seconds(self, now: float) -> float:
        return 0 if self.requests else now - max(self.used_at, self.phase_at)


@dataclass(frozen=True)
class Queued:
    """A new submission that waits for room for its service."""

    cost: int
    since: float


@dataclass
class Plan:
    # Only of the services that change.
    replicas: dict[str, int] = field(default_factory=dict)
    # The sleepers that wait for room.
    waiting: set[str] = field(default_factory=set)


def make_plan(
    loads: Sequence[Load], queue: Sequence[Queued], ceiling: int | None, policy: Policy, now: float
) -> Plan:
    """Let idle services go, then serve those that wait in their order, then follow the load."""
    planner = _Planner(loads, math.inf if ceiling is None else ceiling, policy, now)
    planner.shrink()
    planner.serve_waiters(queue)
    planner.grow()
    planner.give_voting_turns()
    return planner.plan


class _Planner:
    def __init__(self, loads: Sequence[Load], ceiling: float, policy: Policy, now: float) -> None:
        self.plan, self._policy, self._now = Plan(), policy, now
        self._loads = loads
        # One that is starting for the first time, or draining, is left to finish.
        steady = [s for s in loads if s.replicas == s.held_replicas and s.phase != "starting"]
        self._awake = [each for each in steady if each.replicas]
        self._asleep = [each for each in steady if not each.replicas]
        self._voteless = [each for each in self._asleep if each.needs_votes]
        self._free = ceiling - sum(each.cost * each.held_replicas for each in loads)
        # Room that replicas which are draining will give back, and that is not spoken for.
        self._coming: float = sum(s.cost * (s.held_replicas - s.replicas) for s in loads)
        self._reachable = ceiling - sum(s.cost * min(s.min_replicas, s.replicas) for s in loads)

    def _count(self, load: Load) -> int:
        return self.plan.replicas.get(load.name, load.replicas)

    def _set(self, load: Load, replicas: int) -> None:
        if (change := load.cost * (replicas - self._count(load))) > 0:
            self._free -= change
        else:
            self._coming -= change
        self.plan.replicas[load.name] = replicas

    def shrink(self) -> None:
        idle = self._policy.idle_seconds
        is_turn_wanted = any(each.cost > self._free for each in self._voteless)
        for load in self._awake:
            is_idle = load.phase != "waking" and 0 < idle <= load.idle_seconds(self._now)
            keeps_turn = load.needs_votes and not is_turn_wanted
            is_asked = load.sleep_asked_at > load.phase_at
            has_waited = self._now - load.needed_at >= min(_SCALE_DOWN_SECONDS, idle or math.inf)
            most = max(load.max_replicas, load.min_replicas)
            if not load.min_replicas and (is_asked or (is_idle and not keeps_turn)):
                self._set(load, 0)
            elif load.replicas > most:
                self._set(load, most)
            elif has_waited and load.replicas > load.replicas_for_load(self._policy):
                self._set(load, load.replicas - 1)

    def _idle(self) -> list[tuple[Load, int]]:
        """Each service that may sleep for another, the one that has been idle longest first."""
        shortest, longest = _GRACE_SECONDS
        found = [
            each
            for each in self._may_sleep()
            if each.idle_seconds(self._now) >= min(max(each.wake_seconds, shortest), longest)
        ]
        return [(each, 0) for each in sorted(found, key=lambda s: -s.idle_seconds(self._now))]

    def _may_sleep(self) -> list[Load]:
        return [
            each
            for each in self._awake
            if self._policy.idle_seconds
            and not (each.min_replicas or each.awaits_checks or each.phase == "waking")
        ]

    def _overdue(self, since: float) -> list[tuple[Load, int]]:
        """The busy services that have had their turn, if the waiter has waited as long."""

        def has_had_turn(load: Load) -> bool:
            stay = max(_STAY_WAKES * load.wake_seconds, _SHORTEST_STAY_SECONDS)
            stay = min(stay, self._policy.wake_timeout_seconds / 4)
            return self._now - max(load.phase_at, since) >= stay

        found = sorted(filter(has_had_turn, self._may_sleep()), key=lambda each: each.phase_at)
        return [(each, 0) for each in found]

    def _make_room(self, cost: int, offers: Iterable[tuple[Load, int]]) -> None:
        """Keep that much room back. Offers of fewer replicas are taken only if they are enough."""
        short, taken = cost - self._free - self._coming, dict[str, tuple[Load, int]]()
        for load, fewest in offers:
            count = taken[load.name][1] if load.name in taken else self._count(load)
            if short > 0 and load.cost and count > fewest:
                given = min(count - fewest, math.ceil(short / load.cost)) if fewest else count
                taken[load.name], short = (load, count - given), short - given * load.cost
        for load, count in taken.values() if short <= 0 else ():
            self._set(load, count)
        from_free = min(max(self._free, 0), cost)
        self._free -= from_free
        self._coming = max(self._coming - (cost - from_free), 0)

    def serve_waiters(self, queue: Sequence[Queued]) -> None:
        waiters: list[tuple[float, int, Load | None]] = [(q.since, q.cost, None) for q in queue]
        for each in self._asleep:
            if each.requests or each.min_replicas:
                waiters.append((each.waiting_since or self._now, each.cost, each))
        for since, cost, load in sorted(waiters, key=lambda waiter: waiter[0]):
            if load and cost <= max(self._free, 0):
                self._set(load, 1)
            elif cost <= self._reachable:
                self.plan.waiting |= {load.name} if load else set()
                spare = [(each, max(each.min_replicas, 1)) for each in self._awake]
                self._make_room(cost, [*self._idle(), *spare, *self._overdue(since)])

    def grow(self) -> None:
        for load in (*self._awake, *self._asleep):
            count = self._count(load)
            if count < max(load.replicas, 1) or load.phase == "down":
                continue
            missing = load.replicas_for_load(self._policy) - count
            while missing > 0 and load.cost <= max(self._free, 0):
                count, missing = count + 1, missing - 1
                self._set(load, count)
            for _ in range(missing):
                self._make_room(load.cost, (each for each in self._idle() if each[0] is not load))

    def give_voting_turns(self) -> None:
        """Sleepers that need votes take the room that is left, the one that slept longest first."""
        for load in sorted(self._voteless, key=lambda each: each.phase_at):
            if not self._count(load) and load.cost <= self._free:
                self._set(load, 1)
