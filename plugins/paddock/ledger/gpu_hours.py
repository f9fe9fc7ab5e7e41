"""GPU time by holder and day, and how much of it went into requests."""

import time
from collections import defaultdict

from pydantic import BaseModel
from sqlalchemy import Connection, insert, select, update

from paddock.ledger.database import Database
from paddock.ledger.schema import gpu_days, submissions
from paddock.ledger.state import iso_time

_DAY = 86400


class Hours(BaseModel):
    """GPU hours. Busy ones are those with a request in flight."""

    used: float = 0
    busy: float = 0
    idle: float = 0


class GpuHours(BaseModel):
    total: Hours
    by_submission: dict[str, Hours]
    by_developer: dict[str, Hours]
    # By `key=value`. A submission with several tags counts under each.
    by_tag: dict[str, Hours]
    by_day: dict[str, Hours]


def book_gpu_time(connection: Connection, holder: str, seconds: float, busy: float) -> None:
    """Call in an exclusive transaction."""
    key, column = {"holder": holder, "day": int(time.time() // _DAY)}, gpu_days.c
    sums = {"seconds": column.seconds + seconds, "busy_seconds": column.busy_seconds + busy}
    if not connection.execute(update(gpu_days).filter_by(**key).values(sums)).rowcount:
        connection.execute(insert(gpu_days).values(**key, seconds=seconds, busy_seconds=busy))


def read_gpu_hours(database: Database, days: int | None = None) -> GpuHours:
    """Sum up the last `days` days, or all time."""
    tags = submissions.c.request["tags"].label("tags")
    query = select(gpu_days, submissions.c.developer_uid, tags).order_by(gpu_days.c.day)
    query = query.outerjoin(submissions, submissions.c.id == gpu_days.c.holder)
    if days:
        query = query.where(gpu_days.c.day > time.time() // _DAY - days)
    total = Hours()
    groups: dict[str, dict[str, Hours]] = defaultdict(lambda: defaultdict(Hours))
    with database.read() as connection:
        for row in connection.execute(query):
            for hours in (
                total,
                groups["by_submission"][row.holder],
                groups["by_developer"][row.developer_uid or "(reward models)"],
                groups["by_day"][iso_time(row.day * _DAY)[:10]],
                *(groups["by_tag"][f"{key}={value}"] for key, value in (row.tags or {}).items()),
            ):
                hours.used += row.seconds / 3600
                hours.busy += row.busy_seconds / 3600
                hours.idle = hours.used - hours.busy
    return GpuHours(total=total, **{k: groups[k] for k in GpuHours.model_fields if k != "total"})
