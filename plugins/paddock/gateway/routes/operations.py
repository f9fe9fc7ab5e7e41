"""What probes and scrapers ask for."""

import asyncio
from typing import Any

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from paddock.gateway.airflow_watch import PATIENCE_SECONDS
from paddock.gateway.auth import Anyone
from paddock.gateway.state import Current

router = APIRouter(tags=["Operations"])


@router.get("/health")
async def health(gateway: Current) -> dict[str, Any]:
    """`ok`, or `degraded` with its `problems`. It needs no token.

    Both are a 200, because a restart of the gateway would mend none of them.
    """
    ledger = asyncio.ensure_future(gateway.ledger_answers.get())
    problems, _ = await asyncio.gather(
        gateway.airflow_watch.problems(), asyncio.wait([ledger], timeout=PATIENCE_SECONDS)
    )
    if ledger.done() and not ledger.result():
        problems.append("The ledger does not answer")
    return {"status": "degraded", "problems": problems} if problems else {"status": "ok"}


@router.get("/metrics", response_class=Response)
async def metrics(gateway: Current, _: Anyone) -> Response:
    """Prometheus metrics of this copy of the gateway."""
    return Response(generate_latest(gateway.metrics.registry), media_type=CONTENT_TYPE_LATEST)


@router.get("/openapi.json")
def openapi(request: Request, _: Anyone) -> dict[str, Any]:
    """This API's OpenAPI description."""
    description: dict[str, Any] = request.app.openapi()
    return description
