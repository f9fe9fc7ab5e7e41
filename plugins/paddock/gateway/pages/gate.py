"""A gate's report."""

from fastapi import APIRouter, Request, Response

from paddock.gateway.gating import visible_report
from paddock.gateway.pages.rendering import render
from paddock.gateway.pages.session import Developer
from paddock.gateway.state import Current

router = APIRouter()


@router.get("/gate/{gate_id}")
def show(gate_id: str, request: Request, gateway: Current, caller: Developer) -> Response:
    return render(request, "gate.html", report=visible_report(gateway, caller, gate_id))
