"""A submission's row, and the one place where its status changes."""

import contextlib
import logging
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal

from pydantic import BaseModel
from sqlalchemy import Connection, insert, select, update

from paddock.errors import ConflictError, NotFoundError
from paddock.ledger.database import Database
from paddock.ledger.logs import append_line
from paddock.ledger.schema import events, submissions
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
WAITING_FOR = "waiting_for"
Json = dict[str, Any]


def iso_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")


class Submission(BaseModel, frozen=True, protected_namespaces=()):
    id: str
    service_name: str
    model_repo: str
    version: int
    developer_uid: str
    request: Request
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
    service: Json | None
    gpus: int
    queued_at: float | None
    # Set before a service is made and cleared once it is gone, so null means that there is none.
    service_attempt: int | None
    endpoint: str | None
    stress: Json | None
    safety: Json | None
    profile: Json | None
    health: Json | None

    @property
    def waiting_for(self) -> str | None:
        return (self.progress or {}).get(WAITING_FOR)

    @property
    def safety_score(self) -> float | None:
        return _copies({"safety": self.safety})["safety_score"]


def _copies(columns: Json) -> dict[str, float | None]:
    copies = {}
    if "stress" in columns:
        copies["median_latency"] = (columns["stress"] or {}).get("percentiles", {}).get("50")
    if "safety" in columns:
        copies["safety_score"] = (columns["safety"] or {}).get("score")
    return copies


def fetch(connection: Connection, submission_id: str, *, lock: bool = False) -> Submission:
    query = select(submissions).where(submissions.c.id == submission_id.replace("\0", "\ufffd"))
    row = connection.execute(query.with_for_update() if lock else query).mappings().first()
    if row is None:
        raise NotFoundError(f"There is no submission {submission_id}.", "`paddock list` shows all.")
    return Submission.model_validate(row)


@dataclass
class Change:
    """A submission whose row is locked, so what is read from it holds until the commit."""

    connection: Connection
    submission: Submission
    announcements: list[tuple[Status, str]] = field(default_factory=list)

    def set(self, **columns: Any) -> None:
        row = update(submissions).where(submissions.c.id == self.submission.id)
        self.connection.execute(row.values(columns | _copies(columns)))
        self.submission = self.submission.model_copy(update=columns)

    def move(self, status: Status, reason: str, **columns: Any) -> None:
        current = self.submission
        if status not in TRANSITIONS[current.status]:
            raise ConflictError(f"{current.id} is {current.status}, and cannot become {status}.")
        idle = {"stage": None, "stage_started_at": None, "progress": None, "queued_at": None}
        self.set(status=status, status_at=time.time(), **(idle | columns))
        self.announce(reason)

    def announce(self, reason: str) -> None:
        current, reason = self.submission, redact(reason).replace("\0", "\ufffd")
        self.connection.execute(
            insert(events).values(
                submission_id=current.id,
                time=current.status_at,
                status=current.status,
                reason=reason,
            )
        )
        line = f"{current.id} status is now {current.status} due to {reason}"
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
