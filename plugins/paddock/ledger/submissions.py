"""Find submissions, and make the changes of status that no run owns."""

import contextlib
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, func, select

from paddock.errors import ConflictError, PermanentError
from paddock.ledger.database import Database
from paddock.ledger.entries import read_blends
from paddock.ledger.schema import events, runs, submissions
from paddock.ledger.state import (
    TEARING_DOWN,
    Change,
    EventKind,
    Json,
    Status,
    Submission,
    changing,
    fetch,
    iso_time,
    read_submissions,
)
from paddock.redaction import redact
from paddock.submission.request import Request, Tagged

# Raises if the submission may not be changed.
Check = Callable[[Submission], object]


@dataclass(frozen=True)
class Event:
    time: float
    status: Status
    reason: str
    kind: EventKind


class Summary(NamedTuple):
    """As much of a submission as the leaderboard needs to sort and filter."""

    id: str
    status: Status
    model_name: str | None
    model_repo: str
    developer_uid: str
    created_at: float
    median_latency: float | None
    safety_score: float | None
    tags: dict[str, str] | None


def _having(status: Status | None) -> list[ColumnElement[bool]]:
    return [submissions.c.status == status] if status else []


def matching(
    tags: Sequence[tuple[str, str | None]], run_id: str | None, **columns: str | None
) -> list[ColumnElement[bool]]:
    """A tag whose value is None may have any, and so may a column."""
    conditions = [
        submissions.c[name] == value for name, value in columns.items() if value is not None
    ]
    for key, value in tags:
        stored = submissions.c.request[("tags", key)].as_string()
        conditions.append(stored.is_not(None) if value is None else stored == value)
    if run_id is not None:
        conditions.append(submissions.c.id.in_(select(runs.c.submission_id).filter_by(id=run_id)))
    return conditions


def _require_unclaimed(submission: Submission) -> None:
    if claim := submission.alias_claim:
        raise ConflictError(
            f"{submission.id} cannot be taken down: {claim}.",
            "Promote another model, or remove the alias with `paddock unalias`.",
        )


def _require_deactivatable(submission: Submission) -> None:
    _require_unclaimed(submission)
    if (status := submission.status) not in ("deployed", "inactive"):
        raise ConflictError(
            f"{submission.id} is {status}, and only a deployed model can be deactivated.",
            "Tear it down to cancel it." if status == "pending" else None,
        )


def require_unused(submission: Submission, going_too: Collection[str] = ()) -> None:
    """Raise if an alias or a blend keeps it from being torn down."""
    _require_unclaimed(submission)
    if blends := [name for name in submission.blends if name not in going_too]:
        raise ConflictError(
            f"{submission.id} cannot be torn down: the blend {blends[0]} uses it.",
            "Deactivate that blend first.",
        )


def _earlier_error(submission: Submission) -> Json | None:
    error = submission.error
    return error["earlier"] if error and error["stage"] == TEARING_DOWN else error


@dataclass(frozen=True)
class Submissions:
    database: Database

    def get(self, submission_id: str) -> Submission:
        with self.database.read() as connection:
            return fetch(connection, submission_id)

    def where(
        self, *conditions: ColumnElement[bool], limit: int | None = None, offset: int = 0
    ) -> list[Submission]:
        """The newest first."""
        query = select(submissions).where(*conditions).limit(limit).offset(offset)
        query = query.order_by(submissions.c.created_at.desc(), submissions.c.id)
        with self.database.read() as connection:
            return read_submissions(connection, query)

    def with_status(self, *statuses: Status) -> list[Submission]:
        return self.where(submissions.c.status.in_(statuses))

    def named(self, submission_ids: Collection[str]) -> list[Submission]:
        """In the order given."""
        found = {each.id: each for each in self.where(submissions.c.id.in_(submission_ids))}
        return [found[name] for name in submission_ids]

    def keeping(self, uri: str) -> list[Submission]:
        """Those that refer to the artifact, and are not being torn down."""
        column = submissions.c
        found = self.where((column.artifact_reference == uri) | (column.adapter_reference == uri))
        return [each for each in found if each.stage != TEARING_DOWN]

    def version_before(self, later: Submission) -> Submission | None:
        column = submissions.c
        found = self.where(
            column.model_repo == later.model_repo, column.version == later.version - 1
        )
        return next(iter(found), None)

    def with_running_service(self) -> list[Submission]:
        """Those whose server should answer just now."""
        found = self.where(submissions.c.service_reference.is_not(None))
        return [each for each in found if each.is_served]

    def hosted_answerers(self) -> dict[str, set[str]]:
        """For each model that needs services, the submissions that hold them."""
        column = submissions.c
        holding = select(column.id).where(column.service_reference.is_not(None))
        with self.database.read() as connection:
            found = {name: {name} for name in connection.scalars(holding)}
            for member, blends in read_blends(connection).items():
                for blend in blends if member in found else ():
                    found.setdefault(blend, set()).add(member)
        return found

    def public(self) -> list[Submission]:
        """The deployed models that users may meet: all but a selection's candidates."""
        return self.where(submissions.c.status == "deployed", submissions.c.selection_id.is_(None))

    def summaries(self, status: Status | None = None) -> list[Summary]:
        """A selection's candidates are left out."""
        query = select(*submissions.c[Summary._fields[:-1]], submissions.c.request["tags"])
        query = query.where(*_having(status), submissions.c.selection_id.is_(None))
        with self.database.read() as connection:
            return list(map(Summary._make, connection.execute(query)))

    def page(
        self, status: Status | None, limit: int, offset: int, *more: ColumnElement[bool]
    ) -> tuple[list[Submission], int]:
        conditions = [*_having(status), *more]
        with self.database.read() as connection:
            count = select(func.count()).select_from(submissions).where(*conditions)
            total = connection.execute(count).scalar_one()
        return self.where(*conditions, limit=limit, offset=offset), total

    def count_failures(self, since: float) -> int:
        query = select(func.count()).where(
            events.c.kind == "status", events.c.status == "failed", events.c.time > since
        )
        with self.database.read() as connection:
            return connection.execute(query).scalar_one()

    def events(self, submission_ids: Collection[str]) -> dict[str, list[Event]]:
        query = select(events).where(events.c.submission_id.in_(submission_ids))
        found = defaultdict(list)
        with self.database.read() as connection:
            for row in connection.execute(query.order_by(events.c.id)):
                found[row.submission_id].append(Event(row.time, row.status, row.reason, row.kind))
        return found

    def update(self, submission_id: str, **columns: Any) -> Submission:
        with changing(self.database, submission_id) as change:
            change.set(**columns)
        return change.submission

    def tag(self, submission_id: str, changes: Mapping[str, object]) -> None:
        """A value of None removes its tag."""
        with changing(self.database, submission_id) as change:
            request = change.submission.request
            merged = {
                key: value
                for key, value in {**request.tags, **changes}.items()
                if value is not None
            }
            change.set(
                request=request.model_dump(mode="json")
                | Tagged.parse({"tags": merged}).model_dump()
            )

    def scale(self, submission_id: str, bounds: Mapping[str, int | None]) -> None:
        """Change `min_replicas`, `max_replicas` or both."""
        with changing(self.database, submission_id) as change:
            request = change.submission.request.model_dump(mode="json") | dict(bounds)
            checked = Request.parse(request)
            change.set(request=request, **{name: getattr(checked, name) for name in bounds})

    @contextlib.contextmanager
    def _changing_all(self, ids: Collection[str], *checks: Check) -> Iterator[list[Change]]:
        """Change all in one transaction, or raise one error that names each that fails a check."""
        changes, refusals = [], []
        with self.database.write(exclusive=len(ids) > 1) as connection:
            for name in dict.fromkeys(ids):
                try:
                    changes.append(Change(connection, fetch(connection, name, lock=True)))
                    for check in checks:
                        check(changes[-1].submission)
                except PermanentError as error:
                    refusals.append(error)
            if refusals:
                lines = [each.message for each in refusals] + ["Nothing changed."] * (len(ids) > 1)
                hints = dict.fromkeys(each.hint for each in refusals if each.hint)
                raise type(refusals[0])("\n".join(lines), " ".join(hints) or None)
            yield changes
        for change in changes:
            change.log(self.database.webhook)

    def deactivate(self, submission_id: str, reason: str) -> Submission:
        return self.deactivate_all([submission_id], reason)[0]

    def deactivate_all(self, ids: Collection[str], reason: str, *checks: Check) -> list[Submission]:
        with self._changing_all(ids, *checks, _require_deactivatable) as changes:
            for change in changes:
                if change.submission.status == "deployed":
                    change.move("inactive", reason)
        return [change.submission for change in changes]

    def retire(self, submission_id: str, attempt: int, reason: str) -> bool:
        """Deactivate on a verdict, unless the model is spared or has been redeployed since."""
        with changing(self.database, submission_id) as change:
            current = change.submission
            if (current.status, current.attempt, current.is_spared) == ("deployed", attempt, False):
                change.move("inactive", reason)
        return (change.submission.status, current.attempt) == ("inactive", attempt)

    def expire(self, submission_id: str, attempt: int) -> bool:
        """Begin a teardown for age, unless the model has been pinned or redeployed since."""
        with changing(self.database, submission_id) as change:
            current = change.submission
            is_idle = current.status in ("inactive", "failed") and not current.keeps_its_weights
            if is_idle and current.attempt == attempt:
                change.set(stage=TEARING_DOWN)
        return change.submission.stage == TEARING_DOWN

    def pin(self, submission_id: str, pinned: bool) -> None:
        with changing(self.database, submission_id) as change:
            current = change.submission
            if pinned and (current.status == "torndown" or current.stage == TEARING_DOWN):
                raise ConflictError(f"{submission_id} is torn down, so a pin cannot keep it.")
            change.set(pinned=pinned)

    def battle_failed(self, submission_id: str, message: str) -> None:
        with changing(self.database, submission_id) as change:
            count = (change.submission.health or {}).get("failed_battles", 0) + 1
            last = {"last_error": redact(message), "last_failure": iso_time(time.time())}
            change.set(health={"failed_battles": count, **last})

    def begin_teardown(self, submission_id: str, reason: str) -> Submission:
        return self.begin_teardowns([submission_id], reason)[0]

    def begin_teardowns(
        self, ids: Collection[str], reason: str, *checks: Check
    ) -> list[Submission]:
        """From here on nothing can redeploy them, and a sweep finishes what is cut short."""
        with self._changing_all(ids, *checks, lambda each: require_unused(each, ids)) as changes:
            for change in changes:
                if (current := change.submission).status == "pending":
                    message = f"Cancelled by {reason}."
                    error = {"stage": current.stage, "message": message, "hint": None}
                    change.move("failed", reason, error=current.error or error)
                elif current.status == "deployed":
                    change.move("inactive", reason)
                if current.status != "torndown":
                    change.set(
                        stage=TEARING_DOWN,
                        error=_earlier_error(change.submission),
                        teardown_reason=current.teardown_reason or reason,
                    )
        return [change.submission for change in changes]

    def finish_teardown(self, submission_id: str, reason: str) -> Submission:
        with changing(self.database, submission_id) as change:
            if change.submission.stage == TEARING_DOWN:
                change.move(
                    "torndown",
                    change.submission.teardown_reason or reason,
                    error=_earlier_error(change.submission),
                )
        return change.submission

    def teardown_failed(self, submission_id: str, error: Json, *, call_off: bool = False) -> None:
        """Show why, until the next try. The error that failed the submission is kept for then.

        After `call_off`, it can be redeployed again, and no sweep makes another try.
        """
        with changing(self.database, submission_id) as change:
            if change.submission.stage == TEARING_DOWN:
                change.set(error={**error, "earlier": _earlier_error(change.submission)})
                if call_off:
                    change.set(stage=None, teardown_reason=None)
