"""From a model's name to the submission that answers: an id, an alias, or `champion`."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import TypeVar

from paddock.errors import ConflictError, NotFoundError, PaddockError, ReplyError
from paddock.gateway.state import Gateway
from paddock.ledger.aliases import ALIAS_NAME, CHAMPION
from paddock.ledger.entries import Alias
from paddock.responders.clients.client import EngineTimeoutError
from paddock.responders.responder import Responder
from paddock.responders.shares import weighted_order

logger = logging.getLogger(__name__)

T = TypeVar("T")
Ask = Callable[[Responder], Awaitable[T]]


async def with_model(gateway: Gateway, name: str, user: str | None, ask: Ask[T]) -> T:
    if name == CHAMPION:
        return await _with_champion(gateway, ask)
    if not ALIAS_NAME.fullmatch(name):
        return await ask(await gateway.deployed.get(name))
    try:
        return await _with_alias(gateway, await _alias(gateway, name), user, ask)
    except (ConflictError, NotFoundError):
        # Another copy of the gateway may have moved it a moment ago.
        gateway.aliases.clear()
        return await _with_alias(gateway, await _alias(gateway, name), user, ask)


async def _alias(gateway: Gateway, name: str) -> Alias:
    known = await gateway.aliases.get()
    if name not in known:
        names = ", ".join([CHAMPION, *known])
        raise NotFoundError(
            f"There is no submission {name}, and no such alias.", f"Use an id, or one of: {names}."
        )
    return known[name]


async def _with_alias(gateway: Gateway, alias: Alias, user: str | None, ask: Ask[T]) -> T:
    """The holder answers what the candidate fails to, so callers do not pay for the trial."""
    holder, candidate, share = alias.submission_id, alias.candidate, alias.share or 0
    if not candidate or weighted_order({holder: 1 - share, candidate: share}, user)[0] == holder:
        return await ask(await gateway.deployed.get(holder))
    try:
        return await ask(await gateway.deployed.get(candidate))
    except Exception as error:
        is_counted = isinstance(error, ReplyError) and not error.is_refusal
        if not isinstance(error, PaddockError):
            logger.exception("%s failed, so %s answers", candidate, holder)
    answer = await ask(await gateway.deployed.get(holder))
    # A request that the holder refuses too is the caller's fault, and does not get here.
    if not is_counted:
        gateway.meter.count_call(candidate, has_failed=True)
    return answer


async def _with_champion(gateway: Gateway, ask: Ask[T]) -> T:
    """If the champion's server is down, the next model that could be champion answers."""
    failure, unavailable = None, await gateway.unavailable()
    for candidate in sorted(await gateway.champions.get(), key=unavailable.__contains__):
        try:
            return await ask(await gateway.deployed.get(candidate))
        except ConflictError:
            continue
        except ReplyError as error:
            if error.is_refusal:
                raise
            gateway.outages.note(candidate, error)
            if isinstance(error, EngineTimeoutError):
                raise
            failure = failure or error
    raise failure or PaddockError(
        f"There is no champion yet. {await asyncio.to_thread(gateway.board.why_no_champion)}",
        "Name a model by its id, or by an alias that an admin has set with `paddock promote`.",
    )
