"""Read from the ledger what is wanted of each service."""

import time
from collections.abc import Collection
from dataclasses import dataclass, field

from sqlalchemy import select

from paddock.ledger import Ledger
from paddock.ledger.entries import read_aliases
from paddock.ledger.pool import Pool
from paddock.ledger.schema import blend_members, reports, services, submissions
from paddock.serving.plan import Load, Queued

# How long an alias's previous holder stays awake, for a quick rollback.
_ROLLBACK_SECONDS = 3600
# How long a model that has just been deployed keeps its place for checks that have not begun.
_CHECKS_SECONDS = 600
_COPIED = [name for name in Load.__slots__ if name in services.c]


@dataclass
class Loads:
    """All that is under one ceiling."""

    ceiling: int | None
    services: list[Load] = field(default_factory=list)
    queue: list[Queued] = field(default_factory=list)


def always_awake(ledger: Ledger) -> set[str]:
    """The submissions that an alias serves, or has just served, with the members of such blends."""
    with ledger.database.read() as connection:
        names = set()
        for alias in read_aliases(connection):
            is_recent = time.time() < min(alias.moved_at + _ROLLBACK_SECONDS, alias.previous_until)
            names |= {alias.submission_id, alias.candidate, alias.previous if is_recent else None}
        named = set(filter(None, names))
        members = select(blend_members.c.member_id).where(blend_members.c.blend_id.in_(named))
        return named | set(connection.scalars(members))


def read_loads(ledger: Ledger, pool: Pool, needing_votes: Collection[str] = ()) -> list[Loads]:
    """Give the services that count GPUs, and then the others."""
    pools = {True: Loads(pool.max_gpus), False: Loads(pool.max_services)}
    demand, served, loads = ledger.demand.open_requests(), always_awake(ledger), {}
    column, recently = submissions.c, time.time() - _CHECKS_SECONDS
    wanted = select(*services.c[*_COPIED, "replica_gpus", "artifact_uri"])
    holders = select(*column["id", "status", "service_reference", "min_replicas", "max_replicas"])
    unchecked = select(reports.c.submission_id).join(submissions)
    unchecked = unchecked.where(reports.c.state == "waiting", column.status_at > recently)
    queued = select(*column["queued_at", "planned_service"])
    with ledger.database.read() as connection:
        for row in connection.execute(wanted.where(services.c.state.in_(("open", "closed")))):
            load = loads[row.name] = Load(**dict(zip(_COPIED, row, strict=False)))
            load.cost = pool.cost(row.replica_gpus, row.artifact_uri)
            load.wake_seconds = load.wake_seconds or 0
            if calls := demand.get(row.name):
                load.requests, load.battles = calls["request"], calls["battle"]
                load.min_replicas = min(calls["check"], 1)
            pools[pool.takes_gpus(row.replica_gpus)].services.append(load)
        awaiting_checks = set(connection.scalars(unchecked))
        for row in connection.execute(holders.where(column.service_reference.is_not(None))):
            if held := loads.get(row.service_reference):
                is_needed = row.status == "pending" or row.id in served
                own = row.min_replicas if row.status == "deployed" else 0
                held.min_replicas = max(held.min_replicas, own, is_needed)
                held.max_replicas = max(held.max_replicas, row.max_replicas or held.usual_replicas)
                held.awaits_checks |= row.id in awaiting_checks and row.status == "deployed"
                held.needs_votes |= row.id in needing_votes
        is_queued = column.queued_at.is_not(None), column.service_reference.is_(None)
        for since, planned in connection.execute(queued.where(*is_queued)):
            cost = planned["replicas"] * pool.cost(planned["gpus"], planned["artifact_uri"])
            pools[pool.takes_gpus(planned["gpus"])].queue.append(Queued(cost, since))
    return list(pools.values())
