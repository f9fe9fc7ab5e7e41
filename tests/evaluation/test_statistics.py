from collections import Counter
from itertools import combinations

import pytest

from benchmarks.gate import simulate
from benchmarks.selection import simulate_selections
from paddock.evaluation.selection.halving import schedule
from paddock.evaluation.statistics import length_controlled
from paddock.evaluation.tally import pairings


@pytest.mark.parametrize(
    ("win_rate", "ties", "margin", "lowest", "highest"),
    [
        (0.5, 0, None, 0, 0.05),
        (0.65, 0, None, 0.9, 1),
        (0.4, 0.4, 0.1, 0, 0.05),
        (0.5, 0.4, 0.1, 0.8, 1),
    ],
)
@pytest.mark.slow
def test_how_often_a_gate_passes_within_200_rows(win_rate, ties, margin, lowest, highest):
    assert lowest <= simulate(win_rate, ties, margin, 200, runs=4000).passed <= highest


def test_a_selection_finds_a_near_best_and_is_not_fooled_by_equals():
    assert simulate_selections(spread=50, runs=60).near_best >= 0.8
    assert simulate_selections(spread=0, runs=60).called_better <= 0.1


def test_wins_that_come_from_length_alone_are_taken_out():
    counts = {(0.5, 1): 540, (0.5, 0): 60, (-0.5, 1): 20, (-0.5, 0): 180}
    assert length_controlled(counts) == pytest.approx(0.5, abs=0.02)
    assert length_controlled({(0, 1): 80, (0, 0): 20}) == pytest.approx(0.8, abs=0.01)


@pytest.mark.parametrize("count", [2, 3, 6, 16])
def test_everyone_meets_everyone_equally_often(count):
    models = list("abcdefghijklmnop"[:count])
    met = Counter(pair for row in range(count - 1 + count % 2) for pair in pairings(models, row))
    assert met == dict.fromkeys(combinations(models, 2), 1)


@pytest.mark.parametrize(("candidates", "rows"), [(2, 4), (6, 100), (16, 40), (16, 100_000)])
def test_the_rows_that_confirm_are_none_of_those_that_chose(candidates, rows):
    spans, fresh = schedule(candidates, rows)
    ends = [0, *(end for _, end in spans)]
    assert ([start for start, _ in spans], ends) == (ends[:-1], sorted(ends))
    assert 0 < ends[1] <= ends[-1] == fresh[0] < fresh[1] <= rows
