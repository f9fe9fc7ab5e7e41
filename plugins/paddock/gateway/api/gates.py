"""Gates: whether a submission has passed its checks, and is better than another."""

from fastapi import APIRouter, Request

from paddock.gateway import gating
from paddock.gateway.api.bodies import Body, documented
from paddock.gateway.auth import Developer
from paddock.gateway.gate_report import GateReport
from paddock.gateway.gating import GateRequest, GateRound
from paddock.gateway.state import Current
from paddock.gateway.traffic import calls

router = APIRouter(prefix="/gates", tags=["Evaluation"])


@router.post("", status_code=201, openapi_extra=documented(GateRequest))
def open_gate(gateway: Current, caller: Developer, body: Body) -> GateReport:
    """Open a gate for a submission of your own. It never moves the ratings."""
    return gating.open_gate(gateway, caller, GateRequest.parse(body))


@router.post("/{gate_id}/rounds", openapi_extra=documented(GateRound))
async def play_round(
    gate_id: str, request: Request, gateway: Current, caller: Developer, body: Body
) -> GateReport:
    """Judge the next conversations, unless the gate is over or still waits for checks."""
    playing = gating.play_round(gateway, caller, gate_id, GateRound.parse(body))
    return await calls.while_connected(request, playing)


@router.get("/{gate_id}")
def show_gate(gate_id: str, gateway: Current, caller: Developer) -> GateReport:
    """A gate's report. The rubric and the worst losses are for the submission's owner."""
    return gating.visible_report(gateway, caller, gate_id)
