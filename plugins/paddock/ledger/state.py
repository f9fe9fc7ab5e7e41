"""A submission's row, and the one place where its status changes."""

import contextlib
import logging
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal

from pydantic import BaseModel
from sqlalchemy import Connection, Select, insert, select, update

from paddock.errors import ConflictError, NotFoundError
from paddock.ledger.database import Database
from paddock.ledger.entries import (
    Report,
    ServiceEntry,
    read_aliases,
    read_blends,
    read_reports,
    read_services,
)
from paddock.ledger.logs import append_line
from paddock.ledger.schema import events, services, submissions
from paddock.ledger.webhook import Webhook
from paddock.redaction import redact
from paddock.submission.request import Request

logger = logging.getLogger(__name__)

Status = Literal["pending", "deployed", "inactive", "failed", "torndown"]
TRANSITIONS: dict[Status, set[Status]] = {
    "pending": {"deployed", "failed"},
    "deployed": {"inactive"},
    "inactive": {"pending", "torndown"},
    "failed": {"pending", "torndown"},
    "torndown": set(),
}
LIVE: tuple[Status, ...] = ("pending", "deployed")
QUEUED, ROLLBACK, TEARING_DOWN = "queued", "rollback", "tearing_down"
EventKind = Literal["status", "alias", "champion"]
WAITING_FOR = "waiting_for"
Json = dict[str, Any]


def iso_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")


class Submission(BaseModel, frozen=True, protected_namespaces=()):
    id: str
    # For its prepare pod, and for a service that it starts.
    service_name: str
    model_repo: str
    version: int
    developer_uid: str
    request: Request
    # An admin, or someone who can trigger Airflow, submitted it. It may then read any source.
    by_admin: bool = True
    # Of the request as it was sent, to compare with one that repeats its idempotency key.
    request_digest: str | None = None
    # The selection that made it, until it wins. So long it meets no users.
    selection_id: str | None = None
    created_at: float
    status: Status
    status_at: float
    pinned: bool
    # Counts the deployments: 1, then one more for each redeploy. `run_id` is the latest one's.
    attempt: int
    run_id: str
    stage: str | None
    stage_started_at: float | None
    stage_seconds: dict[str, float]
    # How far the stage is, or else what it is waiting for.
    progress: Json | None
    error: Json | None
    revision: str | None
    checkpoint: Json | None
    tokenizer: str | None
    # The URI that this submission keeps from deletion. `artifact` stays on for the record.
    artifact_reference: str | None
    artifact: Json | None
    # Of a LoRA adapter that is served unmerged. The artifact is then that of its base.
    adapter_reference: str | None
    # The service that it starts if it can join none, and the GPUs of that.
    planned_service: Json | None
    gpus: int
    queued_at: float | None
    # The service that it holds, from before that exists, and the deployment that took it.
    service_reference: str | None
    service: ServiceEntry | None
    service_attempt: int | None
    gpu_seconds: float
    reports: dict[str, Report]
    safety_score: float | None
    health: Json | None
    # As whoever began its teardown gave it. A run of another user's, or a sweep, may finish it.
    teardown_reason: str | None
    # The aliases that send it traffic, and those that a rollback would return to it. Each of the
    # latter has the time until which it must stay deployed for that.
    aliases: list[str]
    candidate_of: list[str]
    rollback_of: dict[str, float]
    # The pending and deployed blends that it is a member of. For them it keeps its service.
    blends: list[str]

    @property
    def is_served(self) -> bool:
        """It should answer just now: to callers, or at least to a blend."""
        return self.status == "deployed" or (self.status == "inactive" and bool(self.blends))

    @property
    def waiting_for(self) -> str | None:
        return (self.progress or {}).get(WAITING_FOR)

    @property
    def endpoint(self) -> str | None:
        return self.service.endpoint if self.service else None

    @property
    def addresses(self) -> list[str]:
        """Of its service's replicas."""
        return (self.service.addresses or []) if self.service else []

    @property
    def adapter_name(self) -> str | None:
        """It has the attempt, so that a late removal cannot hit a redeploy."""
        return f"{self.id}-{self.service_attempt}" if self.adapter_reference else None

    @property
    def gpu_hours(self) -> float:
        unsettled = self.service.unsettled_share(time.time()) if self.service else 0
        return (self.gpu_seconds + unsettled) / 3600

    @property
    def artifact_references(self) -> list[str]:
        return [uri for uri in (self.artifact_reference, self.adapter_reference) if uri]

    @property
    def alias_claim(self) -> str | None:
        """Why an alias keeps it from being taken down."""
        if self.aliases:
            return f"the alias {' and '.join(self.aliases)} uses it"
        for name, until in self.rollback_of.items():
            if until > time.time():
                return f"the alias {name} keeps it for a rollback until {iso_time(until)}"
        return None

    @property
    def is_spared(self) -> bool:
        """Only a person may deactivate it, if anyone."""
        return self.pinned or self.alias_claim is not None

    @property
    def holds_last_copy(self) -> bool:
        """A teardown was called off, because its source no longer has its weights."""
        return self.stage is None and (self.error or {}).get("stage") == TEARING_DOWN

    @property
    def keeps_its_weights(self) -> bool:
        return self.is_spared or self.holds_last_copy or bool(self.rollback_of or self.blends)

    def result_of(self, check: str) -> Json | None:
        return self.reports[check].result if check in self.reports else None


def read_submissions(connection: Connection, query: Select[Any]) -> list[Submission]:
    rows = connection.execute(query).mappings().all()
    names = {row.service_reference for row in rows} - {None}
    found = read_services(connection, services.c.name.in_(names)) if names else []
    held = {service.name: service for service in found}
    reports = read_reports(connection, [row.id for row in rows])
    aliases, blends = read_aliases(connection), read_blends(connection)
    return [
        Submission(
            **row,
            service=held.get(row.service_reference),
            reports=reports[row.id],
            blends=blends[row.id],
            aliases=[
                each.name for each in aliases if row.id in (each.submission_id, each.candidate)
            ],
            candidate_of=[each.name for each in aliases if each.candidate == row.id],
            rollback_of={
                each.name: each.previous_until for each in aliases if each.previous == row.id
            },
        )
        for row in rows
    ]


def fetch(connection: Connection, submission_id: str, *, lock: bool = False) -> Submission:
    query = select(submissions).where(submissions.c.id == submission_id.replace("\0", "\ufffd"))
    if not (found := read_submissions(connection, query.with_for_update() if lock else query)):
        raise NotFoundError(f"There is no submission {submission_id}.", "`paddock list` shows all.")
    return found[0]


@dataclass
class Change:
    """A submission whose row is locked, so what is read from it holds until the commit."""

    connection: Connection
    submission: Submission
    announcements: list[tuple[Status, str]] = field(default_factory=list)

    def set(self, **columns: Any) -> None:
        row = update(submissions).where(submissions.c.id == self.submission.id)
        self.connection.execute(row.values(columns))
        self.submission = self.submission.model_copy(update=columns)

    def move(self, status: Status, reason: str, **columns: Any) -> None:
        current = self.submission
        if status not in TRANSITIONS[current.status]:
            raise ConflictError(f"{current.id} is {current.status}, and cannot become {status}.")
        idle = {"stage": None, "stage_started_at": None, "progress": None, "queued_at": None}
        self.set(status=status, status_at=time.time(), **(idle | columns))
        self.announce(reason)

    def announce(self, reason: str) -> None:
        current = self.submission
        self._add_event(
            "status", current.status_at, f"status is now {current.status} due to", reason
        )

    def note(self, kind: EventKind, reason: str) -> None:
        """An event that leaves the status as it is."""
        self._add_event(kind, time.time(), "is", reason)

    def _add_event(self, kind: EventKind, moment: float, lead: str, reason: str) -> None:
        current, reason = self.submission, redact(reason).replace("\0", "\ufffd")
        event = {"time": moment, "kind": kind, "status": current.status, "reason": reason}
        self.connection.execute(insert(events).values(submission_id=current.id, **event))
        line = f"{current.id} {lead} {reason}"
        append_line(self.connection, current.id, line)
        self.announcements.append((current.status, line))

    def log(self, webhook: Webhook) -> None:
        """Call after the commit, so that no log tells of a change that was undone."""
        for status, line in self.announcements:
            logger.info("%s", line, extra={"in_ledger": True})
            webhook.post(self.submission.id, status, line)


@contextlib.contextmanager
def changing(database: Database, submission_id: str, exclusive: bool = False) -> Iterator[Change]:
    with database.write(exclusive=exclusive) as connection:
        change = Change(connection, fetch(connection, submission_id, lock=True))
        yield change
    change.log(database.webhook)
