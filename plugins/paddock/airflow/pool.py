"""A listener that makes the pool of prepare pods. Without its pool, a task waits for ever."""

import contextlib
import os

from airflow.listeners import hookimpl

from paddock.platforms.kubernetes import POOL

_FIRST_SLOTS = 4


@hookimpl
def on_starting(component: object) -> None:
    # Tasks call this hook too, and have no database. The scheduler and its kin are jobs.
    if type(component).__name__ != "Job" or os.environ.get("PADDOCK_PLATFORM") != "kubernetes":
        return
    from airflow.models.pool import Pool
    from sqlalchemy.exc import IntegrityError

    pool = Pool.get_pool(POOL)
    if pool is None or not pool.include_deferred:
        # Another job may be making it at this moment.
        with contextlib.suppress(IntegrityError):
            Pool.create_or_update_pool(
                POOL,
                slots=pool.slots if pool else _FIRST_SLOTS,
                description="Each slot is one of Paddock's prepare pods.",
                include_deferred=True,
            )
