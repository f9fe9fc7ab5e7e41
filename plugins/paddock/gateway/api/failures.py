"""Turn errors into answers: `{"detail": ...}`, OpenAI's shape under `/v1`, or a page."""

import math
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from paddock.errors import (
    ConflictError,
    ForbiddenError,
    InputError,
    NotFoundError,
    PaddockError,
    ReplyError,
)
from paddock.gateway.api.bodies import TooLargeError
from paddock.gateway.pages.rendering import failure_page
from paddock.gateway.state import UnauthorizedError
from paddock.gateway.traffic.limits import TooManyRequestsError
from paddock.ledger.runs import QuotaError
from paddock.prompts.formatter import ContextLengthError
from paddock.redaction import redact
from paddock.responders.blend import MembersDownError
from paddock.responders.clients.client import EngineError, EngineTimeoutError
from paddock.responders.router import ServiceDownError
from paddock.submission.schema import FieldError

# The first class that fits decides. Any other failure is a dependency that is down: 503.
_STATUSES: list[tuple[type[PaddockError], int]] = [
    (UnauthorizedError, 401),
    (ForbiddenError, 403),
    (NotFoundError, 404),
    (ConflictError, 409),
    (TooLargeError, 413),
    (InputError, 422),
    (TooManyRequestsError, 429),
    (QuotaError, 429),
    (EngineTimeoutError, 504),
    (EngineError, 502),
    (ServiceDownError, 502),
    (MembersDownError, 502),
]
_OPENAI_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
_OPENAI_CODES = {NotFoundError: "model_not_found", ContextLengthError: "context_length_exceeded"}


def status_of(error: PaddockError) -> int:
    return next((status for kind, status in _STATUSES if isinstance(error, kind)), 503)


def openai_error(error: PaddockError, status: int) -> dict[str, Any]:
    kind = _OPENAI_TYPES.get(status, "server_error" if status >= 500 else "invalid_request_error")
    param = next(iter(error.problems)) if isinstance(error, FieldError) else None
    code = next((code for cause, code in _OPENAI_CODES.items() if isinstance(error, cause)), None)
    message = _printable(_for_callers(error).with_hint)
    return {"error": {"message": message, "type": kind, "param": param, "code": code}}


def _for_callers(error: PaddockError) -> PaddockError:
    if not isinstance(error, ReplyError) or error.is_refusal:
        return error
    hint = error.hint or "Try again in a minute, or ask another model."
    return PaddockError(error.summary or error.message, hint)


def _printable(text: str) -> str:
    return redact(text).encode(errors="replace").decode()


def _answer(request: Request, error: PaddockError, status: int) -> Response:
    headers = {"WWW-Authenticate": "Bearer"} if status == 401 else {}
    if isinstance(error, TooManyRequestsError | ReplyError) and error.retry_after:
        headers["Retry-After"] = str(math.ceil(error.retry_after))
    if request.url.path.startswith("/v1/"):
        # Only the caller can mend what the engine refuses, such as a schema.
        is_callers = status == 422 or (isinstance(error, ReplyError) and error.is_refusal)
        status = 400 if is_callers else status
        return JSONResponse(openai_error(error, status), status, headers)
    error = _for_callers(error)
    message = _printable(error.message)
    page = failure_page(request, message, error.hint, status)
    return page or JSONResponse({"detail": message, "hint": error.hint}, status, headers)


def handle_failures(app: FastAPI) -> None:
    @app.exception_handler(PaddockError)
    async def explained(request: Request, error: PaddockError) -> Response:
        return _answer(request, error, status_of(error))

    @app.exception_handler(RequestValidationError)
    async def invalid(request: Request, error: RequestValidationError) -> Response:
        problems = {str(problem["loc"][-1]): problem["msg"] for problem in error.errors()}
        return _answer(request, FieldError(problems), 422)

    @app.exception_handler(HTTPException)
    async def unrouted(request: Request, error: HTTPException) -> Response:
        is_openais = request.url.path in ("/completions", "/v1/v1/chat/completions")
        hint = "End the base URL in /v1, once." if is_openais else None
        return _answer(request, PaddockError(error.detail, hint), error.status_code)

    @app.exception_handler(ClientDisconnect)
    async def abandoned(request: Request, error: ClientDisconnect) -> Response:
        return Response(status_code=499)
