"""Reading the values of options."""

from __future__ import annotations

import sys
from datetime import UTC, datetime, timedelta

from hardwon import limits
from hardwon.errors import UsageError
from hardwon.util.durations import seconds
from hardwon.util.text import shorten, well_formed


def read_request(request: str) -> str:
    if request != "-":
        return request
    with open(sys.stdin.fileno(), encoding="utf-8-sig", newline="", closefd=False) as stdin:
        try:
            text = stdin.read(limits.REQUEST + 1)
        except UnicodeDecodeError:
            raise UsageError("The request on stdin is not UTF-8 text. Save it as UTF-8.") from None
    if len(text) > limits.REQUEST:
        raise UsageError(f"The request is over the limit of {limits.REQUEST:,} characters. Split it.")
    return text.rstrip("\r\n")


def pairs(option: str, given: list[str] | None) -> dict[str, str]:
    found: dict[str, str] = {}
    for item in given or ():
        key, equals, value = well_formed(item).partition("=")
        if not key or not equals:
            raise UsageError(f"{option} takes KEY=VALUE, not {shorten(item, 60)!r}.")
        if found.setdefault(key, value) != value:
            raise UsageError(f"{option} gives {key!r} two values. Remove one.")
    return found


def moment(text: str | None) -> datetime | None:
    """Read an age, or a date. One with no zone is in UTC, as are the times that `list` prints."""
    if text is None:
        return None
    try:
        return datetime.now(UTC) - timedelta(seconds=min(seconds(text), 50 * 365 * 86400))
    except ValueError:
        pass
    try:
        written = datetime.fromisoformat(text)
    except ValueError:
        raise UsageError(
            f"--since takes an age such as 2h or 7d, or a date such as 2026-03-01, not {text!r}."
        ) from None
    return written.replace(tzinfo=written.tzinfo or UTC)
