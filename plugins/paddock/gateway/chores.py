"""What a gateway does between requests."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Awaitable, Callable

from paddock.errors import PaddockError
from paddock.gateway.state import Gateway

logger = logging.getLogger(__name__)

SECONDS = 2.0


def note_champion(gateway: Gateway) -> None:
    aliases, board = gateway.ledger.aliases, gateway.board
    if next(iter(board.champions()), None) != aliases.champion():
        # Another copy may have seen later votes, and the two must not undo each other's events.
        board.refresh()
        aliases.note_champion(next(iter(board.champions()), None))


async def _attempt(chore: Callable[[], Awaitable[object]]) -> None:
    try:
        await chore()
    except PaddockError as error:
        logger.warning("%s", error.message)
    except Exception:
        logger.exception("A chore of the gateway failed")


@contextlib.asynccontextmanager
async def doing_chores(gateway: Gateway) -> AsyncIterator[None]:
    async def repeat(chore: Callable[[], Awaitable[object]]) -> None:
        while True:
            await asyncio.sleep(SECONDS)
            await _attempt(chore)

    chores = (gateway.meter.save, lambda: asyncio.to_thread(note_champion, gateway))
    tasks = [asyncio.create_task(repeat(chore)) for chore in chores]
    try:
        yield
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await _attempt(gateway.meter.save)
