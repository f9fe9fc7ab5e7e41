"""Tests on wins, ties and losses that may be looked at after every row, and length control.

Each test bets against a claim. If the claim is true, the stake has a mean of at most 1, so by
Ville's inequality it ever reaches 20 with a probability of at most 5%.
"""

import math
from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.optimize import minimize
from scipy.special import expit, logsumexp

from paddock.intervals import wilson_interval

ERROR_RATE = 0.05
# Under this share of the decisive rows, a candidate may be told that it is no better.
WORTHWHILE_SHARE = 0.55

# The shares that a candidate may truly win, and the stake on each. Most is on 65%, which the
# gate is to find quickest. The ends let a rout stop early, and a long set show a small lead.
_BETTER = {0.55: 0.05, 0.6: 0.15, 0.65: 0.45, 0.7: 0.2, 0.8: 0.1, 0.9: 0.05}
_NO_BETTER = {0.5: 0.3, 0.4: 0.3, 0.3: 0.2, 0.1: 0.2}
# The parts of its stake that a test with a margin bets on each row. Large ones suit many ties.
_BETS = (0.05, 0.1, 0.2, 0.4, 0.9)
# Keeps the length fit finite where one side always wins.
_RIDGE = 0.25
_FEWEST_TRIALS = 8


def _rejects(
    share: float, stakes: dict[float, float], wins: ArrayLike, losses: ArrayLike
) -> NDArray[np.bool_]:
    """Whether a mixture of likelihood ratios rules out that `share` of decisive rows is won."""
    ratios = [
        math.log(stake)
        + np.multiply(wins, math.log(other / share))
        + np.multiply(losses, math.log((1 - other) / (1 - share)))
        for other, stake in stakes.items()
    ]
    return np.asarray(logsumexp(ratios, axis=0) >= -math.log(ERROR_RATE))


def is_better(wins: ArrayLike, losses: ArrayLike) -> NDArray[np.bool_]:
    """Whether it is shown to win over half of the decisive rows."""
    return _rejects(0.5, _BETTER, wins, losses)


def is_no_better(wins: ArrayLike, losses: ArrayLike) -> NDArray[np.bool_]:
    """Whether it is shown to win under 55% of the decisive rows."""
    return _rejects(WORTHWHILE_SHARE, _NO_BETTER, wins, losses)


def is_no_worse(
    wins: ArrayLike,
    ties: ArrayLike,
    losses: ArrayLike,
    margin: float,
    error_rate: float = ERROR_RATE,
) -> NDArray[np.bool_]:
    """Whether its win rate, with a tie as half a win, is shown to be over 0.5 - `margin`."""
    least = 0.5 - margin
    stakes = [
        np.multiply(wins, math.log1p(bet * (1 - least) / least))
        + np.multiply(ties, math.log1p(bet * (0.5 - least) / least))
        + np.multiply(losses, math.log1p(-bet))
        for bet in _BETS
    ]
    return np.asarray(logsumexp(stakes, axis=0) >= math.log(len(_BETS) / error_rate))


def is_worse(
    wins: ArrayLike, ties: ArrayLike, losses: ArrayLike, margin: float
) -> NDArray[np.bool_]:
    """Whether its win rate is shown to be under 0.5 - `margin`."""
    return is_no_worse(losses, ties, wins, -margin)


def is_mostly(count: int, total: int) -> bool:
    """Whether that many of `total` are clearly over half, on at least 8."""
    return total >= _FEWEST_TRIALS and wilson_interval(count / total, total)[0] > 0.5


def length_controlled(counts: Mapping[tuple[float, float], int]) -> float:
    """The win rate that a logistic fit predicts for replies of equal length.

    `counts` has the number of rows for each (a - b) / (a + b) of two lengths, and each score.
    """
    (gaps, scores), weights = np.array(list(counts)).T, np.array(list(counts.values()))
    features = np.stack(
        [np.ones_like(gaps), gaps / (np.average(gaps**2, weights=weights) ** 0.5 or 1)]
    )

    def loss(fit: NDArray[np.float64]) -> float:
        logits = fit @ features
        return float(weights @ (np.logaddexp(0, logits) - scores * logits) + _RIDGE * fit @ fit)

    return float(expit(minimize(loss, np.zeros(2)).x[0]))
