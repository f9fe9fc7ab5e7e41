"""Who is calling, and what they may do."""

from collections.abc import Awaitable, Callable
from typing import Annotated

from fastapi import Depends, Request, Security
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from paddock.errors import ForbiddenError
from paddock.gateway.state import Gateway, UnauthorizedError
from paddock.gateway.traffic.meter import CALLER
from paddock.ledger.state import Submission
from paddock.ledger.tokens import Caller, Role

Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


async def authorize(gateway: Gateway, caller: Caller, roles: tuple[Role, ...]) -> Caller:
    if not any(map(caller.can_act_as, roles)):
        raise ForbiddenError(f"This needs the role {roles[0]}, and your token has {caller.role}.")
    await gateway.rate_limit.spend(caller.name)
    CALLER.set(caller.name)
    return caller


def requiring(*roles: Role) -> Callable[..., Awaitable[Caller]]:
    async def identify(request: Request, bearer: Bearer) -> Caller:
        gateway: Gateway = request.app.state.gateway
        if bearer is None:
            raise UnauthorizedError("There is no token.", "Send `Authorization: Bearer TOKEN`.")
        return await authorize(gateway, await gateway.callers.get(bearer.credentials), roles)

    return identify


# The scope only names the role in the OpenAPI description.
Anyone = Annotated[Caller, Security(requiring("app", "viewer"), scopes=["app or viewer"])]
Viewer = Annotated[Caller, Security(requiring("viewer"), scopes=["viewer"])]
App = Annotated[Caller, Security(requiring("app"), scopes=["app"])]
Developer = Annotated[Caller, Security(requiring("developer"), scopes=["developer"])]
Admin = Annotated[Caller, Security(requiring("admin"), scopes=["admin"])]


def require_manager(caller: Caller, submission: Submission) -> Submission:
    if not caller.manages(submission.developer_uid):
        raise ForbiddenError(f"{submission.id} belongs to {submission.developer_uid}.")
    return submission


def managed(gateway: Gateway, caller: Caller, submission_id: str) -> Submission:
    return require_manager(caller, gateway.ledger.submissions.get(submission_id))
