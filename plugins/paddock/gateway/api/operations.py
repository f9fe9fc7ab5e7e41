"""What probes and scrapers ask for."""

import asyncio
import contextlib
from typing import Any

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from paddock.gateway.airflow_watch import PATIENCE_SECONDS
from paddock.gateway.api.ledger_metrics import LedgerMetrics
from paddock.gateway.auth import Anyone
from paddock.gateway.pages import session
from paddock.gateway.state import Current
from paddock.ledger.database import LedgerUnavailableError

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
def metrics(gateway: Current, _: Anyone) -> Response:
    """Prometheus metrics of this copy of the gateway, and of the ledger."""
    text = gateway.metrics.text()
    with contextlib.suppress(LedgerUnavailableError):
        text += generate_latest(LedgerMetrics(gateway))
    return Response(text, media_type=CONTENT_TYPE_LATEST)


@router.get("/openapi.json")
def openapi(request: Request, _: session.Anyone) -> dict[str, Any]:
    """This API's OpenAPI description. A browser that is signed in can read it too."""
    description: dict[str, Any] = request.app.openapi()
    return description
