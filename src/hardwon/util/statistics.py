"""Computes 95% confidence intervals for rates."""

from __future__ import annotations

import math

_Z = 1.96

Interval = tuple[float, float]


def wilson(successes: int, trials: int) -> Interval:
    """Return Wilson's score interval, which stays accurate with few trials and with rates near 0 or 1."""
    if not trials:
        return 0.0, 1.0
    rate, correction = successes / trials, _Z * _Z / trials
    centre, margin = rate + correction / 2, math.sqrt(correction * rate * (1 - rate) + correction * correction / 4)
    low, high = (centre - margin) / (1 + correction), (centre + margin) / (1 + correction)
    return low if successes else 0.0, high if successes < trials else 1.0


def paired_difference(lost: int, gained: int, cases: int) -> Interval:
    """Return the interval for a new rate minus an old one, where both were measured on the same cases.

    This is Bonett and Price's adjusted Wald interval. Unlike the plain Wald interval, it does not shrink to a point
    when both measurements agree on every case.
    """
    down, up = (lost + 1) / (cases + 2), (gained + 1) / (cases + 2)
    margin = _Z * math.sqrt((up + down - (up - down) ** 2) / (cases + 2))
    return max(-1.0, up - down - margin), min(1.0, up - down + margin)


def unpaired_difference(successes: int, trials: int, other_successes: int, other_trials: int) -> Interval:
    """Return Newcombe's interval for one rate minus another, where the two were measured on different cases."""
    rate, other = successes / trials, other_successes / other_trials
    (low, high), (other_low, other_high) = wilson(successes, trials), wilson(other_successes, other_trials)
    below, above = math.hypot(rate - low, other_high - other), math.hypot(high - rate, other - other_low)
    return rate - other - below, rate - other + above
