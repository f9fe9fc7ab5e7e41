"""Templates and static files, and the headers that every page is sent with."""

import base64
import hashlib
from functools import cache
from http import HTTPStatus
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from fastapi import Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from paddock.gateway.pages.wording import FILTERS

STATIC = {path.name: path.read_bytes() for path in Path(__file__).with_name("static").glob("*.*")}
_VERSION = hashlib.sha256(b"".join(STATIC[name] for name in sorted(STATIC))).hexdigest()[:10]
# Scripts are behind the sign-in, so this one is part of its page, and is allowed by its hash.
_SIGN_IN_SCRIPT = STATIC["sign-in.js"]
_SIGN_IN_HASH = base64.b64encode(hashlib.sha256(_SIGN_IN_SCRIPT).digest()).decode()
_HEADERS = {
    "Content-Security-Policy": (
        f"default-src 'none'; script-src 'self' 'sha256-{_SIGN_IN_HASH}'; style-src 'self'; "
        "img-src data:; connect-src 'self'; form-action 'self'; base-uri 'none'; "
        "frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    # With `no-referrer`, a browser would hide the Origin of our own forms too.
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}

_templates = Environment(
    loader=PackageLoader("paddock.gateway.pages"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.filters |= {function.__name__: function for function in FILTERS}
_templates.globals["static"] = lambda name: f"/static/{name}?v={_VERSION}"
_templates.globals["sign_in_script"] = Markup(_SIGN_IN_SCRIPT.decode())


def render(request: Request, template: str, status: int = 200, /, **context: Any) -> Response:
    context |= {"visitor": getattr(request.state, "caller", None), "path": request.url.path}
    # Looked up once, and only by a page that shows a name.
    ledger = request.app.state.gateway.ledger
    names = cache(lambda: {each.id: each.model_name for each in ledger.submissions.summaries()})
    context["name_of"] = lambda submission_id: names().get(submission_id) or submission_id
    page = _templates.get_template(template).render(context)
    return HTMLResponse(page.encode(errors="replace"), status, _HEADERS)


def redirect(path: str) -> Response:
    return RedirectResponse(path, 303, _HEADERS)


def failure_page(request: Request, message: str, hint: str | None, status: int) -> Response | None:
    """What a browser gets in place of a JSON error, unless it asked for a route of the API."""
    is_api = getattr(request.scope.get("route"), "include_in_schema", False)
    if is_api or "text/html" not in request.headers.get("accept", ""):
        return None
    if status == 401:
        # A form cannot be posted again by a redirect, so that goes back to the form's own page.
        here = request.url.path
        if request.method != "GET":
            here = here if here.count("/") == 1 else here.rpartition("/")[0]
        elif query := request.scope["query_string"].decode(errors="replace"):
            here += f"?{query}"
        return redirect(f"/sign-in?{urlencode({'next': here})}")
    title = HTTPStatus(status).phrase.capitalize()
    if message == HTTPStatus.NOT_FOUND.phrase:
        message = "There is no page at this address."
    return render(
        request, "failure.html", status, code=status, title=title, message=message, hint=hint
    )
