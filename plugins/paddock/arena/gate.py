"""Whether a candidate beats its rival: a test that may be looked at after every battle.

A tie says nothing on which is better, so only wins and losses count.
"""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import logsumexp

GATE_ERROR_RATE = 0.05
# Under this share of the decisive battles, a candidate may be told that it is no better.
WORTHWHILE_SHARE = 0.55

# The shares that a candidate may truly win, and the stake on each. Most is on 65%, which the
# gate is to find quickest. The ends let a rout stop early, and a long file show a small lead.
_BETTER = {0.55: 0.05, 0.6: 0.15, 0.65: 0.45, 0.7: 0.2, 0.8: 0.1, 0.9: 0.05}
_NO_BETTER = {0.5: 0.3, 0.4: 0.3, 0.3: 0.2, 0.1: 0.2}


def _rejects(
    share: float, stakes: dict[float, float], wins: ArrayLike, losses: ArrayLike
) -> NDArray[np.bool_]:
    """A mixture of likelihood ratios. By Ville's inequality, chance seldom ever takes it so far."""
    ratios = [
        math.log(stake)
        + np.multiply(wins, math.log(other / share))
        + np.multiply(losses, math.log((1 - other) / (1 - share)))
        for other, stake in stakes.items()
    ]
    return np.asarray(logsumexp(ratios, axis=0) >= -math.log(GATE_ERROR_RATE))


def is_better(wins: ArrayLike, losses: ArrayLike) -> NDArray[np.bool_]:
    return _rejects(0.5, _BETTER, wins, losses)


def is_no_better(wins: ArrayLike, losses: ArrayLike) -> NDArray[np.bool_]:
    return _rejects(WORTHWHILE_SHARE, _NO_BETTER, wins, losses)
