"""Making text from users, models and tools safe to store and to show."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, datetime
from typing import Any
from urllib.parse import quote, unquote

REDACTED = "[redacted]"

_HIGH_SURROGATES = "".join(map(chr, range(0xD800, 0xDC00)))
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_SECRET_NAME = re.compile(r"(PASSWORD|PASSWD|_PASS|SECRET|TOKEN|(API|ACCESS|PRIVATE|SECRET)_?KEY)(_BASE|_\d+)?$", re.I)
_WORDS = re.compile(r"[A-Za-z][a-z_.-]*|[A-Z_-]+|\d+")
_URL_LOGIN = re.compile(r"(?<=://)[^/\s:@]{0,256}:([^/\s@]{1,1024})@")
# Providers echo a rejected key with its middle starred out.
_KEY_SHAPE = re.compile(r"\b(?:sk-|Bearer )(?=[\w*.-]{0,200}[\d*])[\w*.-]{8,}")


def well_formed(text: str) -> str:
    """Replace lone surrogates, which UTF-8 cannot hold."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def printable(text: str) -> str:
    """Spell out the control characters that a terminal would obey."""
    text = well_formed(text).replace("\r\n", "\n")
    return _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def shorten(text: str, width: int) -> str:
    """Return the start of the text on one line."""
    line = " ".join(text[: width * 4].split())
    return line if len(line) <= width and len(text) <= width * 4 else line[: width - 1] + "…"


def iso(seconds: float) -> str:
    """Format a time at one zone and one width, so that such strings sort."""
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def without_login(url: str) -> str:
    """Return a URL that may be shown."""
    return re.sub(r"(?<=://)[^/]*@", "", url).partition("?")[0]


def map_strings(value: Any, change: Callable[[str], str]) -> Any:
    """Apply a function to every string, keys included, in a JSON-like value."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, dict):
        return {map_strings(key, change): map_strings(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [map_strings(item, change) for item in value]
    return value


def secrets_in(environment: Mapping[str, str]) -> set[str]:
    """Return the values of variables that are named like secrets, and the passwords in URLs."""
    named = {value for name, value in environment.items() if _SECRET_NAME.search(name)}
    # SORT_KEY=created_at is no secret, so a plain …_KEY counts only if its value looks like one.
    keys = [value for name, value in environment.items() if name.upper().endswith("_KEY")]
    named |= {key for key in keys if len(key) >= 16 and not re.fullmatch(r"([a-z]+\d?[_./-]?)++|[A-Z_]+", key)}
    in_urls = {found for value in environment.values() for found in _URL_LOGIN.findall(value)}
    return named | in_urls | {unquote(password) for password in in_urls}


class Scrubber:
    """Removes known secrets from text and makes it well formed."""

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        values = {secret.strip() for secret in secrets}
        forms = {form for value in values if len(value) >= 6 for form in (value, quote(well_formed(value), ""))}
        self._all = sorted(forms, key=len, reverse=True)
        # A stand-in such as "not-needed" or "password" is also a word, and removing it would corrupt answers.
        self._unmistakable = [
            secret for secret in self._all if len(secret) >= 16 or (len(secret) >= 8 and not _WORDS.fullmatch(secret))
        ]

    def __call__(self, text: str) -> str:
        return _remove(self._unmistakable, text)

    def so_far(self, text: str) -> str:
        """Scrub text that is still being written, and hold back an end that a secret starts with."""
        text = self(text.rstrip(_HIGH_SURROGATES))
        starts = (n for secret in self._unmistakable for n in range(1, len(secret)) if text.endswith(secret[:n]))
        return text[: len(text) - max(starts, default=0)]

    def error(self, text: str) -> str:
        """Scrub an error or a log line, where anything that looks like a key can go too."""
        text = _KEY_SHAPE.sub(REDACTED, _remove(self._all, text))
        return _URL_LOGIN.sub(f"{REDACTED}@", text)


def _remove(secrets: list[str], text: str) -> str:
    for secret in secrets:
        text = text.replace(secret, REDACTED)
    return well_formed(text)
