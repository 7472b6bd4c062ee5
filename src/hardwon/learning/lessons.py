"""Turning a failure into a lesson: short, masked, and safe to quote to another run."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from typing import Any

from hardwon.util.text import shorten

LONGEST = 600
"""The most characters in a lesson that a person or a model writes."""

_SECRET = r"(?:password|passwd|passphrase|token|secret|authorization|(?:api|access|private|secret).?key)"
_MASKS = {
    "[login]@": re.compile(r"(?<=://)[^/\s:@]{0,100}:[^/\s@]{1,200}@"),
    "[email]": re.compile(r"[\w.+-]{1,64}@[\w-]{1,63}(?:\.[\w-]{1,63}){1,5}"),
    "[card]": re.compile(r"(?<![\w-])[2-6]\d{3}(?:[ -]?\d){10,15}(?![\w-])"),
    "[key]": re.compile(
        r"\b(?:(?:sk|pk|rk|gsk|hf|github_pat|gh[opsu]|xox[abp])[-_][\w-]{8,}|AIza[\w-]{20,}|AKIA\w{16}"
        r"|eyJ[\w.-]{20,}|(?:Bearer|Basic) (?=\S{0,200}\d)[\w.+/=-]{8,})"
    ),
    r"\1\2[secret]\2": re.compile(rf"""(?i)({_SECRET}["']?\s?[=:]\s?)(["'])(?:(?!\2).){{1,200}}\2"""),
    r"\1[secret]": re.compile(rf"""(?i)({_SECRET}["']?\s?[=:]\s?(?!["'\s])|password is (?=\S{{0,50}}\d))[^\s"'&,]+"""),
}
_UNESCAPED = {"n": " ", "r": " ", "t": " ", '"': "'"}


def mask(text: str, width: int) -> str:
    """Return one short line without e-mail addresses, card numbers or keys."""
    text = text[: width * 4 + 200]
    for label, pattern in _MASKS.items():
        text = pattern.sub(label, text)
    return shorten(text, width)


def mask_call(name: str, arguments: str) -> str:
    """Write a call as `tool(value)` or `tool({…})`. A small model that is shown needless JSON gets it wrong."""
    alone = re.fullmatch(r'\{"([^"]*)": "([^"\\()]{1,100})"\}|\{\}', arguments)
    if alone and not re.search(_SECRET, alone[1] or "", re.IGNORECASE):
        arguments = alone[2] or ""
    # JSON's escapes are undone first, or the n of a line break would hide a key that follows it.
    plain = re.sub(r"\\(.)", lambda found: _UNESCAPED.get(found[1], found[0]), arguments[:1200])
    return f"{shorten(name, 64)}({mask(plain, 200)})"


def tool_of(call: str) -> str:
    return call.partition("(")[0]


def arguments_of(call: str, parameter: str) -> dict[str, Any] | None:
    """Read back what `mask_call` wrote, unless it was cut short. A lone value is that of `parameter`."""
    written = call.partition("(")[2].removesuffix(")")
    if not written.startswith("{"):
        return {parameter: written} if written else {}
    try:
        return dict(json.loads(written))
    except ValueError:
        return None


def lesson(message: str, context: str, request: str, cure: Sequence[str] = (), tried: Sequence[str] = ()) -> str:
    """A failing call's arguments are left out, as a small model that sees them copies them."""
    error = f"Failed when: {mask(message, 300).rstrip('.')}."
    if cure:
        return f'{error} For "{mask(request, 120)}" what worked was: {", then ".join(cure)}'
    text = f"{error} Context: {mask(context, 200).rstrip('.')}"
    return f"{text}. Tried: {', '.join(tried)}" if tried else text
