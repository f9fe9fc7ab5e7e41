"""Create, list and revoke tokens."""

from fastapi import APIRouter
from pydantic import BaseModel, Field

from paddock.gateway.api.bodies import Body, documented
from paddock.gateway.auth import Admin
from paddock.gateway.state import Current
from paddock.ledger.tokens import Caller, Role
from paddock.settings.core import TOKEN_DAYS
from paddock.submission.schema import Document

router = APIRouter(prefix="/admin/tokens", tags=["Tokens"])


class TokenRequest(Document):
    name: str
    role: Role
    days: float = Field(TOKEN_DAYS, gt=0, le=36500, description="Until it expires.")


class NewToken(BaseModel):
    name: str
    role: Role
    token: str
    expires_at: str


@router.post("", status_code=201, openapi_extra=documented(TokenRequest))
def create_token(gateway: Current, _: Admin, body: Body) -> NewToken:
    """Make a token. This answer is the only place where it can be read."""
    wanted = TokenRequest.parse(body)
    tokens = gateway.ledger.tokens
    token = tokens.create(wanted.name, wanted.role, wanted.days)
    return NewToken(token=token, **vars(tokens.identify(token)))


@router.get("")
def list_tokens(gateway: Current, _: Admin) -> dict[str, list[Caller]]:
    """The name, role and expiry of each token that has not been revoked."""
    return {"tokens": gateway.ledger.tokens.all()}


@router.delete("/{name}")
def revoke_token(name: str, gateway: Current, _: Admin) -> dict[str, str]:
    """Revoke a token. Other copies of the gateway follow within a second."""
    gateway.ledger.tokens.revoke(name)
    gateway.callers.clear()
    return {"revoked": name}
