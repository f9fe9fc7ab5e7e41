"""Notice a server that has frozen, and keep callers off it until it answers again.

A busy server still answers its health check, or ends some call. A frozen one does neither.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass, field

from paddock.errors import ReplyError
from paddock.ledger.state import Submission
from paddock.responders.clients.client import EngineClient

logger = logging.getLogger(__name__)

# A server is probed once no call has ended for the first, and has the second to answer.
QUIET_SECONDS, PROBE_SECONDS = 1.0, 6.0


class FrozenServerError(ReplyError):
    def __init__(self, submission_id: str) -> None:
        super().__init__(f"{submission_id}: its server has stopped answering.")


@dataclass
class _Server:
    calls: set[asyncio.Timeout] = field(default_factory=set)
    submissions: set[str] = field(default_factory=set)
    answered_at: float = 0
    is_frozen: bool = False
    watcher: asyncio.Task[None] | None = None


class Watchdog:
    def __init__(self, client: EngineClient) -> None:
        self._client = client
        # By the URL of its health check, for as long as it is watched.
        self._servers: dict[str, _Server] = {}

    def frozen(self) -> set[str]:
        """The submissions that are known to be on such a server."""
        servers = list(self._servers.values())
        return {name for each in servers if each.is_frozen for name in each.submissions}

    @contextlib.asynccontextmanager
    async def watching(self, submission: Submission) -> AsyncIterator[None]:
        if (service := submission.service) is None:
            yield
            return
        url = f"{service.endpoint}{service.definition['spec'].get('health_path', '/health')}"
        if (server := self._servers.get(url)) is None:
            server = self._servers[url] = _Server()
            server.watcher = asyncio.create_task(self._watch(url, server))
        server.submissions = {submission.id, *service.holders}
        if server.is_frozen:
            raise FrozenServerError(submission.id)
        try:
            async with asyncio.timeout(None) as call:
                server.calls.add(call)
                try:
                    yield
                finally:
                    server.calls.discard(call)
        except TimeoutError:
            raise FrozenServerError(submission.id) from None
        server.answered_at = time.monotonic()

    async def _watch(self, url: str, server: _Server) -> None:
        try:
            while True:
                since = time.monotonic()
                await asyncio.sleep(QUIET_SECONDS)
                if not (server.calls or server.is_frozen):
                    return
                if server.answered_at < since and await self._client.is_silent(url, PROBE_SECONDS):
                    if server.answered_at < since:
                        self._freeze(url, server)
                else:
                    server.is_frozen = False
        finally:
            del self._servers[url]

    def _freeze(self, url: str, server: _Server) -> None:
        if not server.is_frozen:
            logger.warning("%s is silent, so its callers are turned away until it answers", url)
        server.is_frozen = True
        while server.calls:
            server.calls.pop().reschedule(0)
