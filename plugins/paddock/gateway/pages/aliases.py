"""The aliases, and the history of each."""

from fastapi import APIRouter, Request, Response

from paddock.gateway.api.aliases import list_aliases
from paddock.gateway.pages.rendering import render
from paddock.gateway.pages.session import Viewer
from paddock.gateway.state import Current

router = APIRouter()


@router.get("/shipped")
def show(request: Request, gateway: Current, caller: Viewer) -> Response:
    return render(request, "aliases.html", aliases=list_aliases(gateway, caller).aliases)
