"""Where the GPUs go."""

from typing import Literal

from fastapi import APIRouter
from pydantic import BaseModel

from paddock.gateway.auth import Viewer
from paddock.gateway.state import Current
from paddock.ledger.entries import ServiceEntry
from paddock.ledger.state import iso_time
from paddock.lifecycle.sweep.plan import SweepPlan

router = APIRouter(tags=["Models"])


class ServiceRecord(BaseModel):
    name: str
    # `down` is as the latest sweep saw it.
    state: Literal["starting", "ready", "down", "deleting"]
    gpus: int
    engine: str
    context_tokens: int
    takes_adapters: bool
    # No other submission will join it.
    is_closed: bool
    artifact: str
    since: str
    submissions: list[str]


class ServiceList(BaseModel):
    services: list[ServiceRecord]
    gpus: int
    max_gpus: int | None
    # The submissions that wait for GPUs, in their order.
    queued: list[str]


def _describe(service: ServiceEntry, in_outage: set[str]) -> ServiceRecord:
    states: dict[Literal["starting", "down", "deleting"], bool] = {
        "deleting": service.state == "deleting",
        "starting": service.endpoint is None,
        "down": in_outage.issuperset(service.holders),
    }
    return ServiceRecord(
        name=service.name,
        state=next((state for state, holds in states.items() if holds), "ready"),
        gpus=service.gpus,
        engine=service.engine,
        context_tokens=service.context_tokens,
        takes_adapters=service.max_adapter_rank > 0,
        is_closed=service.state != "open",
        artifact=service.artifact_uri,
        since=iso_time(service.created_at),
        submissions=service.holders,
    )


@router.get("/services")
def list_services(gateway: Current, _: Viewer) -> ServiceList:
    """Each service with its GPUs, its state and the submissions that share it."""
    ledger = gateway.ledger
    running, sweep = ledger.services.running(), ledger.sweeps.latest()
    plan = SweepPlan.model_validate(sweep) if sweep else None
    mended = (
        {each.submission_id for each in plan.actions if each.outcome == "done"} if plan else set()
    )
    in_outage = {name for name in plan.outages if name not in mended} if plan else set()
    waiting = [each for each in ledger.submissions.with_status("pending") if each.queued_at]
    return ServiceList(
        services=[_describe(each, in_outage) for each in running],
        gpus=sum(each.gpus for each in running),
        max_gpus=gateway.settings.max_gpus,
        queued=[each.id for each in sorted(waiting, key=lambda each: each.queued_at or 0)],
    )
