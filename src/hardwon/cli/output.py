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


def table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
