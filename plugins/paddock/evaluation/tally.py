"""Add marks up into each model's result, in memory that does not grow with the set."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from paddock.evaluation.statistics import length_controlled
from paddock.ledger.evaluations import Counts, Result
from paddock.ledger.marks import Grade, Mark, Outcome

_FIELDS = {"won": "wins", "lost": "losses", "tied": "ties", "flipped": "flips"}
_POINTS = {"won": 1, "lost": 0, "tied": 0.5, "flipped": 0.5}
_MIRRORED: dict[Outcome | None, Outcome] = {"won": "lost", "lost": "won"}


def pairings(models: Sequence[str], position: int) -> list[tuple[str, str]]:
    """Who meets whom on the row at that position: a round robin, in which one may sit out."""
    seats = [*models, *[""] * (len(models) % 2)]
    turn = position % (len(seats) - 1)
    circle = [seats[0], *seats[1:][turn:], *seats[1:][:turn]]
    pairs = zip(circle[: len(circle) // 2], reversed(circle), strict=False)
    return [(a, b) if models.index(a) < models.index(b) else (b, a) for a, b in pairs if a and b]


def summed(parts: Sequence[Counts]) -> Counts:
    return Counts(**{name: sum(getattr(p, name) for p in parts) for name in Counts.model_fields})


class Tally:
    def __init__(self, models: Sequence[str], is_graded: bool) -> None:
        self._is_graded = is_graded
        self._counts: dict[str, dict[str, Counter[str]]] = {m: defaultdict(Counter) for m in models}
        self._lengths: dict[str, Counter[tuple[float, float]]] = defaultdict(Counter)

    def add(
        self, own: str, rival: str, category: str, mark: Mark, length_gap: float | None
    ) -> None:
        """Count a mark for both sides. `length_gap` is (a - b) / (a + b) of their lengths."""
        mirrored = _MIRRORED.get(mark.outcome, mark.outcome)
        sides = (own, mark.grade, mark.outcome, 1), (rival, mark.rival_grade, mirrored, -1)
        for model, grade, outcome, sign in sides:
            if model in self._counts:
                self._count(self._counts[model][category], grade, outcome, mark.is_identical)
                if outcome in _POINTS and length_gap is not None:
                    self._lengths[model][round(sign * length_gap, 2), _POINTS[outcome]] += 1

    def _count(
        self, counts: Counter[str], grade: Grade | None, outcome: Outcome | None, is_identical: bool
    ) -> None:
        if outcome == "skipped":
            counts["skipped"] += 1
            return
        counts.update(filter(None, ("rows", grade, _FIELDS.get(outcome or ""))))
        counts["identical"] += is_identical
        # In halves, so that the counts stay whole.
        counts["halves"] += int(
            2 * ((grade == "passed") if self._is_graded else _POINTS[str(outcome)])
        )

    def total(self, model: str) -> Counts:
        return _counts(sum(self._counts[model].values(), Counter()))

    def results(self, *, with_lengths: bool = False) -> list[Result]:
        return [
            Result(
                **dict(self.total(model)),
                submission_id=model,
                categories={name: _counts(each) for name, each in sorted(categories.items())},
                length_controlled_win_rate=length_controlled(self._lengths[model])
                if with_lengths and self._lengths[model] and not self._is_graded
                else None,
            )
            for model, categories in self._counts.items()
        ]


def _counts(counted: Counter[str]) -> Counts:
    return Counts(**counted, points=counted["halves"] / 2)
