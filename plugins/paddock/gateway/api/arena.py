"""What admins do to the arena: pins and sweeps."""

from fastapi import APIRouter
from pydantic import BaseModel

from paddock.errors import ConflictError
from paddock.gateway.airflow_api import new_run_id
from paddock.gateway.api.bodies import Body, documented
from paddock.gateway.auth import Admin
from paddock.gateway.records import record
from paddock.gateway.state import Current
from paddock.ledger.record import Record
from paddock.lifecycle.sweep.plan import SweepPlan
from paddock.submission.schema import Document

router = APIRouter(prefix="/admin", tags=["Arena"])
_DRY_RUN = "dry_run_"


class SweepRequest(Document):
    dry_run: bool = False


class Sweep(BaseModel):
    run_id: str
    # The run's state in Airflow.
    state: str
    plan: SweepPlan | None = None


def _dag_of(run_id: str) -> str:
    return "paddock_sweep_dry_run" if run_id.startswith(_DRY_RUN) else "paddock_sweep"


@router.post("/models/{submission_id}/pin")
def pin(submission_id: str, gateway: Current, caller: Admin) -> Record:
    """Keep the sweep from deactivating this model, and from tearing it down."""
    gateway.ledger.submissions.pin(submission_id, True)
    return record(gateway, caller, submission_id)


@router.post("/models/{submission_id}/unpin")
def unpin(submission_id: str, gateway: Current, caller: Admin) -> Record:
    """Leave this model to the sweep again."""
    gateway.ledger.submissions.pin(submission_id, False)
    return record(gateway, caller, submission_id)


@router.post("/sweeps", status_code=202, openapi_extra=documented(SweepRequest, required=False))
def start_sweep(gateway: Current, _: Admin, body: Body) -> Sweep:
    """Trigger `paddock_sweep`, or `paddock_sweep_dry_run`."""
    run_id = (_DRY_RUN if SweepRequest.parse(body).dry_run else "") + new_run_id()
    if gateway.airflow.is_paused(dag_id := _dag_of(run_id)):
        raise ConflictError(f"{dag_id} is paused in Airflow.", "Unpause it there.")
    return Sweep(run_id=gateway.airflow.trigger(dag_id, {}, run_id), state="queued")


@router.get("/sweeps/{run_id}")
def show_sweep(run_id: str, gateway: Current, _: Admin) -> Sweep:
    """A sweep of the last week: its state, its plan, and each action's outcome."""
    state = gateway.airflow.run_state(_dag_of(run_id), run_id)
    stored = gateway.ledger.sweeps.get(run_id)
    return Sweep(
        run_id=run_id, state=state, plan=SweepPlan.model_validate(stored) if stored else None
    )
