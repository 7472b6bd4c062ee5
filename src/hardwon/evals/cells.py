"""Keeping text in a CSV cell from becoming a spreadsheet's formula, in a way that can be undone."""

from __future__ import annotations

import re

# Text that already looks guarded gets one more mark, so that taking one off always gives the text back.
_RISKY = re.compile(r"'*(?:\s*[=+\-@＝＋－＠]|[\t\r\n])")


def guard(text: str) -> str:
    return f"'{text}" if _RISKY.match(text) else text


def unguard(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _RISKY.match(cell) else cell
