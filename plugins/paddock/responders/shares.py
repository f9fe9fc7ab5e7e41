"""Split requests among models by weight: an alias's candidate, and the members of a blend."""

import hashlib
import math
import random
from collections.abc import Mapping

_RANDOM = random.SystemRandom()


def _draw(name: str, key: str | None) -> float:
    """Uniform on (0, 1)."""
    if key is None:
        bits = _RANDOM.getrandbits(48)
    else:
        digest = hashlib.sha256(f"{name}\0{key}".encode(errors="surrogatepass")).digest()
        bits = int.from_bytes(digest[:6])
    return (bits + 0.5) / 2**48


def weighted_order(weights: Mapping[str, float], key: str | None = None) -> list[str]:
    """Each name comes first in proportion to its weight, and the others stand in for it in turn.

    One key always gets the same order. When a weight grows, no key leaves that name.
    """
    return sorted(weights, key=lambda name: -math.log(_draw(name, key)) / weights[name])
