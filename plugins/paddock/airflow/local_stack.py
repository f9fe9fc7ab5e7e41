"""The plugin that only the local stack loads. It cures a lock-up, and starts tasks sooner.

Airflow's API server locks itself up on SQLite. A request that writes takes the one write lock in a
thread, and needs the event loop to reach its commit. Meanwhile a trigger arrives, whose audit entry
(`log_action`, a coroutine) is committed on the event loop itself. That waits for the lock, and the
lock's holder waits for the loop, until SQLite's timeout. Every other process waits as long, and
exits on `database is locked`. A longer timeout alone only makes the stall longer.
"""

import asyncio
import contextlib
import importlib
import pkgutil
import sys
from collections import deque

from airflow.listeners import hookimpl
from airflow.plugins_manager import AirflowPlugin
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_PACKAGES = ("paddock.airflow", "paddock.lifecycle", "paddock.evaluation")
_ONLY_FOR_PODS = ("paddock.airflow.pods",)


class OneRequestAtATime:
    """Whatever blocks the event loop then waits only for other processes, which do not need it.

    Reads take turns too: the check of their token runs on the loop, and now and then it writes.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app, self._turn = app, asyncio.Lock()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        # A slow client must not hold the turn, so the body is read first.
        received = deque([await receive()])
        while received[-1].get("more_body"):
            received.append(await receive())

        async def replay() -> Message:
            return received.popleft() if received else await receive()

        async with contextlib.AsyncExitStack() as turn:

            async def answer(message: Message) -> None:
                # Airflow has committed before it answers, and an answer may stream for hours.
                await turn.aclose()
                await send(message)

            await turn.enter_async_context(self._turn)
            await self._app(scope, replay, answer)


class ImportsBeforeForking:
    """Tasks are forked from the scheduler, so what it has imported costs them nothing."""

    @hookimpl
    def on_starting(self, component: object) -> None:
        # Tasks call this hook too. The scheduler and its kin are jobs.
        if type(component).__name__ == "Job" and "scheduler" in sys.argv:
            import_what_tasks_need()


def import_what_tasks_need() -> None:
    for name in _PACKAGES:
        for module in pkgutil.walk_packages(importlib.import_module(name).__path__, f"{name}."):
            if module.name not in _ONLY_FOR_PODS:
                importlib.import_module(module.name)


class LocalStackPlugin(AirflowPlugin):
    name = "paddock_local_stack"
    listeners = [ImportsBeforeForking()]  # noqa: RUF012
    fastapi_root_middlewares = [{"name": "turns", "middleware": OneRequestAtATime}]  # noqa: RUF012
