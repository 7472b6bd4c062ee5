"""95% confidence intervals for rates."""

from __future__ import annotations

import math

_Z = 1.96

Interval = tuple[float, float]


def wilson(successes: int, trials: int) -> Interval:
    """Wilson's score interval, which holds up with few trials and with rates near 0 or 1."""
    if not trials:
        return 0.0, 1.0
    rate, pull = successes / trials, _Z * _Z / trials
    centre, margin = rate + pull / 2, math.sqrt(pull * rate * (1 - rate) + pull * pull / 4)
    low, high = (centre - margin) / (1 + pull), (centre + margin) / (1 + pull)
    return low if successes else 0.0, high if successes < trials else 1.0


def paired_difference(lost: int, gained: int, cases: int) -> Interval:
    """The interval for a new rate less an old one, where both were measured on the same cases.

    This is Bonett and Price's adjusted Wald interval. Unlike the plain one, it does not shrink to a point
    when the two agree on every case.
    """
    down, up = (lost + 1) / (cases + 2), (gained + 1) / (cases + 2)
    margin = _Z * math.sqrt((up + down - (up - down) ** 2) / (cases + 2))
    return max(-1.0, up - down - margin), min(1.0, up - down + margin)
