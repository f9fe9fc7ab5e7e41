"""The aliases with the history of each, and an admin's forms to move them."""

from fastapi import APIRouter, Request, Response

from paddock.gateway.api import aliases as api
from paddock.gateway.pages.rendering import redirect, render
from paddock.gateway.pages.session import Admin, Posted, Viewer
from paddock.gateway.records import records
from paddock.gateway.state import Current

router = APIRouter(prefix="/shipped")


@router.get("")
def show(request: Request, gateway: Current, caller: Viewer, model: str = "") -> Response:
    ledger, aliases = gateway.ledger, api.list_aliases(gateway, caller).aliases
    serving = {name for each in aliases for name in (each.submission_id, each.candidate) if name}
    return render(
        request,
        "aliases.html",
        aliases=aliases,
        removed={name: ledger.aliases.history(name) for name in ledger.aliases.removed()},
        records={
            r.submission_id: r for r in records(gateway, caller, ledger.submissions.named(serving))
        },
        down=gateway.down(),
        deployed=ledger.submissions.summaries("deployed"),
        chosen=model,
    )


@router.post("/promote")
async def promote(gateway: Current, caller: Admin, fields: Posted) -> Response:
    given = {name: value.strip() for name, value in fields.items() if value.strip()}
    moved = await api.promote(given.pop("alias", "production"), gateway, caller, given)
    return redirect(f"/shipped#alias-{moved.name}")


@router.post("/rollback")
async def roll_back(gateway: Current, caller: Admin, fields: Posted) -> Response:
    reason = {"reason": fields.get("reason", "").strip() or None}
    moved = await api.roll_back(fields.get("alias", ""), gateway, caller, reason)
    return redirect(f"/shipped#alias-{moved.name}")
