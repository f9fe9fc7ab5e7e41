"""Checks that would disturb each other take turns on a service."""

import contextlib
import logging
import time
from collections.abc import Callable, Iterator
from functools import partial

from paddock.ledger.leases import renewing
from paddock.ledger.reports import CheckRun, Reports

logger = logging.getLogger(__name__)

# How long other checks, and battles, avoid a model whose check was killed.
CHECK_LEASE_SECONDS = 30.0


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
