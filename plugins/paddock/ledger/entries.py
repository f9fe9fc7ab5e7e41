"""The service, the reports, the aliases and the blends that are read along with a submission."""

import time
from collections import defaultdict
from typing import Any, Literal

from pydantic import BaseModel
from sqlalchemy import ColumnElement, Connection, select

from paddock.ledger.schema import aliases, blend_members, reports, services, submissions

Json = dict[str, Any]
# A closed service takes no more submissions. The row of one that is gone tells the sweep that a
# leftover of its name is ours.
Membership = Literal["open", "closed", "deleting", "gone"]
ServiceState = Literal["awake", "asleep", "waking", "down"]
# `starting` is its first start, which the submission's own run watches.
Phase = Literal["starting", "awake", "asleep", "waking", "down"]
ReportState = Literal["waiting", "running", "passed", "failed"]
# Databases limit the values in one statement.
_IDS_AT_ONCE = 5000


class ServiceEntry(BaseModel, frozen=True):
    name: str
    attempt: int
    state: Membership
    # What its platform is given.
    definition: Json
    artifact_uri: str
    engine: str
    context_tokens: int
    max_adapter_rank: int
    # Of all its `held_replicas`.
    gpus: int
    # Null until it has been ready.
    endpoint: str | None
    created_at: float
    # Its holders' `gpu_seconds` count up to here.
    settled_at: float
    # When a model that has left it last took traffic, whose requests may still be running.
    left_at: float
    holders: list[str]
    replica_gpus: int
    # How many it should have, and how many count against the ceiling: more while some drain.
    replicas: int
    held_replicas: int
    phase: Phase
    phase_at: float
    # Of the replicas that answer. Those past the first `replicas` get no new requests.
    addresses: list[str] | None
    # Why it is down or short of a replica: `detail`, `hint`, `last_lines` and `restarts`.
    fault: Json | None
    # How long its latest start took.
    wake_seconds: float | None
    # When a request last failed on it.
    failed_at: float
    # Since `settled_at`, summed over the processes that called it.
    busy_seconds: float
    # It is wanted awake, and waits for room under the ceiling.
    waiting_since: float | None

    @property
    def service_state(self) -> ServiceState:
        if self.phase == "starting" or (self.phase == "asleep" and self.waiting_since):
            return "waking"
        return self.phase

    @property
    def is_wanted(self) -> bool:
        return self.state in ("open", "closed")

    def unsettled_share(self, now: float) -> float:
        """The GPU seconds that each holder has run up since they were last settled."""
        return self.gpus * max(now - self.settled_at, 0) / max(len(self.holders), 1)


class Report(BaseModel, frozen=True):
    state: ReportState
    # The latest that there is. It outlives a redeploy, and a later run that gave none.
    result: Json | None


class Alias(BaseModel, frozen=True):
    name: str
    submission_id: str
    candidate: str | None = None
    share: float | None = None
    # The holders that rollbacks lead to, the latest last, and how long that one stays deployed.
    earlier: list[str] = []
    previous_until: float = 0
    moved_at: float = 0

    @property
    def previous(self) -> str | None:
        return self.earlier[-1] if self.earlier else None

    def without_candidate(self) -> "Alias":
        return self.model_copy(update={"candidate": None, "share": None})


def read_aliases(connection: Connection) -> list[Alias]:
    rows = connection.execute(select(aliases).order_by(aliases.c.name)).mappings()
    return list(map(Alias.model_validate, rows))


def read_blends(connection: Connection) -> dict[str, list[str]]:
    """The pending and deployed blends of each member."""
    query = (
        select(blend_members)
        .join(submissions, submissions.c.id == blend_members.c.blend_id)
        .where(submissions.c.status.in_(("pending", "deployed")))
    )
    found = defaultdict(list)
    for row in connection.execute(query.order_by(blend_members.c.blend_id)):
        found[row.member_id].append(row.blend_id)
    return found


def read_services(connection: Connection, *conditions: ColumnElement[bool]) -> list[ServiceEntry]:
    """The oldest first, and so are the holders of each."""
    query = (
        select(services, submissions.c.id.label("holder"))
        .outerjoin(submissions, submissions.c.service_reference == services.c.name)
        .where(*conditions)
        .order_by(services.c.created_at, submissions.c.created_at)
    )
    found: dict[str, Json] = {}
    for row in connection.execute(query).mappings():
        holders = found.setdefault(row.name, {**row, "holders": []})["holders"]
        holders += [row.holder] if row.holder else []
    return list(map(ServiceEntry.model_validate, found.values()))


def read_reports(connection: Connection, ids: list[str]) -> dict[str, dict[str, Report]]:
    found: dict[str, dict[str, Report]] = defaultdict(dict)
    query, now = (
        select(*reports.c["submission_id", "name", "state", "result", "held_until"]),
        time.time(),
    )
    for start in range(0, len(ids), _IDS_AT_ONCE):
        batch = reports.c.submission_id.in_(ids[start : start + _IDS_AT_ONCE])
        for owner, name, state, result, held_until in connection.execute(query.where(batch)):
            if state := "running" if (held_until or 0) > now else state:
                found[owner][name] = Report(state=state, result=result)
    return found
