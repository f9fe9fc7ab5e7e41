"""Two submissions side by side."""

from typing import Any

from fastapi import APIRouter
from pydantic import BaseModel

from paddock.arena.chance import chance_better
from paddock.errors import InputError
from paddock.gateway.auth import Viewer
from paddock.gateway.records import records
from paddock.gateway.state import Current
from paddock.ledger.evaluations import Evaluation
from paddock.ledger.record import Record
from paddock.submission.differences import differences

router = APIRouter(tags=["Evaluation"])


class Score(BaseModel):
    wins: int = 0
    losses: int = 0
    ties: int = 0


class Comparison(BaseModel):
    a: Record
    b: Record
    # Each field of the request in which they differ, with its value in A and in B.
    differences: dict[str, list[Any]]
    # Of their battles with each other, as A fared.
    votes: Score
    categories: dict[str, Score]
    # From all battles. Null if none link the two.
    chance_a_is_better: float | None
    # The gates and evaluations in which the two have met, the newest first.
    evaluations: list[Evaluation]


@router.get("/compare")
def compare(a: str, b: str, gateway: Current, caller: Viewer) -> Comparison:
    """Compare two submissions, each named by its id, an alias or `champion`."""
    ids = list(map(gateway.board.submission_named, (a, b)))
    if ids[0] == ids[1]:
        raise InputError(f"Both names stand for {ids[0]}.", "Name two different models.")
    first, second = records(gateway, caller, gateway.ledger.submissions.named(ids))
    categories = {
        name: Score(wins=count[ids[0]], losses=count[ids[1]], ties=count["tie"])
        for name, count in sorted(gateway.ledger.votes.between(*ids).items())
    }
    totals = {key: sum(getattr(s, key) for s in categories.values()) for key in Score.model_fields}
    met = (e for name in ids for e in gateway.ledger.evaluations.page(20, 0, name)[0])
    shared = {e.evaluation_id: e.without_texts() for e in met if set(ids) <= set(e.models)}
    return Comparison(
        evaluations=sorted(shared.values(), key=lambda each: each.time, reverse=True),
        a=first,
        b=second,
        differences=differences(
            [each.request | {"commit": each.revision} for each in (first, second)]
        ),
        votes=Score(**totals),
        categories=categories,
        chance_a_is_better=chance_better(gateway.board.standings().tally, *ids),
    )
