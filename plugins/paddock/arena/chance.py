"""The chance that one model is better than another, from all the battles that link them."""

import numpy as np
from scipy.special import ndtr

from paddock.arena.fit import fit
from paddock.arena.tally import Tally, pairs_of


def chance_better(tally: Tally, first: str, second: str) -> float | None:
    """None unless battles link the two. Like a rating, it is from all of a model's trials."""
    number = {name: index for index, name in enumerate(dict.fromkeys(tally.names))}
    if first not in number or second not in number:
        return None
    merged = np.array([number[name] for name in tally.names], dtype=np.int64)
    fitted, a, b = fit(pairs_of(tally, merged, len(number))), number[first], number[second]
    if fitted.graph.group[a] != fitted.graph.group[b]:
        return None
    # Battles between models that are left out here do not count, which errs toward doubt.
    linked = np.flatnonzero(fitted.graph.group == fitted.graph.group[a])
    busiest = linked[np.argsort(-fitted.battles[linked])[:200]]
    players = np.union1d([a, b], busiest)
    row, column = np.searchsorted(players, [a, b])
    variance = fitted.graph.resistances(fitted.information, players)[row, column]
    return float(ndtr((fitted.strength[a] - fitted.strength[b]) / np.sqrt(variance)))
