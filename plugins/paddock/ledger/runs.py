"""The changes that a run of `paddock_submission` makes, each only while it owns its submission."""

import contextlib
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import Connection, func, insert, or_, select, update

from paddock.errors import ConflictError, NotFoundError, PermanentError, summary_of
from paddock.ledger.database import Database
from paddock.ledger.logs import append_line
from paddock.ledger.reports import Reports
from paddock.ledger.schema import blend_members, installation, runs, submissions
from paddock.ledger.state import (
    LIVE,
    QUEUED,
    ROLLBACK,
    TEARING_DOWN,
    WAITING_FOR,
    Change,
    Json,
    Submission,
    changing,
    fetch,
)
from paddock.redaction import redact
from paddock.submission import names
from paddock.submission.request import Request
from paddock.submission.schema import FieldError


class OwnershipLostError(PermanentError):
    """The run was cancelled, rolled back or overtaken, and must not act any more."""


class QuotaError(PermanentError):
    pass


@dataclass(frozen=True)
class Run:
    id: str
    submission_id: str
    attempt: int
    deployed: bool = False
    # It was recorded by the very call that gave it.
    is_new: bool = field(default=False, compare=False)

    def is_current(self, submission: Submission) -> bool:
        return submission.run_id == self.id and submission.status == "pending"

    def check(self, submission: Submission) -> Submission:
        if not self.is_current(submission) or submission.stage == ROLLBACK:
            state = "being rolled back" if self.is_current(submission) else submission.status
            raise OwnershipLostError(
                f"This run no longer owns {submission.id}, which is {state}.",
                f"To try again, run `paddock redeploy {submission.id}`, or resubmit it.",
            )
        return submission


def _find(connection: Connection, run_id: str) -> Run | None:
    row = connection.execute(select(runs).where(runs.c.id == run_id)).mappings().first()
    return Run(**row) if row else None


def _record(connection: Connection, submission: Submission) -> Run:
    row = {"id": submission.run_id, "submission_id": submission.id, "attempt": submission.attempt}
    connection.execute(insert(runs).values(**row, deployed=False))
    return Run(submission.run_id, submission.id, submission.attempt, is_new=True)


def _lock_members(connection: Connection, request: Request) -> list[str]:
    """Once a member is inactive no blend can take it, so its service can be given up safely."""
    ids = sorted(request.blend.weights) if request.blend else []
    for name in ids:
        try:
            member = fetch(connection, name, lock=True)
        except NotFoundError:
            raise FieldError({"blend": f"there is no submission {name}"}) from None
        if member.request.blend or member.status != "deployed":
            state = "a blend itself" if member.request.blend else f"{member.status}, not deployed"
            raise FieldError({"blend": f"its member {name} is {state}"})
    return ids


def _deploy_again(change: Change, run_id: str, reason: str) -> Run:
    _lock_members(change.connection, change.submission.request)
    attempt = change.submission.attempt + 1
    change.move(
        "pending",
        reason,
        run_id=run_id,
        attempt=attempt,
        stage_seconds={},
        error=None,
        selection_id=None,
    )
    return _record(change.connection, change.submission)


def _fail(change: Change, error: Json) -> None:
    change.move("failed", f"an error in {error['stage']}: {summary_of(error['message'])}")


def _next_names(connection: Connection, model_repo: str) -> Json:
    column = submissions.c
    latest = select(func.max(column.version)).where(column.model_repo == model_repo)
    replaced = connection.scalar(select(installation.c.replaced_versions)) or {}
    version = max(connection.scalar(latest) or 0, replaced.get(model_repo, 0))
    while True:
        version += 1
        submission_id = names.submission_id(model_repo, version)
        service = names.service_name(submission_id)
        taken = select(column.id).where(
            or_(column.id == submission_id, column.service_name == service)
        )
        if connection.scalar(taken) is None:
            return {"id": submission_id, "service_name": service, "version": version}


def _check_quota(
    connection: Connection, developer: str, max_live: int | None, more: int = 1
) -> None:
    live = select(func.count()).where(
        submissions.c.developer_uid == developer, submissions.c.status.in_(LIVE)
    )
    if max_live is not None and (room := max_live - connection.execute(live).scalar_one()) < more:
        state = f"has room for {room}, not {more}, under" if room > 0 else "has reached"
        raise QuotaError(
            f"{developer} {state} the limit of {max_live} pending or deployed submissions.",
            "Deactivate one, or ask an admin to raise PADDOCK_MAX_LIVE_SUBMISSIONS.",
        )


@dataclass(frozen=True)
class Runs:
    database: Database

    def find(self, run_id: str) -> Run | None:
        with self.database.read() as connection:
            return _find(connection, run_id)

    def require_room(self, developer: str, max_live: int | None, count: int) -> None:
        with self.database.read() as connection:
            _check_quota(connection, developer, max_live, count)

    def register(
        self,
        run_id: str,
        request: Request,
        max_live: int | None = None,
        by: str | None = None,
        **columns: Any,
    ) -> Run:
        """Make the next version of the repo, unless this run has already done so.

        With an `error` among the further `columns`, it is failed from the start.
        """
        assert request.developer_uid is not None
        with self.database.write(exclusive=True) as connection:
            if run := _find(connection, run_id):
                return run
            _check_quota(connection, request.developer_uid, max_live)
            members = _lock_members(connection, request)
            identity, now = _next_names(connection, request.model_repo), time.time()
            connection.execute(
                insert(submissions).values(
                    **identity,
                    **columns,
                    model_repo=request.model_repo,
                    model_name=request.model_name,
                    min_replicas=request.min_replicas,
                    max_replicas=request.max_replicas,
                    developer_uid=request.developer_uid,
                    request=request.model_dump(mode="json"),
                    created_at=now,
                    status="pending",
                    status_at=now,
                    pinned=False,
                    attempt=1,
                    run_id=run_id,
                    stage_seconds={},
                    gpus=0,
                )
            )
            for member in members:
                connection.execute(
                    insert(blend_members).values(member_id=member, blend_id=identity["id"])
                )
            change = Change(connection, fetch(connection, identity["id"]))
            change.announce(f"submission by {by or request.developer_uid}")
            if error := change.submission.error:
                _fail(change, error)
            run = _record(connection, change.submission)
        change.log(self.database.webhook)
        return run

    def redeploy(
        self, run_id: str, submission_id: str, by: str, max_live: int | None = None
    ) -> Run:
        with changing(self.database, submission_id, exclusive=True) as change:
            if run := _find(change.connection, run_id):
                return run
            current = change.submission
            if current.stage == TEARING_DOWN or current.status not in ("inactive", "failed"):
                state = "being torn down" if current.stage == TEARING_DOWN else current.status
                raise ConflictError(
                    f"{submission_id} is {state}. Only an inactive or failed model is redeployed.",
                    "Resubmit it to make a new version.",
                )
            if current.model_repo == names.REFUSED:
                raise ConflictError(
                    f"{submission_id} only records a refused conf.", "Submit a corrected request."
                )
            _check_quota(change.connection, current.developer_uid, max_live)
            return _deploy_again(change, run_id, f"redeploy by {by}")

    def prepare_again(self, run_id: str, submission_id: str, attempt: int) -> Run | None:
        """Redeploy a deployed model whose weights are lost. None if it has changed since."""
        with changing(self.database, submission_id, exclusive=True) as change:
            if run := _find(change.connection, run_id):
                return run
            if (change.submission.status, change.submission.attempt) != ("deployed", attempt):
                return None
            change.move("inactive", "the loss of its weights")
            return _deploy_again(change, run_id, "the sweep preparing its weights again")

    @contextlib.contextmanager
    def owning(self, run: Run, exclusive: bool = False) -> Iterator[Change]:
        with changing(self.database, run.submission_id, exclusive) as change:
            run.check(change.submission)
            yield change

    def check(self, run: Run) -> Submission:
        with self.database.read() as connection:
            return run.check(fetch(connection, run.submission_id))

    def update(self, run: Run, **columns: Any) -> Submission:
        with self.owning(run) as change:
            change.set(**columns)
        return change.submission

    def wait_for(self, run: Run, cause: str) -> bool:
        """Put the cause of a wait in the record and the log, or clear it. True if it is new."""
        cause = redact(cause)
        if (self.check(run).waiting_for or "") == cause:
            return False
        with self.owning(run) as change:
            change.set(progress={WAITING_FOR: cause} if cause else None)
            if cause:
                append_line(change.connection, run.submission_id, f"Waiting: {cause}")
        return bool(cause)

    def finish_stage(self, run: Run, name: str, seconds: float) -> None:
        """Not `owning`, because the last stage ends after the run has given its submission up."""
        with changing(self.database, run.submission_id) as change:
            if change.submission.run_id == run.id:
                timings = {**change.submission.stage_seconds, name: round(seconds, 3)}
                change.set(stage_seconds=timings, stage_started_at=None, progress=None)

    def mark_deployed(self, run: Run, checks_to_come: Iterable[str] = ()) -> None:
        with self.owning(run) as change:
            change.move("deployed", "passing the stress check", error=None)
            change.connection.execute(update(runs).where(runs.c.id == run.id).values(deployed=True))
            Reports(self.database).expect(change, checks_to_come)

    def begin_rollback(self, run: Run, message: str, hint: str | None = None) -> Submission | None:
        """Take the submission from the run's other tasks. The message is for want of a better."""
        with changing(self.database, run.submission_id) as change:
            current = change.submission
            if not run.is_current(current):
                return None
            stage = "deploy" if current.stage == QUEUED else current.stage or "register"
            error = current.error or {"stage": stage, "message": message, "hint": hint}
            change.set(stage=ROLLBACK, error=error, queued_at=None, progress=None)
        return change.submission

    def finish_rollback(self, run: Run) -> None:
        with changing(self.database, run.submission_id) as change:
            if run.is_current(change.submission) and (error := change.submission.error):
                _fail(change, error)
