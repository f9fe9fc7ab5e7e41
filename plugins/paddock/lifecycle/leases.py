"""Hold a lease: on an artifact, on a service that is being started, or for a check."""

import contextlib
import logging
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from functools import partial

from paddock.errors import PaddockError
from paddock.ledger.leases import Leases
from paddock.ledger.reports import CheckRun, Reports

logger = logging.getLogger(__name__)

# How long the others wait for a holder that was killed.
LEASE_SECONDS = 20.0
# How long other checks, and battles, avoid a model whose check was killed.
CHECK_LEASE_SECONDS = 30.0


@contextlib.contextmanager
def renewing(
    renew: Callable[[], object], release: Callable[[], object], seconds: float
) -> Iterator[None]:
    """Keep a lease of that length for the block. If the ledger is down, it just runs out."""
    released = threading.Event()

    def keep() -> None:
        while not released.wait(seconds / 8):
            with contextlib.suppress(PaddockError):
                renew()

    renewer = threading.Thread(target=keep, daemon=True)
    renewer.start()
    try:
        yield
    finally:
        released.set()
        renewer.join()
        with contextlib.suppress(PaddockError):
            release()


class Lease:
    def __init__(self, leases: Leases, name: str) -> None:
        self._leases, self._name = leases, name
        self._owner = uuid.uuid4().hex
        self._expires = 0.0

    def take(self) -> bool:
        asked = time.monotonic()
        if taken := self._leases.take(self._name, self._owner, LEASE_SECONDS):
            self._expires = asked + LEASE_SECONDS
        return taken

    def check(self) -> None:
        """Call between pieces of work, to stop before another holder can start."""
        if time.monotonic() > self._expires:
            raise PaddockError(f"The lease on {self._name} ran out, so the work was stopped.")

    def renew(self) -> None:
        """One that has run out stays so, since another run may have used the gap."""
        if time.monotonic() < self._expires:
            self.take()

    def release(self) -> None:
        self._leases.end(self._name, self._owner)


@contextlib.contextmanager
def leasing(
    leases: Leases, name: str, keep_waiting: Callable[[], object]
) -> Iterator[Lease | None]:
    """Wait for the lease. Gives None if `keep_waiting` turns false first."""
    lease, has_waited = Lease(leases, name), False
    while not lease.take():
        if not keep_waiting():
            yield None
            return
        if not has_waited:
            logger.info("Waiting for another run to finish with %s", name)
        has_waited = True
        time.sleep(0.2)
    with renewing(lease.renew, lease.release, LEASE_SECONDS):
        yield lease


@contextlib.contextmanager
def taking_turn(reports: Reports, run: CheckRun, look: Callable[[], object]) -> Iterator[None]:
    """Wait for a check's turn on its service, and hold it. `look` may end the wait by raising."""
    if not reports.take(run, CHECK_LEASE_SECONDS):
        logger.info("The %s check waits for another check on its service", run.name)
        while look() and not reports.take(run, CHECK_LEASE_SECONDS):
            time.sleep(1)
    renew = partial(reports.renew, run, CHECK_LEASE_SECONDS)
    with renewing(renew, partial(reports.release, run), CHECK_LEASE_SECONDS):
        # A profile sees the lease, and drops its load.
        while run.name != "profile" and any(
            each.name == "profile" for each in reports.running_beside(run.submission_id)
        ):
            time.sleep(0.2)
        yield
