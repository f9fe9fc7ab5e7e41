"""Ratings as sweeps have published them. They hold the scale steady, and show it over time."""

import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, Select, delete, func, insert, select

from paddock.ledger.database import Database
from paddock.ledger.schema import rating_history, ratings


@dataclass(frozen=True)
class Point:
    name: str
    rating: float
    low: float
    high: float
    num_battles: int


def _last_points(*conditions: Any) -> Select[Any]:
    column = rating_history.c
    last = select(func.max(column.id)).where(*conditions).group_by(column.name)
    return select(*column["name", "rating", "num_battles"]).where(column.id.in_(last))


def rewind_published(connection: Connection, names: Select[Any], to: float) -> None:
    """Give these models the ratings that they had then, so that void votes hold no scale."""
    column = rating_history.c
    moved = select(column.name).where(column.name.in_(names), column.time >= to)
    connection.execute(delete(ratings).where(ratings.c.name.in_(moved)))
    earlier = _last_points(column.name.in_(moved), column.time < to)
    connection.execute(insert(ratings).from_select(["name", "rating", "num_battles"], earlier))


@dataclass(frozen=True)
class Ratings:
    database: Database

    def published(self) -> dict[str, tuple[float, int]]:
        with self.database.read() as connection:
            return {name: (value, n) for name, value, n in connection.execute(select(ratings))}

    def publish(self, points: Iterable[Point]) -> None:
        """The history gains a point for each name whose battles have changed since its last."""
        before, now = self.published(), time.time()
        with self.database.read() as connection:
            plotted = {row.name: row.num_battles for row in connection.execute(_last_points())}
        latest, history = [], []
        for point in sorted(points, key=lambda point: point.name):
            rating, num_battles = before.get(point.name, (0, 0))
            if plotted.get(point.name) != point.num_battles:
                history.append({**vars(point), "time": now})
            if num_battles != point.num_battles or abs(rating - point.rating) > 0.01:
                latest.append({name: getattr(point, name) for name in ratings.c.keys()})  # noqa: SIM118
        statement = self.database.upsert(ratings)
        fresh = {name: statement.excluded[name] for name in ("rating", "num_battles")}
        with self.database.write() as connection:
            if latest:
                upsert = statement.on_conflict_do_update(index_elements=["name"], set_=fresh)
                connection.execute(upsert, latest)
            if history:
                connection.execute(insert(rating_history), history)

    def history(self, name: str) -> list[tuple[float, Point]]:
        column = rating_history.c
        query = select(*column["time", "rating", "low", "high", "num_battles"])
        with self.database.read() as connection:
            rows = connection.execute(query.where(column.name == name).order_by(column.id))
            return [(row[0], Point(name, *row[1:])) for row in rows]
