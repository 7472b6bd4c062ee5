"""Formats counts, durations and costs for people to read."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any


def count(number: int, noun: str) -> str:
    """Return a number with its noun, as in "1 turn" or "1,200 turns"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def duration(milliseconds: int) -> str:
    if milliseconds < 1000:
        return f"{milliseconds} ms"
    return f"{milliseconds / 1000:.1f} s" if milliseconds < 120_000 else f"{milliseconds / 60_000:.0f} min"


def date_and_time(iso_time: str) -> str:
    """Shorten an ISO 8601 time for a table, as in "2026-03-01 09:30:00"."""
    return iso_time[:19].replace("T", " ")


def dollars(cost: float | None) -> str:
    """Format a cost. One below a dollar gets up to six decimals."""
    if cost is None:
        return "unknown"
    if cost >= 1 or not cost:
        return f"${cost:,.2f}"
    return f"${cost:.6f}".rstrip("0").ljust(5, "0")


def change(before: float | None, after: float | None, write: Callable[[Any], str] = "{:,}".format) -> str:
    """Format the difference between two figures, as in "+5 (+10%)". It is empty if they are equal or one is unknown."""
    if before is None or after is None or before == after:
        return ""
    share = f" ({(after - before) / before:+.0%})" if before else ""
    return f"{'+' if after > before else '-'}{write(abs(after - before))}{share}"


def rate_with_interval(rate: Mapping[str, Any]) -> str:
    """Write a rate such as "75% of 40 (60% to 86%)", or a dash if no run was counted."""
    if not rate["runs"]:
        return "-"
    low, high = rate["interval"]
    return f"{rate['rate']:.0%} of {rate['runs']:,} ({low:.0%} to {high:.0%})"


def gain_with_interval(difference: Mapping[str, Any] | None) -> str:
    """Write a difference of two rates such as "+12 points (-3 to +25)", or a dash if there is none."""
    if difference is None:
        return "-"
    low, high = difference["interval"]
    return f"{100 * difference['value']:+.0f} points ({100 * low:+.0f} to {100 * high:+.0f})"
