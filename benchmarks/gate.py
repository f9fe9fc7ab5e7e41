"""How often a gate passes a model of known strength, and how many rows that takes."""

import sys
from dataclasses import dataclass
from functools import cache

import numpy as np

from paddock.evaluation.gate import judge_rows
from paddock.evaluation.starting import GATE_ROUND
from paddock.ledger.evaluations import Counts

RUNS = 20_000
# The win rate with a tie as half a win, the share of ties, the margin, the rows in the set, and
# the least and the most that it may pass.
CASES = [
    (0.5, 0, None, 200, 0, 0.05),
    (0.5, 0, None, 2000, 0, 0.05),
    (0.65, 0, None, 200, 0.9, 1),
    (0.35, 0, None, 200, 0, 0.05),
    (0.4, 0.4, 0.1, 200, 0, 0.05),
    (0.4, 0, 0.1, 2000, 0, 0.05),
    (0.5, 0.4, 0.1, 200, 0.8, 1),
    (0.5, 0.8, 0.05, 400, 0.8, 1),
]


@dataclass
class Simulated:
    passed: float
    failed: float
    rows: float


@cache
def verdict(wins, ties, losses, margin):
    return judge_rows(Counts(wins=wins, ties=ties, losses=losses), margin)[0]


def simulate(win_rate, ties, margin, length, runs=RUNS, seed=0):
    """All runs advance together, a round at a time."""
    rng, chances = np.random.default_rng(seed), [win_rate - ties / 2, ties, 1 - win_rate - ties / 2]
    counts, passed, failed, used = np.zeros((runs, 3), int), 0, 0, 0
    for _ in range(length // GATE_ROUND):
        counts += rng.multinomial(GATE_ROUND, chances, len(counts))
        used += GATE_ROUND * len(counts)
        results = np.array([verdict(*row, margin) for row in counts.tolist()], str)
        passed, failed = passed + sum(results == "passed"), failed + sum(results == "failed")
        counts = counts[results == "running"]
    return Simulated(passed / runs, failed / runs, used / runs)


def main():
    print(
        "| Win rate | Ties | Margin | Rows | Passed | Failed | Rows used |",
        "|---" * 7 + "|",
        sep="\n",
    )
    is_met = True
    for seed, (win_rate, ties, margin, length, least, most) in enumerate(CASES, 100):
        found = simulate(win_rate, ties, margin, length, seed=seed)
        is_met &= least <= found.passed <= most
        cells = f"{win_rate:.0%} | {ties:.0%} | {margin or 'none'} | {length:,}"
        print(
            f"| {cells} | {found.passed:.1%} | {found.failed:.1%} | {found.rows:.0f} |", flush=True
        )
    sys.exit(not is_met)


if __name__ == "__main__":
    main()
