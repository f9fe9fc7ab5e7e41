"""How often a gate passes a model of known strength, and how many conversations that takes."""

from dataclasses import dataclass

import numpy as np

from paddock.arena.gate import is_better, is_no_better
from paddock.cli.gate import ROUND

RUNS = 100_000
# The share of decisive battles that it wins, the share of ties, the file's length, and the round.
CASES = [
    (0.5, 0, 200, ROUND),
    (0.5, 0, 2000, 1),
    (0.5, 0.39, 2000, 1),
    (0.65, 0, 200, ROUND),
    (0.65, 0, 200, 1),
    (0.65, 0.39, 200, ROUND),
    (0.55, 0, 2000, ROUND),
    (0.8, 0, 200, ROUND),
    (0.35, 0, 200, ROUND),
]


@dataclass
class Simulated:
    passed: float
    failed: float
    conversations: float


def simulate(share, ties, length, step, runs=RUNS, seed=0):
    """All runs advance together, a round at a time, and look their verdicts up in a table."""
    rng = np.random.default_rng(seed)
    grid = np.arange(length + 1)
    better = np.array([is_better(wins, grid) for wins in grid])
    no_better = np.array([is_no_better(wins, grid) for wins in grid])
    wins, losses = np.zeros((2, runs), int)
    passed = failed = used = 0
    for start in range(0, length, step):
        size = min(step, length - start)
        decisive = rng.binomial(size, 1 - ties, len(wins))
        won = rng.binomial(decisive, share)
        wins, losses, used = wins + won, losses + decisive - won, used + size * len(wins)
        passes = better[wins, losses]
        fails = no_better[wins, losses] & ~passes
        passed, failed = passed + passes.sum(), failed + fails.sum()
        wins, losses = wins[~(passes | fails)], losses[~(passes | fails)]
    return Simulated(passed / runs, failed / runs, used / runs)


def main():
    print("| Wins | Ties | File | Round | Passed | Failed | Undecided | Conversations used |")
    print("|---|---|---|---|---|---|---|---|")
    for seed, (share, ties, length, step) in enumerate(CASES, 100):
        result = simulate(share, ties, length, step, seed=seed)
        shares = (result.passed, result.failed, max(1 - result.passed - result.failed, 0))
        cells = [f"{share:.0%}", f"{ties:.0%}", f"{length:,}", step]
        cells += [*(f"{each:.1%}" for each in shares), f"{result.conversations:.0f}"]
        print("|", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    main()
