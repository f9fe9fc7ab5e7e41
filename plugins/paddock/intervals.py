"""Confidence intervals of a share."""

import math

Z_95 = 1.959964


def wilson_interval(share: float, count: int) -> tuple[float, float]:
    """The 95% interval of a share of `count` trials. It is still wide when a few all agree."""
    weight = Z_95**2 / count
    centre = (share + weight / 2) / (1 + weight)
    reach = math.sqrt(weight * share * (1 - share) + weight**2 / 4) / (1 + weight)
    return max(centre - reach, 0.0), min(centre + reach, 1.0)
