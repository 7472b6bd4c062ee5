"""Numbers as people read them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def duration(milliseconds: int) -> str:
    if milliseconds < 1000:
        return f"{milliseconds} ms"
    return f"{milliseconds / 1000:.1f} s" if milliseconds < 120_000 else f"{milliseconds / 60_000:.0f} min"


def dollars(cost: float | None) -> str:
    return (
        "unknown"
        if cost is None
        else f"${cost:,.2f}"
        if cost >= 1 or not cost
        else f"${cost:.6f}".rstrip("0").ljust(5, "0")
    )


def change(before: float | None, after: float | None, write: Callable[[Any], str] = "{:,}".format) -> str:
    """Return how a figure moved, or nothing if it did not or is unknown."""
    if before is None or after is None or before == after:
        return ""
    share = f" ({(after - before) / before:+.0%})" if before else ""
    return f"{'+' if after > before else '-'}{write(abs(after - before))}{share}"
