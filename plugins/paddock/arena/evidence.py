"""How far above another a model could be: a confidence sequence, valid at every look at once."""

from collections.abc import Callable

import numpy as np
from scipy.special import expit, logit

from paddock.arena.fit import Fit
from paddock.arena.tally import Floats, Ints

Boundary = Callable[[Floats, Floats], Floats]
"""How far chance can carry a sum of scores below its mean, from its variance and an error rate."""

ERROR_RATE = 0.003  # Well under the 1% that an arena may show: there the boundary is approximate.
_TUNING = 6.0  # One over the square of the gap, in log-odds, that the boundary suits best: 70 Elo.
_BATCH = 500


def normal_mixture(variance: Floats, error_rate: Floats) -> Floats:
    """A fair walk ever falls this far with a chance of at most `error_rate`."""
    total = variance + _TUNING
    return np.sqrt(2 * total * np.log(np.sqrt(total / _TUNING) / (2 * error_rate) + 1))


def upper_bounds(fitted: Fit, players: Ints, rivals: Ints, boundary: Boundary) -> Floats:
    """Bound each player's lead over each rival from above, in log-odds. It may be infinite.

    All that links two models, through any opponents, is restated as a number of direct battles
    that would tell as much. The boundary applies to the score of those battles, which unlike
    a gap over its standard error keeps its power when one side wins nearly all.
    """
    bounds = []
    for start in range(0, len(players), _BATCH):
        batch = players[start : start + _BATCH]
        score, battles, variance = _as_direct(fitted, batch, rivals)
        # The rivals are the best so far, and so the luckiest, and any player could have been one.
        # The error rate is split among them as far as a rival's luck, and not the player's, counts.
        doubt = np.minimum(fitted.battles[batch, None] / fitted.battles[rivals], 1)
        error_rate = ERROR_RATE / max(len(players), 2) ** doubt
        bounds.append(logit(np.minimum(score + boundary(variance, error_rate) / battles, 1)))
    return np.vstack(bounds)


def _as_direct(fitted: Fit, players: Ints, rivals: Ints) -> tuple[Floats, Floats, Floats]:
    """The mean score, the number of battles, and the variance of their sum between equals."""
    graph, pairs = fitted.graph, fitted.graph.pairs
    both = np.union1d(players, rivals)
    cells = np.searchsorted(both, players)[:, None], np.searchsorted(both, rivals)
    score = expit(fitted.strength[players, None] - fitted.strength[rivals])
    # The first count is too high across a chain of lopsided results, and the second when both
    # models met only much weaker ones. Each is exact for two models alone.
    battles = 1 / np.maximum(
        graph.resistances(fitted.information, both)[cells] * score * (1 - score),
        graph.resistances(pairs.battles, both)[cells],
    )
    decisive = 1 - pairs.totals(pairs.ties) / np.maximum(fitted.battles, 1)
    variance = battles * np.maximum(decisive[players, None], decisive[rivals]) / 4
    return score, battles, variance
