"""The requests and tokens that each caller has had of each submission."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from pydantic import BaseModel
from sqlalchemy import select

from paddock.ledger.database import Database
from paddock.ledger.schema import endpoint_days, usage


class TokenCount(BaseModel):
    requests: int = 0
    tokens_in: int = 0
    tokens_out: int = 0

    def add(self, more: "TokenCount") -> None:
        for name, count in more:
            setattr(self, name, getattr(self, name) + count)


class TokenUsage(TokenCount):
    by_caller: dict[str, TokenCount] = {}


@dataclass(frozen=True)
class Usage:
    database: Database

    def add(self, counts: Mapping[tuple[str, str], TokenCount]) -> None:
        """By submission and caller."""
        statement = self.database.upsert(usage)
        sums = {name: usage.c[name] + statement.excluded[name] for name in TokenCount.model_fields}
        rows = [
            {
                "submission_id": submission_id,
                "caller": caller,
                **vars(counts[submission_id, caller]),
            }
            # In order, so that two gateways cannot each wait for the other's rows.
            for submission_id, caller in sorted(counts)
        ]
        with self.database.write() as connection:
            connection.execute(
                statement.on_conflict_do_update(
                    index_elements=["submission_id", "caller"], set_=sums
                ),
                rows,
            )

    def count_request(self, endpoint: str, day: int) -> int:
        """The number of this request among those that the endpoint gets on that day."""
        statement = self.database.upsert(endpoint_days).values(
            endpoint=endpoint, day=day, requests=1
        )
        counted = statement.on_conflict_do_update(
            index_elements=["endpoint", "day"], set_={"requests": endpoint_days.c.requests + 1}
        )
        with self.database.write() as connection:
            return int(connection.execute(counted.returning(endpoint_days.c.requests)).scalar_one())

    def of(self, submission_ids: Collection[str]) -> dict[str, TokenUsage]:
        found: dict[str, TokenUsage] = defaultdict(TokenUsage)
        query = select(usage).where(usage.c.submission_id.in_(submission_ids))
        with self.database.read() as connection:
            for row in connection.execute(query.order_by(usage.c.caller)).mappings():
                total = found[row.submission_id]
                total.by_caller[row.caller] = count = TokenCount.model_validate(row)
                total.add(count)
        return found
