"""The record: a submission as the gateway and the command line show it."""

from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

from pydantic import BaseModel

from paddock.ledger.entries import ReportState, ServiceState
from paddock.ledger.evaluations import Score
from paddock.ledger.state import Json, Status, Submission, iso_time
from paddock.ledger.submissions import Event
from paddock.ledger.usage import TokenUsage
from paddock.settings import Settings


class Record(BaseModel, protected_namespaces=()):
    submission_id: str
    service_name: str
    status: Status
    timestamp: str
    us_pacific_date: str
    developer_uid: str
    is_internal_developer: bool
    model_name: str
    display_name: str
    model_repo: str
    language_model: str
    model_group: str
    revision: str | None
    submission_type: str = "basic"
    engine: str | None
    model_architecture: str | None
    model_num_parameters: int | None
    model_size: str | None
    best_of: int
    max_input_tokens: int
    max_output_tokens: int
    reward_model: str
    generation_params: Json
    formatter: str | Json
    request: Json
    pinned: bool
    aliases: list[str]
    # Those of its aliases in which it only has a share.
    candidate_of: list[str]
    blends: list[str]
    tags: dict[str, str]
    # The selection in which it is a candidate.
    selection_id: str | None = None
    # By the name of the set.
    scores: dict[str, Score] = {}
    usage: TokenUsage = TokenUsage()
    run_id: str
    stage: str | None
    stage_seconds: dict[str, float]
    progress: Json | None
    waiting_for: str | None
    error: Json | None
    warnings: list[str] = []
    artifact: Json | None
    has_service: bool
    service_state: ServiceState | None = None
    replicas: int = 0
    # How long its service took to start last time, and why it is down or short of a replica.
    wake_seconds: float | None = None
    service_fault: str | None = None
    shared_with: list[str]
    gpu_hours: float
    checks: dict[str, ReportState]
    stress: Json | None = None
    fluency: Json | None = None
    safety: Json | None = None
    profile: Json | None = None
    health: Json | None
    family_friendly_score: float | None = None
    family_friendly_standard_error: float | None = None
    ranking_group: str = "single"
    ineligible_reason: str | None = None
    num_battles: int = 0
    num_wins: float = 0
    win_ratio: float | None = None
    celo_rating: float | None = None
    celo_interval: tuple[float, float] | None = None
    # Ratings can be compared only within one group. The one with the most deployed models is 0.
    celo_group: int | None = None
    # It has a rating, from too few battles to be ranked.
    provisional: bool = False
    vote_sources: dict[str, int] = {}
    events: list[Json]


def model_size(parameters: int) -> str:
    for unit, size in (("B", 1e9), ("M", 1e6)):
        if parameters >= 0.9995 * size:
            count = parameters / size
            return f"{round(count, 1 if count < 10 else None):g}{unit}"
    return f"{round(parameters / 1e3)}K"


def build_record(
    submission: Submission, events: list[Event], settings: Settings, **more: Any
) -> Record:
    request, checkpoint = submission.request.model_dump(mode="json"), submission.checkpoint or {}
    params = submission.request.generation_params
    parameters = checkpoint.get("num_parameters")
    name = submission.request.model_name or submission.id
    day = datetime.fromtimestamp(submission.created_at, ZoneInfo("America/Los_Angeles")).date()
    # Fields that the row or the request holds under the same name, such as `stage` or `engine`.
    fields = request | vars(submission)
    fields |= {check: report.result for check, report in submission.reports.items()}
    service = submission.service
    fields |= {
        "submission_id": submission.id,
        "timestamp": iso_time(submission.status_at),
        "us_pacific_date": day.isoformat(),
        "is_internal_developer": submission.developer_uid in settings.internal_developers,
        "submission_type": "blend"
        if request["blend"]
        else "endpoint"
        if request["endpoint"]
        else "basic",
        "ranking_group": "blended" if request["blend"] else "single",
        "model_name": name,
        "display_name": name,
        "language_model": submission.model_repo,
        "model_group": submission.model_repo[:24],
        "model_architecture": checkpoint.get("architecture"),
        "model_num_parameters": parameters,
        "warnings": checkpoint.get("warnings", [])
        + (fields.get("fluency") or {}).get("problems", []),
        "model_size": model_size(parameters) if parameters else None,
        "best_of": params.best_of,
        "max_input_tokens": params.max_input_tokens,
        "max_output_tokens": params.max_output_tokens,
        "request": request,
        "progress": None if submission.waiting_for else submission.progress,
        "waiting_for": submission.waiting_for,
        "family_friendly_score": submission.safety_score,
        "family_friendly_standard_error": (fields.get("safety") or {}).get("standard_error"),
        "service_name": service.name if service else submission.service_name,
        "has_service": service is not None,
        "shared_with": [each for each in service.holders if each != submission.id]
        if service
        else [],
        "gpu_hours": round(submission.gpu_hours, 4),
        "checks": {
            check: report.state
            for check, report in submission.reports.items()
            if report.state != "waiting" or submission.status == "deployed"
        },
        "events": [{**vars(event), "time": iso_time(event.time)} for event in events],
    }
    if service:
        fields |= {name: getattr(service, name) for name in ("service_state", "replicas")}
        fields["wake_seconds"] = service.wake_seconds and round(service.wake_seconds, 1)
        fields["service_fault"] = (service.fault or {}).get("detail")
    return Record.model_validate(fields | more)
