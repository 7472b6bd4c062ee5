"""Makes text from users, models and tools safe to store and to show."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from typing import Any

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def well_formed(text: str) -> str:
    """Replace lone surrogates, which UTF-8 cannot hold."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def as_text(value: object) -> str:
    """Return a string as it is, and any other value as JSON."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def printable(text: str) -> str:
    """Escape the control characters that a terminal would interpret."""
    text = well_formed(text).replace("\r\n", "\n")
    return _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def shorten(text: str, width: int) -> str:
    """Return the text on one line, cut to `width` characters with an ellipsis if it is longer."""
    line = " ".join(text[: width * 4].split())
    return line if len(line) <= width and len(text) <= width * 4 else line[: width - 1] + "…"


def first_bytes(text: str, limit: int) -> str:
    """Return as much of a text as fits in a number of bytes."""
    return text[:limit].encode()[:limit].decode(errors="ignore")


def code_span(name: str) -> str:
    """Return a name as Markdown that shows it as it is, cut to fit a summary in Temporal's UI."""
    return "`" + shorten(printable(name), 40).replace("`", "'") + "`"


def iso(seconds: float) -> str:
    """Format a time as ISO 8601 in UTC with milliseconds, so that such strings sort in time order."""
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def iso_moment(moment: datetime | None) -> str:
    """Format a datetime as `iso` does. None gives the empty string, which sorts before every time."""
    return iso(max(0.0, moment.timestamp())) if moment else ""


def map_strings(value: Any, change: Callable[[str], str]) -> Any:
    """Apply a function to every string, keys included, in a JSON-like value."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, dict):
        return {map_strings(key, change): map_strings(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [map_strings(item, change) for item in value]
    return value


def leaves(value: object) -> Iterator[object]:
    """Yield every value within nested lists and dicts that is not itself a list or a dict."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from leaves(item)
    else:
        yield value
