"""Who is looking at a page. The cookie holds the key of a session, which the ledger knows.

Only pages and the API's description read the cookie, so no other site can act through a browser.
"""

from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Annotated
from urllib.parse import parse_qsl

from fastapi import Depends, Request
from starlette.datastructures import FormData

from paddock.errors import ForbiddenError, InputError
from paddock.gateway.api.bodies import TooLargeError, read_bytes
from paddock.gateway.auth import Bearer, authorize
from paddock.gateway.state import Current, Gateway, UnauthorizedError
from paddock.ledger.sets import MAX_SET_BYTES
from paddock.ledger.tokens import Caller, Role


def cookie_name(gateway: Gateway) -> str:
    # Ports share cookies, and a demo often runs beside a real stack.
    return f"paddock-{gateway.ledger.installation[:8]}"


async def check_origin(request: Request) -> None:
    """SameSite is not enough: to a browser, Airflow's port on this host is the same site."""
    if site := request.headers.get("sec-fetch-site"):
        is_own = site == "same-origin"
    else:
        # Browsers send that header only to https and to localhost.
        host = request.headers.get("host")
        is_own = request.headers.get("origin") in (f"http://{host}", f"https://{host}")
    if not is_own:
        raise ForbiddenError(
            "This request did not come from one of Paddock's own pages.",
            "Open the page again. A proxy in between has to pass the Host header on.",
        )


def _visiting(*roles: Role) -> Callable[..., Awaitable[Caller]]:
    async def visit(request: Request, gateway: Current, bearer: Bearer) -> Caller:
        if bearer:
            caller = await gateway.callers.get(bearer.credentials)
        elif key := request.cookies.get(cookie_name(gateway)):
            if request.method != "GET":
                await check_origin(request)
            caller = await gateway.sessions.get(key)
        else:
            raise UnauthorizedError("There is no token.", "Send `Authorization: Bearer TOKEN`.")
        # A page that refuses the caller still shows them where they may go.
        request.state.caller = caller
        return await authorize(gateway, caller, roles)

    return visit


Anyone = Annotated[Caller, Depends(_visiting("app", "viewer"))]
Viewer = Annotated[Caller, Depends(_visiting("viewer"))]
App = Annotated[Caller, Depends(_visiting("app"))]
Developer = Annotated[Caller, Depends(_visiting("developer"))]
Admin = Annotated[Caller, Depends(_visiting("admin"))]


async def _read_form(request: Request) -> dict[str, str]:
    body = (await read_bytes(request)).decode(errors="replace")
    try:
        return dict(parse_qsl(body, keep_blank_values=True, max_num_fields=100))
    except ValueError:
        raise InputError("The form has too many fields.") from None


# Name it after the caller among a route's parameters, since they are resolved in order.
Posted = Annotated[dict[str, str], Depends(_read_form)]


async def _read_upload(request: Request) -> AsyncIterator[FormData]:
    if int(request.headers.get("content-length", MAX_SET_BYTES + 1)) > MAX_SET_BYTES:
        raise TooLargeError(MAX_SET_BYTES >> 20)
    async with request.form(max_files=1) as form:
        yield form


Uploaded = Annotated[FormData, Depends(_read_upload)]
