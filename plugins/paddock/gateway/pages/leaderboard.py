"""The leaderboard. It sorts and filters summaries, and builds records only for the rows shown."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Annotated, Any, Literal
from urllib.parse import urlencode

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, Field

from paddock.arena.standings import Ranking
from paddock.gateway.pages.plots import Axis
from paddock.gateway.pages.race import CurrentRace
from paddock.gateway.pages.rendering import render
from paddock.gateway.pages.session import Viewer
from paddock.gateway.records import records
from paddock.gateway.state import Current
from paddock.ledger.record import Record
from paddock.ledger.state import Status
from paddock.ledger.submissions import Summary
from paddock.submission.differences import versions_apart

router = APIRouter()

PAGE_SIZE = 50
Column = Literal["rating", "name", "battles", "safety", "latency", "submitted"]
# The others begin with their largest value.
_RISING: tuple[Column, ...] = ("name", "latency")


class View(BaseModel):
    q: str = ""
    status: Status | Literal["going"] | None = None
    source: str | None = None
    set: str | None = None
    sort: Column = "rating"
    reverse: bool = False
    page: int = Field(1, ge=1)

    def link(self, **changes: Any) -> str:
        fields = self.model_dump() | {"page": 1} | changes
        query = urlencode(View(**fields).model_dump(exclude_defaults=True))
        return f"/?{query}" if query else "/"

    @property
    def is_rising(self) -> bool:
        return (self.sort in _RISING) != self.reverse


def _matching(summaries: list[Summary], query: str) -> list[Summary]:
    words = set(query.casefold().split())

    def matches(each: Summary) -> bool:
        tags = " ".join(f"{key}={value} {key}:{value}" for key, value in (each.tags or {}).items())
        text = f"{each.id} {each.model_name or ''} {each.model_repo} {each.developer_uid} {tags}"
        return all(map(text.casefold().__contains__, words))

    return list(filter(matches, summaries)) if words else summaries


def _sorted(ranked: list[Summary], view: View, ranking: Ranking, noisy: set[str]) -> list[Summary]:
    """What has no value comes last, whichever way the column runs."""
    keys: dict[Column, Callable[[Summary], Any]] = {
        "rating": lambda each: ranking.fields(each.id).get("celo_rating"),
        "name": lambda each: (each.model_name or each.id).casefold(),
        "battles": lambda each: ranking.num_battles(each.id),
        "safety": lambda each: None if each.id in noisy else each.safety_score,
        "latency": lambda each: each.median_latency,
        "submitted": lambda each: each.created_at,
    }
    key = keys[view.sort]
    known = [each for each in ranked if key(each) is not None]
    # Best first, provisional ratings follow the ranked ones, as `ranked` has them.
    if view.sort != "rating" or view.reverse:
        known.sort(key=key, reverse=not view.is_rising)
    return known + [each for each in ranked if key(each) is None]


def _rating_axis(rows: list[Record], cut: float | None) -> Axis | None:
    rated = [row for row in rows if row.celo_rating is not None]
    # A few lucky battles put a newcomer far from all the others.
    rows = [row for row in rated if not row.provisional] or rated
    values = [row.celo_rating for row in rows if row.celo_rating is not None]
    if not values:
        return None
    values += [] if cut is None else [cut]
    # A newcomer's interval is hundreds of points wide, and would squeeze all the others.
    reach = max((max(values) - min(values)) / 4, 40)
    low, high = min(values) - reach, max(values) + reach
    ends = (min(max(end, low), high) for row in rows for end in row.celo_interval or ())
    return Axis.around([*values, *ends], steps=5)


@router.get("/")
def leaderboard(
    request: Request,
    gateway: Current,
    caller: Viewer,
    race: CurrentRace,
    view: Annotated[View, Query()],
) -> Response:
    submissions, ranking = gateway.ledger.submissions, gateway.board.ranking(view.source)
    ranked = gateway.board.ranked(submissions.summaries(), view.source)
    found = _matching(ranked, view.q)
    counts = Counter(each.status for each in found)
    going = [e for e in found if (verdict := race.verdicts.get(e.id)) and verdict.retire]
    of_status = [each for each in found if view.status in (None, each.status)]
    noisy = gateway.ledger.reports.noisy() if view.sort == "safety" else set()
    chosen = _sorted(going if view.status == "going" else of_status, view, ranking, noisy)
    if view.set and view.sort == "rating" and not view.reverse:
        chosen = gateway.board.by_score(chosen, view.set)
    pages = max(math.ceil(len(chosen) / PAGE_SIZE), 1)
    view.page = min(view.page, pages)
    names = [each.id for each in chosen[(view.page - 1) * PAGE_SIZE :][:PAGE_SIZE]]
    rows = records(gateway, caller, submissions.named(names), view.source)
    # The cut follows from all votes, so it has no place among one source's ratings.
    race = replace(race, cut=None) if view.source else race
    return render(
        request,
        "leaderboard.html",
        view=view,
        rows=rows,
        apart=versions_apart([vars(row) for row in rows]),
        ranks={
            each.id: rank
            for rank, each in enumerate((e for e in ranked if e.status != "torndown"), 1)
        },
        has_models=bool(ranked),
        counts_going=len(going),
        counts=counts,
        sources=gateway.board.sources(),
        sets=[each.name for each in gateway.ledger.sets.latest()],
        pages=pages,
        race=race,
        champion=next((each for each in ranked if each.id == race.champion), None),
        axis=_rating_axis(rows, race.cut),
        settings=gateway.settings,
    )
