"""Hold a battle: pick two models, ask both at once, and record it only if both answer."""

import asyncio
import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from paddock.errors import ConflictError, ReplyError
from paddock.gateway.state import Gateway
from paddock.gateway.traffic import calls
from paddock.prompts.conversation import Conversation
from paddock.responders.responder import Overrides, Responder
from paddock.responders.router import PURPOSE, AsleepError

_RANDOM = random.SystemRandom()


@dataclass(frozen=True)
class HeldBattle:
    key: str
    replies: tuple[str, str]
    was_cut: bool = False


class Said(NamedTuple):
    text: str
    was_cut: bool


async def _match(gateway: Gateway) -> tuple[list[Responder], bool]:
    """Draw two models, and say whether both are awake."""
    for _ in range(3):
        matchmaker, failing = await gateway.matchmaker.get(), await gateway.unavailable()
        unscored, awake = await gateway.awaiting_safety.get(), await gateway.holders("awake")
        answerers = await gateway.answerers.get()
        asleep = {name for name, holders in answerers.items() if not holders <= awake}
        profiled = set((await gateway.being_profiled.get()).values())
        # Each kind of model sits out only while there are two others to take its place.
        kinds = (failing | asleep | profiled, failing | asleep, failing, set[str]())
        try:
            if pair := next(
                filter(None, (matchmaker.pick(_RANDOM, unscored | k) for k in kinds)), None
            ):
                return [await gateway.deployed.get(n) for n in pair], asleep.isdisjoint(pair)
        except ConflictError:
            pass
        # What we knew of the deployed models may be a moment old.
        gateway.matchmaker.clear()
    hint = "Wait until more have their safety scores." if unscored else "Submit another one."
    raise ConflictError("A battle needs two deployed models.", hint)


async def reply(gateway: Gateway, model: Responder, conversation: Conversation, rival: str) -> Said:
    name, ledger = model.submission.id, gateway.ledger
    try:
        answer = await calls.answer(gateway, model, conversation, Overrides(without=rival))
        # Without the space that some formatters leave in front, which would give the model away.
        return Said(answer.replies[0].text.strip(), answer.was_cut)
    except AsleepError:
        raise
    except ReplyError as error:
        gateway.outages.note(name, error)
        await asyncio.to_thread(ledger.submissions.battle_failed, name, error.message)
        raise


async def record(
    gateway: Gateway, conversation: Conversation, models: list[Responder], replies: tuple[str, str]
) -> HeldBattle:
    text = {
        "conversation": conversation.model_dump(),
        "replies": {"a": replies[0], "b": replies[1]},
    }
    a, b = (model.submission for model in models)
    days = gateway.settings.keep_battle_text_days
    return HeldBattle(
        await asyncio.to_thread(gateway.ledger.battles.open, a, b, text, days), replies
    )


async def hold(
    gateway: Gateway, conversation: Conversation, between: Sequence[str] = ()
) -> HeldBattle:
    if between:
        return await _play(gateway, conversation, [await gateway.deployed.get(n) for n in between])
    while True:
        models, are_awake = await _match(gateway)
        # Voters wake models only where fewer than two are awake, and keep none from sleeping.
        PURPOSE.set("battle" if are_awake else "request")
        try:
            return await _play(gateway, conversation, models)
        except AsleepError:
            if not are_awake:
                raise


async def _play(
    gateway: Gateway, conversation: Conversation, models: list[Responder]
) -> HeldBattle:
    a, b = _RANDOM.sample(models, 2)
    sides = [
        asyncio.ensure_future(reply(gateway, model, conversation, rival.submission.id))
        for model, rival in ((a, b), (b, a))
    ]
    try:
        first, second = await asyncio.gather(*sides)
    finally:
        for side in sides:
            side.cancel()
    held = await record(gateway, conversation, [a, b], (first.text, second.text))
    return replace(held, was_cut=first.was_cut or second.was_cut)
