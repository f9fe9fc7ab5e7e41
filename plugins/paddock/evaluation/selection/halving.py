"""Successive halving: which rows each round gets, and who goes on. Pure functions."""

import math
from collections.abc import Sequence

from paddock.ledger.selections import Candidate
from paddock.ledger.sets import Span

FEWEST_ROWS = 4
# With 16 candidates, a race on this many rows takes 3,200 judgements.
_MOST_RACE_ROWS, _MOST_FRESH_ROWS = 1500, 2000
# Fewer rows than this say too little to drop half of the candidates on.
_FEWEST_ROUND_ROWS = 24


def schedule(candidates: int, rows: int, race_share: float = 0.6) -> tuple[list[Span], Span]:
    """The rows of each round, which double as the field halves, and the rows that no round sees."""
    rounds = math.ceil(math.log2(candidates))
    race = min(math.ceil(rows * race_share), _MOST_RACE_ROWS) if rounds else 0
    ends = [
        min(max(race * (2**number - 1) // (2**rounds - 1), _FEWEST_ROUND_ROWS * number), race)
        for number in range(1, rounds + 1)
    ]
    return list(zip([0, *ends], ends, strict=False)), (race, min(rows, race + _MOST_FRESH_ROWS))


def ranked(candidates: Sequence[Candidate]) -> list[Candidate]:
    """Those that lasted longest first, and then by score. The later training step breaks a tie."""
    return sorted(
        candidates,
        key=lambda each: (
            *(each.error is not None, each.is_baseline, each.is_out, -len(each.rounds)),
            *(-(each.score or 0), -(each.step or 0)),
        ),
    )


def losers(racing: Sequence[Candidate], rounds_left: int) -> list[Candidate]:
    """The worse half, though two go on to the last round. After that, all but the best."""
    return ranked(racing)[min(max(math.ceil(len(racing) / 2), 2), 2**rounds_left) :]
