"""Builds the text of a lesson, which is short and has its secrets masked so that other runs can be shown it."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from typing import Any

from hardwon.util.secrets import is_secret_argument, mask_sensitive
from hardwon.util.text import shorten

LONGEST = 600
"""The most characters in a lesson that a person or a model writes."""

CORRECTED = "A person had to correct the arguments"
"""The start of the message of a failure that records a correction."""

_UNESCAPED = {"n": " ", "r": " ", "t": " ", '"': "'"}


def mask(text: str, width: int) -> str:
    """Return one short line without e-mail addresses, card numbers or keys."""
    return shorten(mask_sensitive(text[: width * 4 + 200]), width)


def mask_call(name: str, arguments: str) -> str:
    """Format a call as `tool(value)` or `tool({…})`, with secrets masked.

    A single text argument is shown without JSON, because small models that are shown needless JSON get it wrong.
    """
    single = re.fullmatch(r'\{"([^"]*)": "([^"\\()]{1,100})"\}|\{\}', arguments)
    if single and not is_secret_argument(single[1] or ""):
        arguments = single[2] or ""
    # JSON escapes are undone first. Otherwise the "n" of an escaped line break would hide a key that follows it.
    plain = re.sub(r"\\(.)", lambda found: _UNESCAPED.get(found[1], found[0]), arguments[:1200])
    return f"{shorten(name, 64)}({mask(plain, 200)})"


def tool_of(call: str) -> str:
    """Return the tool's name from a call that `mask_call` formatted."""
    return call.partition("(")[0]


def arguments_of(call: str, parameter: str) -> dict[str, Any] | None:
    """Parse the arguments of a call that `mask_call` formatted, or return None if they were cut short.

    A single value without JSON becomes the value of `parameter`.
    """
    written = call.partition("(")[2].removesuffix(")")
    if not written.startswith("{"):
        return {parameter: written} if written else {}
    try:
        return dict(json.loads(written))
    except ValueError:
        return None


def lesson(message: str, context: str, request: str, cure: Sequence[str] = (), tried: Sequence[str] = ()) -> str:
    """Return a lesson's text: the error, and then either its cure or its context and the tools that were tried.

    The failing call's arguments are left out, because a small model that sees them copies them.
    """
    error = f"Failed when: {mask(message, 300).rstrip('.')}."
    if cure:
        return f'{error} For "{mask(request, 120)}" what worked was: {", then ".join(cure)}'
    text = f"{error} Context: {mask(context, 200).rstrip('.')}"
    return f"{text}. Tried: {', '.join(tried)}" if tried else text
