"""Reads the number in an answer and the number that a case expects, for the `number` scorer."""

from __future__ import annotations

import re
from decimal import Decimal

from hardwon.util.text import shorten

_CURRENCY = "$€£¥₹"
_IN_TEXT = re.compile(
    rf"(?P<minus>(?<![\w)%])[-−–]\\?[{_CURRENCY}]?)?"
    r"(?P<digits>\d{1,3}(?:,\d{3})+(?!\d)(?:\.\d+)?|\d+(?:\.\d+)?|(?<![\w.])\.\d+)(?P<power>[eE][-+]?\d{1,3}\b)?"
)
_TYPESET = re.compile(r"(?<=\d)(?:\{,\}|,?\\[,!]|[\u202f\u2009\xa0])(?=\d{3}(?!\d))")
"""Matches thousands separators as LaTeX and typesetters write them."""
_PLAIN = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,3})?")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?")
_DECIMAL_COMMA = re.compile(r"[-+]?(\d+|[1-9]\d{0,2}(\.\d{3})+),\d+([eE][-+]?\d{1,3})?")
_AMBIGUOUS_SEPARATOR = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_SPACED = re.compile(r"(?<=\d)[\s'’](?=\d{3}(?!\d))")


def last_in(text: str) -> Decimal | None:
    """Return the last number in a text, read in English notation. The dash in 10-12 is not a minus sign."""
    found = None
    for found in _IN_TEXT.finditer(_TYPESET.sub(",", text)):  # noqa: B007
        pass
    if found is None:
        return None
    return Decimal(("-" if found["minus"] else "") + found["digits"].replace(",", "") + (found["power"] or ""))


def expected(value: object, decimal_commas: bool) -> Decimal:
    """Read a value that is one number, or a solution that ends in `#### number`. Raises ValueError."""
    if isinstance(value, int | float) and not isinstance(value, bool):
        return Decimal(str(value))
    written = str(value).rpartition("####")[2].strip()
    text = re.sub(rf"\s?[{_CURRENCY}%]\s?", "", _SPACED.sub("", written.replace("−", "-")))
    shown = repr(shorten(written, 60))
    if decimal_commas and _AMBIGUOUS_SEPARATOR.fullmatch(text):
        whole, part = re.split("[.,]", text)
        raise ValueError(f"{shown} may have a decimal or a thousands mark. Write {whole}{part} or {whole}.{part}0")
    if _PLAIN.fullmatch(text) or _GROUPED.fullmatch(text):
        return Decimal(text.replace(",", ""))
    if decimal_commas and _DECIMAL_COMMA.fullmatch(text):
        return Decimal(text.replace(".", "").replace(",", "."))
    raise ValueError(f"{shown} is not a number. Write it as in -1234.5, or choose another scorer")
