"""Models' replies to the rows of sets, kept so that none is generated twice."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from sqlalchemy import ColumnElement, select, update

from paddock.ledger.database import Database
from paddock.ledger.schema import replies


@dataclass(frozen=True)
class KeptReply:
    # One for each turn of the row.
    texts: list[str]
    # The last one reached the limit of tokens.
    is_cut_off: bool = False

    @property
    def text(self) -> str:
        return "\n\n".join(self.texts)


@dataclass(frozen=True)
class Replies:
    """The greedy or the sampled replies of one submission, by the digest of their question."""

    database: Database
    submission_id: str
    greedy: bool

    def _to(self, questions: Collection[str]) -> list[ColumnElement[bool]]:
        own = replies.c.submission_id == self.submission_id, replies.c.greedy == self.greedy
        return [*own, replies.c.question.in_(questions)]

    def get(self, questions: Collection[str]) -> dict[str, KeptReply]:
        with self.database.read() as connection:
            rows = connection.execute(select(replies).where(*self._to(questions)))
            return {row.question: KeptReply(row.texts, row.is_cut_off) for row in rows}

    def renew(self, questions: Collection[str], expires_at: float) -> set[str]:
        """Keep these replies for one more evaluation. Returns the questions that have one."""
        with self.database.write() as connection:
            statement = update(replies).where(*self._to(questions))
            sooner = replies.c.expires_at < expires_at
            connection.execute(statement.where(sooner).values(expires_at=expires_at))
            return set(connection.scalars(select(replies.c.question).where(*self._to(questions))))

    def add(self, new: Mapping[str, KeptReply], expires_at: float) -> None:
        """The first reply to a question stays, since marks may rest on it."""
        own = {"submission_id": self.submission_id, "greedy": self.greedy, "expires_at": expires_at}
        rows = [own | vars(new[question]) | {"question": question} for question in sorted(new)]
        with self.database.write() as connection:
            connection.execute(self.database.upsert(replies).on_conflict_do_nothing(), rows)
