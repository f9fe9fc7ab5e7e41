"""Choose who battles whom, so that votes go where they settle most."""

import math
import random
from bisect import bisect
from collections import Counter
from collections.abc import Collection
from itertools import accumulate

from paddock.arena.retirement import Judgement, Rule, Verdict

# Every verdict is a comparison with the models in the safe places, so they must be well measured.
_AGAINST_PLACES = 0.9
# A direct battle tells the most about one gap, and the cap is about to act on this one.
_AGAINST_DISPLACED = 0.8
_NEWCOMER, _CONTESTED, _CLEAR, _SETTLED = 4.0, 3.0, 1.0, 0.2
_NEAR_ELO = 50


class _Urn:
    """Names to draw by weight."""

    def __init__(self, weights: dict[str, float]) -> None:
        self._weights = weights
        self._names = list(weights)
        self._ends = list(accumulate(weights.values()))

    def draw(self, rng: random.Random, unavailable: Collection[str], taken: str = "") -> str | None:
        for _ in range(4 if self._names else 0):
            name = self._names[bisect(self._ends, rng.random() * self._ends[-1])]
            if name != taken and name not in unavailable:
                return name
        left = [name for name in self._names if name != taken and name not in unavailable]
        return rng.choices(left, [self._weights[name] for name in left])[0] if left else None


class Matchmaker:
    def __init__(self, judgement: Judgement) -> None:
        weights = {v.name: _weight(v, judgement.rule) for v in judgement.verdicts}
        # Variants cost next to nothing, so new ones share the turns of a single newcomer.
        new = [v for v in judgement.verdicts if v.weights and weights[v.name] == _NEWCOMER]
        variants = Counter(verdict.weights for verdict in new)
        weights |= {v.name: _NEWCOMER / variants[v.weights] for v in new}
        main = [verdict for verdict in judgement.verdicts if verdict.group == 0]
        self._apart = weights.keys() - {verdict.name for verdict in main}
        self._everyone = _Urn(weights)
        self._main = _Urn({verdict.name: weights[verdict.name] for verdict in main})
        self._places = _Urn({v.name: weights[v.name] for v in main if v.place})
        cap = judgement.rule.max_battles
        displaced = [v for v in main if v.trial_battles >= cap and not (v.place or v.settled)]
        self._displaced = _Urn({verdict.name: 1 for verdict in displaced})
        self._displacers = {v.name for v in main if displaced and v.place and v.trial_battles < cap}

    def pick(self, rng: random.Random, unavailable: Collection[str] = ()) -> tuple[str, str] | None:
        """Two different models in random order, or None if fewer than two are available."""
        first = self._everyone.draw(rng, unavailable)
        if first is None:
            return None
        second = None
        if rng.random() < _AGAINST_PLACES:
            second = self._places.draw(rng, unavailable, first)
        if second is None and first in self._apart:  # One vote then connects it.
            second = self._main.draw(rng, unavailable, first)
        if second is None:
            second = self._everyone.draw(rng, unavailable, first)
        if second is None:
            return None
        if second in self._displacers and first not in self._apart:
            first, second = second, first
        if first in self._displacers and rng.random() < _AGAINST_DISPLACED:
            second = self._displaced.draw(rng, unavailable) or second
        return (first, second) if rng.random() < 0.5 else (second, first)


def _weight(verdict: Verdict, rule: Rule) -> float:
    """Never zero, so that no model drops out of the comparison."""
    if verdict.settled:
        return _SETTLED
    if verdict.group or verdict.trial_battles < max(rule.min_battles, 1):
        return _NEWCOMER
    nearness = math.exp(-(((verdict.gap or 0) / _NEAR_ELO) ** 2) / 2)
    weight = _CLEAR + (_CONTESTED - _CLEAR) * nearness
    # Past the cap, the doubt lies with the models that have not reached it.
    return weight / 2 if verdict.trial_battles >= rule.max_battles else weight
