"""Escapes text in a CSV cell, reversibly, so that a spreadsheet does not run it as a formula."""

from __future__ import annotations

import re

# Text that already looks escaped gets one more apostrophe, so that removing one always restores the text.
_RISKY = re.compile(r"'*(?:\s*[=+\-@＝＋－＠]|[\t\r\n])")


def guard(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet could read as a formula."""
    return f"'{text}" if _RISKY.match(text) else text


def unguard(cell: str) -> str:
    """Remove the apostrophe that `guard` added, if there is one."""
    return cell[1:] if cell.startswith("'") and _RISKY.match(cell) else cell
