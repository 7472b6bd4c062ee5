"""Results go to stdout, and all else to stderr. No text from a run reaches a terminal as a command."""

from __future__ import annotations

import json
import sys
from collections.abc import Sequence
from typing import Any

from hardwon.core.text import printable


def say(text: str) -> None:
    print(printable(text), flush=True)


def note(text: str) -> None:
    sys.stderr.write(printable(text) + "\n")
    sys.stderr.flush()


def say_json(value: Any) -> None:
    print(json.dumps(value, indent=2), flush=True)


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


def table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
