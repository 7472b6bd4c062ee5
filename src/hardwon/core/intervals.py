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


def paired_difference(both: int, lost: int, gained: int, neither: int) -> Interval:
    """The interval for a new rate less an old one, where both were measured on the same cases.

    This is Newcombe's method 10 for paired data: it joins the two Wilson intervals, and allows for their correlation.
    """
    if not (cases := both + lost + gained + neither):
        return -1.0, 1.0
    old, new = both + lost, both + gained
    spread, agreement = math.sqrt(old * (cases - old) * new * (cases - new)), both * neither - lost * gained
    correlation = (max(0, agreement - cases / 2) if agreement > 0 else agreement) / spread if spread else 0.0

    def reach(one: float, other: float) -> float:
        return math.sqrt(max(0.0, one * one - 2 * correlation * one * other + other * other))

    (old_low, old_high), (new_low, new_high) = wilson(old, cases), wilson(new, cases)
    difference = (new - old) / cases
    return (
        difference - reach(new / cases - new_low, old_high - old / cases),
        difference + reach(new_high - new / cases, old / cases - old_low),
    )
