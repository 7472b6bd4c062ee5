"""Recognises secrets and removes them from text. All the patterns for secrets are here.

`Scrubber` removes the secrets that this process knows, from everything that is stored or logged. `mask_sensitive`
masks anything that looks private, in text that other runs will be shown.
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any
from urllib.parse import quote, unquote

from hardwon.util.text import map_strings, well_formed

REDACTED = "[redacted]"

_HIGH_SURROGATES = "".join(map(chr, range(0xD800, 0xDC00)))
_SECRET_NAME = re.compile(
    r"(PASSWORD|PASSWD|_PASS|_PAT|SECRET|TOKEN|AUTHORIZATION|(API|ACCESS|PRIVATE|SECRET)[_-]?KEY)(_BASE|_BEDROCK|_\d+)?$",
    re.I,
)
_WORDS = re.compile(r"[A-Za-z][a-z_.-]*|[A-Z_-]+|\d+")
_URL_LOGIN = re.compile(r"(?<=://)[^/\s:@]{0,256}:([^/\s@]{1,1024})@")
_URL_KEY = re.compile(
    r"[?&](?:key|sig|[\w-]{0,40}(?:(?:api|access|subscription)[_-]?key|token|secret|password))=([^&#\s]{1,2048})", re.I
)
_LOGIN_HEADER = re.compile("auth|key|token|secret|cookie|honeycomb-team", re.IGNORECASE)
_LOGIN_FIELD = re.compile(r"(?:auth|(?<!cache.)key|credential|cookie|connection.?string)s?$", re.IGNORECASE)
# Providers echo a rejected key with its middle starred out.
_KEY_SHAPE = re.compile(r"\b(?:sk-|Bearer )(?=[\w*.-]{0,200}[\d*])[\w*.-]{8,}")

# The ids of stored failure clusters are digests of masked text. Changing a pattern below may split those clusters.
_SECRET_FIELD = r"(?:password|passwd|passphrase|token|secret|authorization|(?:api|access|private|secret).?key)"
_MASKS = {
    "[login]@": r"(?<=://)[^/\s:@]{0,100}:[^/\s@]{1,200}@",
    "[email]": r"[\w.+-]{1,64}@[\w-]{1,63}(?:\.[\w-]{1,63}){1,5}",
    "[card]": r"(?<![\w-])[2-6]\d{3}(?:[ -]?\d){10,15}(?![\w-])",
    "[key]": (
        r"\b(?:(?:sk|pk|rk|gsk|hf|github_pat|gh[opsu]|xox[abp])[-_][\w-]{8,}|AIza[\w-]{20,}|AKIA\w{16}"
        r"|eyJ[\w.-]{20,}|(?:Bearer|Basic) (?=\S{0,200}\d)[\w.+/=-]{8,})"
    ),
    r"\1\2[secret]\2": rf"""(?i)({_SECRET_FIELD}["']?\s?[=:]\s?)(["'])(?:(?!\2).){{1,200}}\2""",
    r"\1[secret]": rf"""(?i)({_SECRET_FIELD}["']?\s?[=:]\s?(?!["'\s])|password is (?=\S{{0,50}}\d))[^\s"'&,]+""",
}
"""Each replacement with the pattern that it replaces, in the order in which they are applied."""


def mask_sensitive(text: str, *, emails: bool = True) -> str:
    """Replace logins, e-mail addresses, card numbers, keys and passwords with labels such as `[email]`."""
    for replacement, pattern in _MASKS.items():
        if emails or replacement != "[email]":
            text = re.sub(pattern, replacement, text)
    return text


def is_secret_argument(name: str) -> bool:
    """Return whether the name of a tool's argument suggests that its value is a secret."""
    return re.search(_SECRET_FIELD, name, re.IGNORECASE) is not None


def secrets_in(environment: Mapping[str, str]) -> set[str]:
    """Return the values of variables that are named like secrets, and the logins in URLs and headers."""
    named = {value for name, value in environment.items() if _SECRET_NAME.search(name)}
    # SORT_KEY=created_at is no secret, so a plain …_KEY counts only if its value looks like one.
    keys = [value for name, value in environment.items() if name.upper().endswith("_KEY")]
    named |= {key for key in keys if len(key) >= 16 and not re.fullmatch(r"([a-z]+\d?[_./-]?)++|[A-Z_]+", key)}
    urls = [value for value in environment.values() if "://" in value]
    quoted = {found for url in urls for part in (_URL_LOGIN, _URL_KEY) for found in part.findall(url)}
    for lists in (
        value for name, value in environment.items() if re.fullmatch(r"(OTEL|OPENAI|ANTHROPIC)_.*_HEADERS", name)
    ):
        headers = re.findall(r"([^=:,\n]+)[=:]([^,\n]+)", lists)
        quoted |= {value.strip() for name, value in headers if _LOGIN_HEADER.search(name)}
    found = named | quoted | set(map(unquote, quoted))
    return found | {secret.removeprefix("Bearer ") for secret in found}


def secrets_in_headers(headers: Mapping[str, str]) -> set[str]:
    found = {value for name, value in headers.items() if _LOGIN_HEADER.search(name)}
    cookies = ";".join(value for name, value in headers.items() if name.lower() == "cookie")
    found |= set(re.findall(r'="?([^;"]+)', cookies))
    return found | {secret.removeprefix("Bearer ") for secret in found}


def secrets_in_json(value: Any, name: str = "") -> set[str]:
    """Return the strings, at any depth, whose fields are named like secrets, and the logins in URLs."""
    if isinstance(value, dict):
        return {secret for field, inner in value.items() for secret in secrets_in_json(inner, field)}
    if isinstance(value, list):
        return {secret for inner in value for secret in secrets_in_json(inner, name)}
    if not isinstance(value, str):
        return set()
    is_secret = is_secret_argument(name) or _LOGIN_FIELD.search(name)
    return secrets_in({"SECRET" if is_secret else "": value})


class Scrubber:
    """Removes known secrets from text, and replaces characters that UTF-8 cannot encode."""

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        values = {secret.strip() for secret in secrets}
        forms = {form for value in values if len(value) >= 6 for form in (value, quote(well_formed(value), ""))}
        self._all = sorted(forms, key=len, reverse=True)
        # A dummy key such as "not-needed" or "password" is also a word, and removing it would corrupt answers.
        self._unmistakable = [
            secret for secret in self._all if len(secret) >= 16 or (len(secret) >= 8 and not _WORDS.fullmatch(secret))
        ]

    def __call__(self, text: str) -> str:
        return _remove(self._unmistakable, text)

    def mask(self, value: Any) -> tuple[Any, tuple[str, ...]]:
        """Scrub a JSON-like value, and return with it a tag for each mark, by which `unmask` can undo that."""
        found: list[str] = []
        pattern = re.compile("|".join(map(re.escape, (*self._unmistakable, REDACTED))))

        def redact(match: re.Match[str]) -> str:
            found.append(match[0])
            return REDACTED

        masked = map_strings(value, lambda text: well_formed(pattern.sub(redact, text)))
        return masked, tuple(map(_tag, found)) if set(found) - {REDACTED} else ()

    def unmask(self, value: Any, tags: Sequence[str]) -> Any:
        """Put back the secrets that `mask` removed, as far as this process has them."""
        if not tags:
            return value
        secrets = {_tag(secret): secret for secret in (*self._unmistakable, REDACTED)}
        originals = (secrets.get(tag, REDACTED) for tag in tags)
        mark = re.compile(re.escape(REDACTED))
        return map_strings(value, lambda text: mark.sub(lambda _: next(originals, REDACTED), text))

    def so_far(self, text: str) -> str:
        """Scrub text that is still being streamed.

        If the text ends with the start of a secret, that end is left off.
        """
        text = self(text.rstrip(_HIGH_SURROGATES))
        starts = (n for secret in self._unmistakable for n in range(1, len(secret)) if text.endswith(secret[:n]))
        return text[: len(text) - max(starts, default=0)]

    def error(self, text: str) -> str:
        """Scrub an error or a log line. This also removes short secrets, and anything that looks like a key."""
        text = _KEY_SHAPE.sub(REDACTED, _remove(self._all, text))
        return _URL_LOGIN.sub(f"{REDACTED}@", text)


def _tag(secret: str) -> str:
    """Return a short digest of a secret.

    Sixteen bits tell a process's few secrets apart, and are too few to confirm a guess at one.
    """
    return hashlib.sha256(secret.encode(errors="surrogatepass")).hexdigest()[:4]


def _remove(secrets: list[str], text: str) -> str:
    for secret in secrets:
        text = text.replace(secret, REDACTED)
    return well_formed(text)
