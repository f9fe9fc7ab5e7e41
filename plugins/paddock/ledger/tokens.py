"""The gateway's bearer tokens. Only their hashes are stored."""

import hashlib
import re
import secrets
import time
from dataclasses import dataclass
from typing import Literal, get_args

from sqlalchemy import ColumnElement, Connection, delete, insert, select, update

from paddock.errors import ConflictError, InputError, NotFoundError
from paddock.ledger.database import Database
from paddock.ledger.schema import sessions, tokens
from paddock.ledger.state import iso_time
from paddock.settings.core import TOKEN_DAYS

Role = Literal["viewer", "app", "developer", "admin"]
# A viewer reads records and an app asks models, and neither may do what the other does.
_ACTS_AS: dict[Role, tuple[Role, ...]] = {
    "viewer": ("viewer",),
    "app": ("app",),
    "developer": ("viewer", "app", "developer"),
    "admin": get_args(Role),
}
_UNREVOKED = tokens.c.revoked_at.is_(None)


@dataclass(frozen=True)
class Caller:
    name: str
    role: Role
    expires_at: str | None = None

    @property
    def has_expired(self) -> bool:
        return self.expires_at is not None and self.expires_at <= iso_time(time.time())

    def can_act_as(self, role: Role) -> bool:
        return role in _ACTS_AS[self.role]

    def manages(self, developer_uid: str) -> bool:
        return self.role == "admin" or (self.role == "developer" and self.name == developer_uid)


def _digest(token: str) -> str:
    # A token is 256 random bits, so a fast hash is as safe as a slow one.
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def _check_name(name: str) -> None:
    if not re.fullmatch(r"\w[\w .@+-]{0,99}", name):
        raise InputError("A token's name is up to 100 letters, digits, spaces and `_.@+-`.")


def _callers(connection: Connection, *conditions: ColumnElement[bool]) -> list[Caller]:
    query = select(*tokens.c["name", "role", "expires_at"]).where(_UNREVOKED, *conditions)
    rows = connection.execute(query.order_by(tokens.c.name))
    return [Caller(name, role, iso_time(end) if end else None) for name, role, end in rows]


@dataclass(frozen=True)
class Tokens:
    database: Database

    def create(self, name: str, role: Role, days: float = TOKEN_DAYS) -> str:
        """Make a token, which takes the place of an expired one of that name."""
        _check_name(name)
        token, now = f"pdk_{secrets.token_urlsafe(32)}", time.time()
        with self.database.write(exclusive=True) as connection:
            if not all(each.has_expired for each in _callers(connection, tokens.c.name == name)):
                raise ConflictError(f"{name} has a token already.", "Revoke it to make another.")
            connection.execute(
                update(tokens).where(tokens.c.name == name, _UNREVOKED).values(revoked_at=now)
            )
            row = {"digest": _digest(token), "name": name, "role": role, "created_at": now}
            connection.execute(insert(tokens).values(**row, expires_at=now + days * 86400))
        return token

    def revoke(self, name: str) -> None:
        _check_name(name)
        statement = update(tokens).where(tokens.c.name == name, _UNREVOKED)
        with self.database.write() as connection:
            if not connection.execute(statement.values(revoked_at=time.time())).rowcount:
                raise NotFoundError(f"{name} has no token.")

    def identify(self, token: str) -> Caller | None:
        """It may have expired."""
        with self.database.read() as connection:
            return next(iter(_callers(connection, tokens.c.digest == _digest(token))), None)

    def open_session(self, token: str, seconds: float) -> str:
        """A key that stands for the token in one browser, and ends with the token at the latest."""
        key, now = secrets.token_urlsafe(32), time.time()
        row = {"digest": _digest(key), "token_digest": _digest(token), "expires_at": now + seconds}
        with self.database.write() as connection:
            connection.execute(delete(sessions).where(sessions.c.expires_at < now))
            connection.execute(insert(sessions).values(row))
        return key

    def identify_session(self, key: str) -> Caller | None:
        is_open = (sessions.c.digest == _digest(key), sessions.c.expires_at > time.time())
        of_session = tokens.c.digest.in_(select(sessions.c.token_digest).where(*is_open))
        with self.database.read() as connection:
            return next(iter(_callers(connection, of_session)), None)

    def end_session(self, key: str) -> None:
        with self.database.write() as connection:
            connection.execute(delete(sessions).where(sessions.c.digest == _digest(key)))

    def all(self) -> list[Caller]:
        with self.database.read() as connection:
            return _callers(connection)
