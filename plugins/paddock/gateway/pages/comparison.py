"""Two submissions side by side, with their replies to what the visitor types."""

from fastapi import APIRouter, Request, Response

from paddock.gateway.api.compare import compare
from paddock.gateway.pages.rendering import render
from paddock.gateway.pages.session import Viewer
from paddock.gateway.state import Current

router = APIRouter()


@router.get("/comparison")
def show(request: Request, gateway: Current, caller: Viewer, a: str = "", b: str = "") -> Response:
    ranked = gateway.board.ranked(gateway.ledger.submissions.summaries())
    choices = [each for each in ranked if each.status != "torndown" or each.id in (a, b)]
    found = compare(a, b, gateway, caller) if a and b and a != b else None
    chosen = {"a": found.a.submission_id, "b": found.b.submission_id} if found else {"a": a, "b": b}
    return render(
        request, "comparison.html", choices=choices, chosen=chosen, found=found, down=gateway.down()
    )
