"""Where the GPUs are, and where their hours have gone."""

from fastapi import APIRouter, Request, Response

from paddock.gateway.api.services import gpu_hours, list_services
from paddock.gateway.pages.charts import hours_plot
from paddock.gateway.pages.rendering import render
from paddock.gateway.pages.session import Viewer
from paddock.gateway.state import Current

router = APIRouter()
DAYS = 30


@router.get("/gpus")
def show(request: Request, gateway: Current, caller: Viewer) -> Response:
    hours, pool = gpu_hours(gateway, caller, DAYS), list_services(gateway, caller)
    return render(request, "gpus.html", hours=hours, days=DAYS, pool=pool, plot=hours_plot(hours))
