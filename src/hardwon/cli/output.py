"""Prints results to stdout and everything else to stderr. Control characters are escaped, so terminals ignore them."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Sequence
from typing import Any, TextIO

from hardwon.util.text import printable

_reserved: TextIO | None = None


def reserve_stdout() -> None:
    """Keep stdout for results. From now on, what tools and their threads and child processes print goes to stderr."""
    global _reserved
    if _reserved is None:
        sys.stdout.flush()
        descriptor = sys.stdout.fileno()
        _reserved = os.fdopen(os.dup(descriptor), "w", encoding=sys.stdout.encoding, errors=sys.stdout.errors)
        os.dup2(sys.stderr.fileno(), descriptor)
        sys.stdout = sys.stderr


def stdout() -> TextIO:
    """Return the stream for results."""
    return _reserved or sys.stdout


def say(text: str) -> None:
    """Print a result to stdout."""
    print(printable(text), file=stdout(), flush=True)


def note(text: str) -> None:
    """Print progress, a hint or an error to stderr."""
    sys.stderr.write(printable(text) + "\n")
    sys.stderr.flush()


def say_json(value: Any) -> None:
    print(json.dumps(value, indent=2), file=stdout(), flush=True)


def table(rows: Sequence[Sequence[str]]) -> str:
    """Lay rows out in left-aligned columns."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
