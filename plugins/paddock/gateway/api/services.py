"""Where the GPUs go, and sleeping, waking and scaling by hand."""

import asyncio
import time
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request
from pydantic import BaseModel

from paddock.errors import ConflictError, PaddockError
from paddock.gateway.api.bodies import Body, documented
from paddock.gateway.auth import Developer, Viewer, managed
from paddock.gateway.records import record
from paddock.gateway.state import Current, Gateway
from paddock.gateway.traffic import calls
from paddock.ledger.entries import ServiceEntry, ServiceState
from paddock.ledger.gpu_hours import GpuHours, read_gpu_hours
from paddock.ledger.record import Record
from paddock.ledger.state import iso_time
from paddock.ledger.tokens import Caller
from paddock.serving.loads import always_awake
from paddock.submission.request import Whole
from paddock.submission.schema import Document

router = APIRouter(tags=["Services"])


class ServiceRecord(BaseModel):
    name: str
    state: Literal["starting", "ready", "asleep", "down", "deleting"]
    service_state: ServiceState
    replicas: int
    gpus: int
    engine: str
    context_tokens: int
    takes_adapters: bool
    # No other submission will join it.
    is_closed: bool
    # Its weights in the store, or a reward model's repo.
    artifact: str
    since: str
    submissions: list[str]


class ServiceList(BaseModel):
    services: list[ServiceRecord]
    gpus: int
    max_gpus: int | None
    # The submissions that wait for GPUs, in their order.
    queued: list[str]


class Bounds(Document):
    min_replicas: Whole | None = None
    max_replicas: Whole | None = None


def _describe(service: ServiceEntry) -> ServiceRecord:
    state = {"awake": "ready", "waking": "starting"}.get(service.service_state, service.phase)
    described = {
        "state": "deleting" if service.state == "deleting" else state,
        "service_state": service.service_state,
        "takes_adapters": service.max_adapter_rank > 0,
        "is_closed": service.state != "open",
        "artifact": service.artifact_uri or service.definition["submission_id"],
        "since": iso_time(service.created_at),
        "submissions": service.holders,
    }
    return ServiceRecord.model_validate(vars(service) | described)


@router.get("/services")
def list_services(gateway: Current, _: Viewer) -> ServiceList:
    """Each service with its GPUs, its state and the submissions that share it."""
    running = gateway.ledger.services.running()
    waiting = [e for e in gateway.ledger.submissions.with_status("pending") if e.queued_at]
    return ServiceList(
        services=list(map(_describe, running)),
        gpus=sum(each.gpus for each in running),
        max_gpus=gateway.settings.max_gpus,
        queued=[each.id for each in sorted(waiting, key=lambda each: each.queued_at or 0)],
    )


@router.get("/gpu-hours")
def gpu_hours(
    gateway: Current, _: Viewer, days: Annotated[int | None, Query(gt=0, le=10**5)] = None
) -> GpuHours:
    """GPU hours used, busy and idle, by submission, developer, tag and day."""
    gateway.ledger.replicas.settle_all()
    return read_gpu_hours(gateway.ledger.database, days)


def _service_of(gateway: Gateway, caller: Caller, submission_id: str) -> ServiceEntry:
    submission = managed(gateway, caller, submission_id)
    if submission.status != "deployed" or submission.service is None:
        state = "not hosted here" if submission.status == "deployed" else submission.status
        raise ConflictError(f"{submission_id} is {state}, and has no service to change.")
    return submission.service


def _ask_to_sleep(gateway: Gateway, caller: Caller, submission_id: str) -> str:
    ledger, service = gateway.ledger, _service_of(gateway, caller, submission_id)
    served = always_awake(ledger)
    for each in ledger.submissions.named(service.holders):
        if each.id in served or each.request.min_replicas or each.status == "pending":
            cause = "an alias serves it" if each.id in served else "its min_replicas is above 0"
            cause = "it is being deployed" if each.status == "pending" else cause
            raise ConflictError(f"{each.id} keeps the service {service.name} awake: {cause}.")
    if not ledger.replicas.is_reconciled():
        raise PaddockError("No reconciler is running.", "`paddock doctor` says how to start one.")
    ledger.replicas.ask_to_sleep(service.name)
    return service.name


@router.post("/models/{submission_id}/sleep")
async def sleep(submission_id: str, gateway: Current, caller: Developer) -> Record:
    """Put its service to sleep, and answer once its requests and checks have ended and it is."""
    asked, ledger = time.time(), gateway.ledger
    name = await asyncio.to_thread(_ask_to_sleep, gateway, caller, submission_id)
    while time.time() - asked < gateway.settings.wake_timeout_seconds:
        service = (await asyncio.to_thread(ledger.services.named, name))[name]
        if not service.held_replicas or (service.replicas and service.phase_at > asked):
            break
        await asyncio.sleep(0.1)
    return await asyncio.to_thread(record, gateway, caller, submission_id)


@router.post("/models/{submission_id}/wake")
async def wake(submission_id: str, request: Request, gateway: Current, caller: Developer) -> Record:
    """Wake its service, and answer once it takes requests."""
    await request.body()
    service = await asyncio.to_thread(_service_of, gateway, caller, submission_id)
    gateway.responders.router.running.clear()
    await calls.while_connected(
        request, gateway.responders.router.wake(service.name, submission_id)
    )
    return await asyncio.to_thread(record, gateway, caller, submission_id)


@router.post("/models/{submission_id}/scale", openapi_extra=documented(Bounds))
def scale(submission_id: str, gateway: Current, caller: Developer, body: Body) -> Record:
    """Change its least and most replicas. A service follows the highest of its submissions'."""
    bounds = Bounds.parse(body).model_dump(exclude_none=True)
    _service_of(gateway, caller, submission_id)
    gateway.ledger.submissions.scale(submission_id, bounds)
    return record(gateway, caller, submission_id)
