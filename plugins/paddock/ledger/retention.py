"""Forget what would grow without bound. No vote, record or event is ever among it."""

import time

from sqlalchemy import (
    ColumnElement,
    Executable,
    Integer,
    cast,
    delete,
    exists,
    func,
    select,
    update,
)

from paddock.ledger.batches import discard_arriving
from paddock.ledger.database import SHORT_WRITE_ROWS, Database
from paddock.ledger.schema import (
    batches,
    battles,
    evaluations,
    logs,
    marks,
    rating_history,
    replies,
    set_rows,
    sets,
    submissions,
    tokenizers,
)

_DAY = 24 * 3600
_VOTING_DAYS = 7
_FULL_HISTORY_DAYS = 30


def _unvoted_battles(database: Database, now: float) -> int:
    unvoted = battles.c.winner.is_(None)
    old = select(battles.c.id).where(unvoted, battles.c.time < now - _VOTING_DAYS * _DAY)
    return database.delete_rows(battles, old, unvoted)


def erase_battle_texts(database: Database, older_than_days: float) -> int:
    """Erase texts before they expire."""
    return _battle_texts(database, battles.c.time <= time.time() - older_than_days * _DAY)


def _battle_texts(database: Database, is_due: ColumnElement[bool]) -> int:
    old = select(battles.c.id).where(battles.c.text.is_not(None), is_due)
    with database.read() as connection:
        found = list(connection.scalars(old))
    for start in range(0, len(found), SHORT_WRITE_ROWS):
        batch = battles.c.id.in_(found[start : start + SHORT_WRITE_ROWS])
        _erase(database, update(battles).where(batch).values(text=None))
    return len(found)


def _erase(database: Database, statement: Executable) -> int:
    with database.write() as connection:
        if database.is_sqlite:
            # Or the words would stay in the file's free pages.
            connection.exec_driver_sql("PRAGMA secure_delete=ON")
        return connection.execute(statement).rowcount


def erase_sets(database: Database, *conditions: ColumnElement[bool]) -> int:
    """Erase these sets' rows, with the texts of the evaluations on them. Their numbers stay."""
    with database.read() as connection:
        ids = list(connection.scalars(select(sets.c.id).where(*conditions)))
    count = sum(_erase(database, delete(set_rows).filter_by(set_id=each)) for each in ids)
    if count:
        _evaluation_texts(database, evaluations.c.set_id.in_(ids))
        _erase(
            database, delete(replies).where(replies.c.question.not_in(select(set_rows.c.question)))
        )
    return count


def _evaluation_texts(database: Database, is_due: ColumnElement[bool]) -> int:
    due = is_due, evaluations.c.status != "pending", evaluations.c.texts_expire_at > 0
    ids = select(evaluations.c.id).where(*due)
    _erase(database, delete(marks).where(marks.c.evaluation_id.in_(ids)))
    return _erase(database, update(evaluations).where(*due).values(texts=None, texts_expire_at=0))


def _log_lines(database: Database, before: float) -> int:
    return database.delete_rows(logs, select(logs.c.id).where(logs.c.time < before))


def _rating_points(database: Database, now: float) -> int:
    """Each day keeps its last."""
    column = rating_history.c
    is_old = column.time < now - _FULL_HISTORY_DAYS * _DAY
    day = cast(column.time / _DAY, Integer)
    kept = select(func.max(column.id)).where(is_old).group_by(column.name, day)
    return database.delete_rows(rating_history, select(column.id).where(is_old).except_(kept))


def _tokenizers(database: Database) -> int:
    column = submissions.c
    in_use = exists().where(column.tokenizer == tokenizers.c.digest, column.status != "torndown")
    # That stage stores a tokenizer a moment before its submission names it.
    is_arriving = exists().where(column.stage == "prepare")
    with database.write() as connection:
        return connection.execute(delete(tokenizers).where(~in_use, ~is_arriving)).rowcount


def prune(database: Database, log_days: float) -> dict[str, int]:
    """How many of each kind were deleted."""
    now = time.time()
    return {
        "texts of battles": _battle_texts(database, battles.c.text_expires_at <= now),
        "texts of evaluations": _evaluation_texts(database, evaluations.c.texts_expire_at <= now),
        "rows of expired sets": erase_sets(database, sets.c.expires_at <= now),
        "replies to sets": _erase(database, delete(replies).where(replies.c.expires_at <= now)),
        "unvoted battles": _unvoted_battles(database, now),
        "rows of broken imports": discard_arriving(database, batches.c.time < now - _DAY),
        "log lines": _log_lines(database, now - log_days * _DAY),
        "points of rating history": _rating_points(database, now),
        "tokenizers": _tokenizers(database),
    }
