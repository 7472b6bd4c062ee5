"""Turning a failure into a lesson: short, masked, and safe to quote to another run."""

from __future__ import annotations

import re
from collections.abc import Sequence

from hardwon.core.text import shorten

LONGEST = 600
"""The most characters in a lesson that a person or a model writes."""

_MASKS = {
    "[email]": re.compile(r"[\w.+-]{1,64}@[\w-]{1,63}(?:\.[\w-]{1,63}){1,5}"),
    "[card]": re.compile(r"(?<![\w-])[2-6]\d{3}(?:[ -]?\d){10,15}(?![\w-])"),
    "[key]": re.compile(
        r"\b(?:(?:sk|pk|rk|gsk|hf|gh[opsu]|xox[abp])[-_][\w-]{8,}|AIza[\w-]{20,}|AKIA\w{16}|eyJ[\w.-]{20,})"
    ),
    r"\1[secret]": re.compile(r"""(?i)((?:password|passwd|token|secret|api.?key)["']?\s?[=:]\s?["']?)[^\s"'&,]+"""),
}


def mask(text: str, width: int) -> str:
    """Return one short line without e-mail addresses, card numbers or keys."""
    text = text[: width * 4 + 200]
    for label, pattern in _MASKS.items():
        text = pattern.sub(label, text)
    return shorten(text, width)


def lesson(message: str, context: str, request: str, cure: Sequence[str] = (), tried: Sequence[str] = ()) -> str:
    """With a cure, the failing call is left out: a small model that sees both is as likely to copy that one."""
    error = f"Failed when: {mask(message, 300).rstrip('.')}."
    if cure:
        return f'{error} For "{mask(request, 120)}" what worked was: {", then ".join(cure)}'
    text = f"{error} Context: {mask(context, 200)}"
    return f"{text}. Tried: {'; '.join(tried)}" if tried else text
