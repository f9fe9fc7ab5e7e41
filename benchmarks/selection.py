"""How good a selection's pick is, with a simulated judge, and the memory that a large set takes."""

import resource
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from paddock.evaluation.selection import halving
from paddock.evaluation.statistics import is_better
from paddock.evaluation.tally import pairings
from paddock.ledger.selections import Candidate

CANDIDATES, ROWS, TIES = 16, 2500, 0.4


@dataclass
class Simulated:
    near_best: float
    called_better: float
    judgements: float


def judged(rng, gaps):
    """The points of the first side of each pair, from its lead in Elo."""
    won = rng.random(len(gaps)) < 1 / (1 + 10 ** (-gaps / 400))
    return np.where(rng.random(len(gaps)) < TIES, 0.5, won)


def simulate_selections(spread, runs, seed=0):
    """The winner is confirmed against a production model of strength 0."""
    rng, (spans, fresh) = np.random.default_rng(seed), halving.schedule(CANDIDATES, ROWS)
    near_best = called_better = judgements = 0
    seats = [
        np.array(
            [
                pair
                for row in range(*span)
                for pair in pairings([*map(str, range(CANDIDATES >> n))], row)
            ],
            int,
        )
        for n, span in enumerate(spans)
    ]
    for _ in range(runs):
        elo = rng.normal(0, spread, CANDIDATES)
        racing = [Candidate(submission_id=str(n), source="") for n in range(CANDIDATES)]
        for number, pairs in enumerate(seats):
            own = elo[[int(each.submission_id) for each in racing]]
            points = judged(rng, own[pairs[:, 0]] - own[pairs[:, 1]])
            won = np.bincount(pairs.ravel(), np.stack([points, 1 - points], 1).ravel())
            for each, gained, rows in zip(racing, won, np.bincount(pairs.ravel()), strict=True):
                each.points, each.rows = each.points + gained, each.rows + rows
            judgements += len(pairs)
            losers = halving.losers(racing, len(spans) - number - 1)
            racing = [each for each in racing if each not in losers]
        [winner] = (elo[int(each.submission_id)] for each in racing)
        confirmed = judged(rng, np.full(fresh[1] - fresh[0], winner))
        near_best += winner >= elo.max() - 20
        called_better += is_better(sum(confirmed == 1), sum(confirmed == 0))
    return Simulated(near_best / runs, called_better / runs, judgements / runs)


def evaluate_rows(count):
    """Store a set, and evaluate a stub engine on it. Prints the seconds and the peak in MB."""
    from paddock.arena.board import Board
    from paddock.evaluation.request import EvaluationRequest
    from paddock.evaluation.runner import run_evaluation
    from paddock.evaluation.starting import start_evaluation
    from paddock.installation import Installation
    from paddock.ledger.tokens import Caller
    from paddock.prompts.evaluation_set import iter_examples
    from paddock.settings import Settings
    from tests.support.fixtures import put_deployed
    from tests.support.stub_engine import stub_engine

    with tempfile.TemporaryDirectory() as name, stub_engine(remembers=False) as stub:
        installation, started = Installation(Settings(home=Path(name))), time.monotonic()
        ledger, settings, file = installation.ledger, installation.settings, Path(name, "set.jsonl")
        with file.open("w") as lines:
            lines.writelines(
                f'{{"question": "Row {n}?", "expected": "Hello"}}\n' for n in range(count)
            )
        ledger.sets.add("large", "ada", iter_examples(file))
        wanted = EvaluationRequest(
            set="large", submission_ids=[put_deployed(ledger, Path(name, "t"), stub.url)]
        )
        found = start_evaluation(
            ledger, Board(ledger, settings), settings, wanted, Caller("ada", "admin"), "run"
        )
        run_evaluation(installation, found.evaluation_id)
        assert ledger.evaluations.get(found.evaluation_id).results[0].passed == count
    print(
        round(time.monotonic() - started),
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024,
    )


def main():
    spread, equal = simulate_selections(50, 2000), simulate_selections(0, 2000)
    print(
        f"Within 20 Elo of the best: {spread.near_best:.1%}, in {spread.judgements:,.0f} judgements"
    )
    print(
        f"The best of equals is called better than an equal production: {equal.called_better:.1%}"
    )
    peaks = []
    for count in (10_000, 100_000):
        seconds, peak = subprocess.check_output(
            [sys.executable, "-m", __spec__.name, str(count)]
        ).split()
        print(f"{count:,} rows: {int(seconds)} s, and at most {int(peak)} MB")
        peaks.append(int(peak))
    sys.exit(spread.near_best < 0.85 or equal.called_better > 0.05 or peaks[1] > 1.2 * peaks[0])


if __name__ == "__main__":
    evaluate_rows(int(sys.argv[1])) if sys.argv[1:] else main()
