"""The retirement rule in simulated arenas, beside a repeated z-test and a fixed 5,000 battles.

Run `python -m benchmarks.arena [--scale FRACTION]`. It is seeded and measures no time. A full run
writes docs/images/retirement.png, and exits with 1 if a target is missed.
"""

import argparse
import itertools
import random
import sys
from pathlib import Path

import numpy as np
from scipy import stats

from benchmarks.arena_plot import plot
from benchmarks.arena_simulation import RULE, Life, simulate

PLOT = Path(__file__).parents[1] / "docs" / "images" / "retirement.png"
TIES = {"no ties": 0.0, "39% ties": 0.39}
LENGTH = 200_000
# The rule's constants were chosen on lower seeds.
FIRST_SEED = 10_000
GOOD = 20
SHARES = {0: 50, -30: 5, -50: 20, -75: 5, -100: 15, -150: 5}  # Of arrivals, by Elo above the cut.
TARGETS = {-50: 650, -100: 400}
# Counting only those that have left would favour the quick ones, so late arrivals are left out.
SETTLING = 50_000


def z_test(variance, _error_rate):
    return stats.norm.ppf(0.99) * np.sqrt(variance)


def mixed(runs: int, length: int, ties: float, **options) -> list[Life]:
    """Two models lead the cut by 20 Elo, and no arrival is better than the cut."""
    lives = []
    for seed in range(FIRST_SEED, FIRST_SEED + runs):
        gaps = random.Random(f"arrivals {seed}").choices([*SHARES], [*SHARES.values()], k=10_000)
        lives += simulate(iter([GOOD, GOOD, 0, *gaps]), length, ties, seed, **options)
    return lives


def close_race(runs: int, length: int, ties: float) -> list[Life]:
    """The worst case for a good model: three lead by 20 Elo, and every arrival is next best."""
    lives = []
    for seed in range(FIRST_SEED, FIRST_SEED + runs):
        arrivals = itertools.chain([GOOD] * RULE.keep, itertools.repeat(0))
        # Hundreds of stays are affordable only with fewer looks. The risk here lies in the cap.
        lives += simulate(arrivals, length, ties, seed, look=2500)
    return lives


def battles_to_go(lives: list[Life], gap: float) -> list[int]:
    """One that is still there counts as lasting until the cap."""
    return [
        life.battles if life.retired else max(life.battles, RULE.max_battles)
        for life in lives
        if life.elo == gap and life.age >= SETTLING
    ]


def equals(lives: list[Life]) -> list[Life]:
    """Those whose fate is known. An early exit is known sooner, so this errs against the rule."""
    return [
        life
        for life in lives
        if life.elo == 0 and (life.retired or life.battles >= RULE.max_battles)
    ]


def report_share(what: str, count: int, total: int) -> bool:
    limit = stats.binomtest(count, total, alternative="less").proportion_ci().high
    print(f"  {what}: {count} of {total} = {count / total:.2%}; at most {limit:.2%} (95%)")
    return count <= 0.01 * total


def report_good(lives: list[Life]) -> bool:
    good = [life for life in lives if life.elo == GOOD]
    met = report_share(f"{GOOD} Elo ahead, retired", sum(life.retired for life in good), len(good))
    capped = sum(life.elo == 0 and life.battles >= RULE.max_battles for life in lives)
    mean = np.mean([life.battles for life in good])
    print(
        f"    They had {mean:,.0f} battles each, and {capped:,} next-best models reached the cap."
    )
    return met


def report_mixed(lives: list[Life]) -> bool:
    met = []
    for gap, target in TARGETS.items():
        battles = battles_to_go(lives, gap)
        figure = f"{np.mean(battles):.0f} ± {stats.sem(battles):.0f} battles"
        print(f"  {-gap} Elo below: {figure}, over {len(battles)} models; target {target}")
        met.append(np.mean(battles) <= target)
    early = [life.battles < RULE.max_battles for life in equals(lives)]
    met.append(report_share("Equal to the cut, retired before the cap", sum(early), len(early)))
    return all([*met, report_good(lives)])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="Multiplies the number of arenas.")
    scale = parser.parse_args().scale
    sys.stdout.reconfigure(line_buffering=True)

    def runs(count: int) -> int:
        return max(1, round(count * scale))

    met, results = [], {}
    for label, ties in TIES.items():
        print(f"Paddock, {label}: {runs(16)} mixed arenas of {LENGTH:,} battles")
        results["Paddock", label] = mixed(runs(16), LENGTH, ties)
        met.append(report_mixed(results["Paddock", label]))
        print(f"Repeated z-test, {label}: {runs(1)} such arena of {LENGTH // 2:,}")
        results["Repeated z-test", label] = mixed(runs(1), LENGTH // 2, ties, boundary=z_test)
        report_mixed(results["Repeated z-test", label])
    if scale >= 1:
        curves = {
            key: ({gap: battles_to_go(lives, gap) for gap in SHARES if gap}, equals(lives))
            for key, lives in results.items()
        }
        plot(curves, TARGETS, PLOT)
    for label, ties in TIES.items():
        print(f"Paddock, {label}: {runs(300)} close races of {LENGTH // 2:,} battles")
        met.append(report_good(close_race(runs(300), LENGTH // 2, ties)))
    print("Every target is met." if all(met) else "A target is missed.")
    return not all(met)


if __name__ == "__main__":
    sys.exit(main())
