"""Names for submissions that only a person moves, with every move that each has made."""

import contextlib
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel
from sqlalchemy import Connection, delete, insert, select, update

from paddock.errors import ConflictError, InputError, NotFoundError
from paddock.ledger.database import Database
from paddock.ledger.entries import Alias, read_aliases
from paddock.ledger.schema import alias_moves, aliases, installation
from paddock.ledger.state import Change, fetch, iso_time

CHAMPION = "champion"
# An id has an underscore, so no alias can hide one.
ALIAS_NAME = re.compile(r"[a-z][a-z0-9.-]{0,39}")
MoveKind = Literal["promote", "share", "withdraw", "rollback", "delete"]


class Move(BaseModel):
    """The three fields after `reason` are the alias as the move left it."""

    time: str
    kind: MoveKind
    by: str
    reason: str | None
    submission_id: str | None
    candidate: str | None
    share: float | None
    # The model that stopped answering for the alias. The reason of a rollback is about it.
    taken_out: str | None


def _find(connection: Connection, name: str) -> Alias | None:
    return next((each for each in read_aliases(connection) if each.name == name), None)


def _require(connection: Connection, name: str) -> Alias:
    if (alias := _find(connection, name)) is None:
        raise NotFoundError(f"There is no alias {name}.", "`paddock aliases` shows all.")
    return alias


def _check_name(name: str) -> None:
    if name == CHAMPION:
        raise InputError("`champion` follows the votes, and nobody moves it.", "Use `production`.")
    if not ALIAS_NAME.fullmatch(name):
        raise InputError(
            "An alias is up to 40 of `a-z`, `0-9`, `.` and `-`, and starts with a letter."
        )


def _roles(alias: Alias | None) -> dict[str, str]:
    if alias is None:
        return {}
    share = f"taking {100 * (alias.share or 0):g}% of {alias.name}"
    return {alias.submission_id: f"becoming {alias.name}"} | (
        {alias.candidate: share} if alias.candidate else {}
    )


@dataclass
class _Moving:
    connection: Connection
    changes: list[Change]

    def lock(self, submission_id: str) -> Change:
        self.changes.append(
            Change(self.connection, fetch(self.connection, submission_id, lock=True))
        )
        return self.changes[-1]

    def require_deployed(self, submission_id: str) -> None:
        """Its row stays locked, so that nothing deactivates it before the alias is there."""
        if (status := self.lock(submission_id).submission.status) != "deployed":
            hints = {
                "pending": "Wait until it is deployed.",
                "torndown": "Promote another model.",
            }
            hint = hints.get(status, f"Run `paddock redeploy {submission_id} --wait` first.")
            raise ConflictError(
                f"{submission_id} is {status}, and an alias needs a deployed model.", hint
            )

    def move(
        self, old: Alias | None, new: Alias | None, kind: MoveKind, by: str, reason: str | None
    ) -> None:
        name, now = next(each.name for each in (new, old) if each), time.time()
        self.connection.execute(delete(aliases).where(aliases.c.name == name))
        state = new.model_dump() | {"moved_at": now} if new else {}
        if new:
            self.connection.execute(insert(aliases).values(state))
        after = {key: state.get(key) for key in ("submission_id", "candidate", "share")}
        move = {"alias": name, "time": now, "kind": kind, "by": by, "reason": reason}
        self.connection.execute(insert(alias_moves).values(move | after))
        before, roles = _roles(old), _roles(new)
        news = dict.fromkeys(before.keys() - roles.keys(), f"leaving {name}")
        news |= {each: role for each, role in roles.items() if before.get(each) != role}
        for submission_id, what in news.items():
            self.lock(submission_id).note(
                "alias", f"{what}, by {by}{f': {reason}' if reason else ''}"
            )


@dataclass(frozen=True)
class Aliases:
    database: Database

    @contextlib.contextmanager
    def _moving(self) -> Iterator[_Moving]:
        with self.database.write(exclusive=True) as connection:
            yield (moving := _Moving(connection, []))
        for change in moving.changes:
            change.log(self.database.webhook)

    def all(self) -> list[Alias]:
        with self.database.read() as connection:
            return read_aliases(connection)

    def get(self, name: str) -> Alias | None:
        with self.database.read() as connection:
            return _find(connection, name)

    def require(self, name: str) -> Alias:
        with self.database.read() as connection:
            return _require(connection, name)

    def history(self, name: str) -> list[Move]:
        """The oldest first."""
        query = select(alias_moves).where(alias_moves.c.alias == name).order_by(alias_moves.c.id)
        with self.database.read() as connection:
            rows = connection.execute(query).mappings().all()
        moves, before = [], list[str | None]()
        for row in rows:
            after = [row.submission_id, row.candidate]
            gone = next((each for each in before if each and each not in after), None)
            moves.append(
                Move.model_validate({**row, "time": iso_time(row.time), "taken_out": gone})
            )
            before = after
        return moves

    def removed(self) -> list[str]:
        """The names that only have a history."""
        names = select(alias_moves.c.alias).except_(select(aliases.c.name))
        with self.database.read() as connection:
            return sorted(connection.scalars(names))

    def promote(
        self, name: str, submission_id: str, by: str, reason: str | None, *, rollback_hours: float
    ) -> None:
        """A second time changes nothing."""
        _check_name(name)
        with self._moving() as moving:
            moving.require_deployed(submission_id)
            old, new = _find(moving.connection, name), Alias(name=name, submission_id=submission_id)
            if old and old.submission_id == submission_id:
                if old.candidate:
                    moving.move(old, old.without_candidate(), "withdraw", by, reason)
                return
            if old:
                earlier = [each for each in old.earlier if each != submission_id]
                until = time.time() + 3600 * rollback_hours
                new = new.model_copy(
                    update={"earlier": [*earlier, old.submission_id], "previous_until": until}
                )
            moving.move(old, new, "promote", by, reason)

    def share(self, name: str, candidate: str, share: float, by: str, reason: str | None) -> None:
        _check_name(name)
        with self._moving() as moving:
            moving.require_deployed(candidate)
            if (old := _find(moving.connection, name)) is None or old.submission_id == candidate:
                raise ConflictError(
                    f"{name} has no other model to take the rest of its traffic.",
                    "Promote one without a share first.",
                )
            if (old.candidate, old.share) != (candidate, share):
                new = old.model_copy(update={"candidate": candidate, "share": share})
                moving.move(old, new, "share", by, reason)

    def withdraw(self, seen: Alias, reason: str) -> None:
        """Take out a candidate that fails, unless the alias has moved since it was `seen`."""
        with self._moving() as moving:
            if _find(moving.connection, seen.name) == seen:
                moving.move(seen, seen.without_candidate(), "withdraw", "Paddock", reason)

    def roll_back(self, name: str, by: str, reason: str | None) -> None:
        """Drop its candidate, or else go back one holder. It never returns to what it has left."""
        with self._moving() as moving:
            if (old := _require(moving.connection, name)).candidate:
                new = old.without_candidate()
            elif old.previous:
                moving.require_deployed(old.previous)
                new = Alias(name=name, submission_id=old.previous, earlier=old.earlier[:-1])
            else:
                raise ConflictError(f"{name} had no model before {old.submission_id}.")
            moving.move(old, new, "rollback", by, reason)

    def delete(self, name: str, by: str, reason: str | None) -> None:
        with self._moving() as moving:
            moving.move(_require(moving.connection, name), None, "delete", by, reason)

    def champion(self) -> str | None:
        """As it was last noted."""
        with self.database.read() as connection:
            noted: str | None = connection.scalar(select(installation.c.champion))
        return noted

    def note_champion(self, champion: str | None) -> None:
        with self._moving() as moving:
            if (old := moving.connection.scalar(select(installation.c.champion))) == champion:
                return
            moving.connection.execute(update(installation).values(champion=champion))
            if old:
                successor = f", which is now {champion}" if champion else ", and no model qualifies"
                moving.lock(old).note("champion", f"ceasing to be the champion{successor}")
            if champion:
                moving.lock(champion).note(
                    "champion", f"becoming the champion{f' in place of {old}' if old else ''}"
                )
