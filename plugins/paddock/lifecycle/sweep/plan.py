"""Decide what a sweep will do. Nothing here reads or changes anything."""

from collections.abc import Iterator
from typing import Literal

from pydantic import BaseModel

from paddock.arena.rating import Rating
from paddock.arena.retirement import Verdict
from paddock.ledger.state import LIVE, TEARING_DOWN, Submission
from paddock.lifecycle.sweep.survey import Survey

# A registered submission has this long for its run to appear, and a leftover to find its owner.
SAFE_SECONDS = 300
_MAX_STRANGERS = 200
Kind = Literal[
    "deactivate",
    "tear_down",
    "roll_back",
    "prepare_again",
    "delete_service",
    "delete_artifact",
    "abort_uploads",
]


class Action(BaseModel):
    # Stored plans also have `bring_back`, `restart` and `alert`.
    kind: Kind | str
    reason: str
    submission_id: str | None = None
    # The deployment that the action was planned for. It leaves a later one alone.
    attempt: int = 0
    uri: str | None = None
    # One that no submission holds. `attempt` is then the service's.
    service: str | None = None
    outcome: Literal["done", "skipped", "failed"] | None = None
    error: str | None = None

    @property
    def subject(self) -> str:
        return str(self.submission_id or self.uri or self.service)


class Evidence(BaseModel):
    submission_id: str
    retire: bool
    reason: str
    place: int | None
    rating: float | None
    interval: tuple[float, float] | None
    trial_battles: int
    gap: float | None
    bound: float | None


class ServiceFate(BaseModel):
    name: str
    gpus: int
    # Who still holds it once the plan is carried out, blends too. With none, its GPUs are freed.
    kept_by: list[str]


class SweepPlan(BaseModel, extra="allow"):
    time: float
    dry_run: bool
    models: list[Evidence]
    actions: list[Action]
    services: list[ServiceFate] = []
    # What this ledger never recorded. It is left alone.
    strangers: list[str]
    problems: list[str]


def _action(kind: Kind, submission: Submission, reason: str) -> Action:
    return Action(kind=kind, reason=reason, submission_id=submission.id, attempt=submission.attempt)


def _for_pending(submission: Submission, seen: Survey) -> Iterator[Action]:
    state = seen.runs.get(submission.id)
    if state == "ended":
        yield _action("roll_back", submission, "its run ended without deploying it")
    elif state == "absent" and seen.time - submission.status_at > SAFE_SECONDS:
        yield _action("roll_back", submission, "Airflow has no run for it")


def _for_idle(
    submission: Submission, seen: Survey, grace_hours: float, unfinished: set[str]
) -> Iterator[Action]:
    if submission.stage == TEARING_DOWN:
        yield _action("tear_down", submission, "the sweep finishing its teardown")
    elif (
        not submission.keeps_its_weights and seen.time - submission.status_at >= grace_hours * 3600
    ):
        yield _action("tear_down", submission, f"the end of its {grace_hours:g} hours of grace")
    elif not submission.blends and (
        submission.service or unfinished.intersection(submission.artifact_references)
    ):
        yield _action("delete_service", submission, f"it is {submission.status}")


def _for_services(seen: Survey, strangers: list[str]) -> Iterator[Action]:
    for listed in seen.services:
        recorded = seen.recorded.get(listed.name)
        # A later attempt than the ledger knows of means that the ledger is a restored backup.
        if (
            listed.installation != seen.installation
            or not recorded
            or listed.attempt > recorded.attempt
        ):
            strangers.append(f"service {listed.name}")
        elif recorded.state == "gone":
            reason = "nothing uses it"
            yield Action(
                kind="delete_service", reason=reason, service=listed.name, attempt=listed.attempt
            )


def _for_artifacts(seen: Survey, strangers: list[str]) -> Iterator[Action]:
    used = {uri for each in seen.submissions for uri in each.artifact_references}
    being_written = {
        uri for each in seen.with_status("pending") for uri in each.artifact_references
    }
    uploading = set(seen.uploading)
    for artifact in seen.artifacts:
        is_leased = (artifact.lease_expires_at or 0) > seen.time
        if is_leased or seen.time - artifact.created_at < SAFE_SECONDS:
            continue
        if artifact.uri not in used:
            yield Action(kind="delete_artifact", uri=artifact.uri, reason="nothing uses it")
        elif artifact.uri in uploading and artifact.uri not in being_written:
            yield Action(kind="abort_uploads", uri=artifact.uri, reason="nothing is writing it")
    recorded = {artifact.uri for artifact in seen.artifacts}
    strangers += [f"artifact {uri}" for uri in sorted({*seen.stored, *uploading} - recorded)]


def _fates(seen: Survey, actions: list[Action]) -> list[ServiceFate]:
    leaving = {each.submission_id for each in actions if each.kind in ("deactivate", "roll_back")}
    staying = {each.id for each in seen.submissions if each.status in LIVE} - leaving
    held = {each.service.name: each.service for each in seen.submissions if each.service}
    blends = {each.id: each.blends for each in seen.submissions}

    def keepers(holders: list[str]) -> list[str]:
        users = [*holders, *(blend for name in holders for blend in blends.get(name, ()))]
        return [name for name in dict.fromkeys(users) if name in staying]

    return [
        ServiceFate(name=name, gpus=each.gpus, kept_by=keepers(each.holders))
        for name, each in sorted(held.items())
    ]


def _evidence(verdict: Verdict, rating: Rating | None) -> Evidence:
    rated = {"rating": rating and rating.rating, "interval": rating and rating.interval}
    return Evidence.model_validate(vars(verdict) | rated | {"submission_id": verdict.name})


def make_plan(
    seen: Survey,
    verdicts: list[Verdict],
    ratings: dict[str, Rating],
    *,
    grace_hours: float,
    dry_run: bool,
) -> SweepPlan:
    losers = {verdict.name: verdict.reason for verdict in verdicts if verdict.retire}
    unfinished = {artifact.uri for artifact in seen.artifacts if not artifact.complete}
    actions: list[Action] = []
    strangers: list[str] = []
    for submission in seen.submissions:
        if submission.id in losers:
            actions.append(_action("deactivate", submission, losers[submission.id]))
        elif submission.status == "pending":
            actions += _for_pending(submission, seen)
        elif submission.id in seen.lacking_weights:
            lost = "its weights are missing from the store"
            actions.append(_action("prepare_again", submission, lost))
        elif not submission.is_served:
            actions += _for_idle(submission, seen, grace_hours, unfinished)
    actions += _for_services(seen, strangers)
    actions += _for_artifacts(seen, strangers)
    if (more := len(strangers) - _MAX_STRANGERS) > 0:
        strangers[_MAX_STRANGERS:] = [f"{more} more"]
    return SweepPlan(
        time=seen.time,
        dry_run=dry_run,
        models=[_evidence(verdict, ratings.get(verdict.name)) for verdict in verdicts],
        # Whatever frees GPUs or repairs a model comes before what only frees storage.
        actions=sorted(actions, key=lambda a: a.kind in ("tear_down", "delete_artifact")),
        services=_fates(seen, actions),
        strangers=strangers,
        problems=seen.problems,
    )
