"""Signing in and out, and the static files."""

import asyncio
import re

from fastapi import APIRouter, Depends, Request, Response

from paddock.errors import NotFoundError
from paddock.gateway.pages.rendering import STATIC, redirect, render
from paddock.gateway.pages.session import Anyone, Posted, check_origin, cookie_name
from paddock.gateway.state import Current, UnauthorizedError

router = APIRouter()

# Browsers read `//host` and `/\host` as another site, and drop tabs and newlines first.
_OWN_PATH = re.compile(r"/(?![/\\])[!-\[\]-~]*")
_FILE_HEADERS = {"Cache-Control": "private, max-age=86400", "X-Content-Type-Options": "nosniff"}


def _destination(wanted: str) -> str:
    return wanted if _OWN_PATH.fullmatch(wanted) else "/"


@router.get("/sign-in")
def sign_in_page(request: Request) -> Response:
    # A link on another site could hold that site's token, so it has to be confirmed.
    is_trusted = request.headers.get("sec-fetch-site", "none") in ("none", "same-origin")
    destination = _destination(request.query_params.get("next", "/"))
    return render(request, "sign_in.html", next=destination, error=None, is_trusted=is_trusted)


@router.post("/sign-in", dependencies=[Depends(check_origin)])
async def sign_in(request: Request, gateway: Current, form: Posted) -> Response:
    token, destination = form.get("token", "").strip(), _destination(form.get("next", "/"))
    try:
        caller = await gateway.callers.get(token)
    except UnauthorizedError as error:
        problem = f"{error.message} {error.hint}" if token else "Enter your token."
        return render(
            request, "sign_in.html", 401, next=destination, error=problem, is_trusted=True
        )
    is_lost = destination == "/" and not caller.can_act_as("viewer")
    response = redirect("/chat" if is_lost else destination)
    seconds = round(3600 * gateway.settings.session_hours)
    # Behind a proxy that ends TLS, only the browser knows which scheme it used.
    origin = request.headers.get("origin", "")
    response.set_cookie(
        cookie_name(gateway),
        await asyncio.to_thread(gateway.ledger.tokens.open_session, token, seconds),
        max_age=seconds,
        httponly=True,
        samesite="lax",
        secure=request.url.scheme == "https" or origin.startswith("https:"),
    )
    return response


@router.post("/sign-out", dependencies=[Depends(check_origin)])
def sign_out(request: Request, gateway: Current) -> Response:
    """It asks for no valid token, so that a revoked one's cookie can be dropped too."""
    gateway.ledger.tokens.end_session(request.cookies.get(cookie_name(gateway), ""))
    gateway.sessions.clear()
    response = redirect("/sign-in")
    response.delete_cookie(cookie_name(gateway), httponly=True)
    return response


@router.get("/static/paddock.css")
async def stylesheet() -> Response:
    sheets = (STATIC[name] for name in ("base.css", "data.css", "pages.css"))
    return Response(b"\n".join(sheets), media_type="text/css", headers=_FILE_HEADERS)


@router.get("/static/{name}.js")
async def script(name: str, _: Anyone) -> Response:
    if (source := STATIC.get(f"{name}.js")) is None:
        raise NotFoundError(f"There is no script {name}.js.")
    return Response(source, media_type="text/javascript", headers=_FILE_HEADERS)
