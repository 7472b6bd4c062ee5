"""Describes how a call's arguments changed without showing their values, as in `order: <n> became A-<n>`."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

PLACEHOLDER = re.compile(r"<(?:…|text|(?:n|word)\d*)>")

_SEPARATORS = "-./:_,#+ "
_PART = re.compile(rf"\d+|[^\d{re.escape(_SEPARATORS)}]+")
_PREFIX = re.compile(r"[^\W\d_]{1,12}[-_/#]?(?=\d)")
_SUFFIX = re.compile(r"(?<=\d)\.?[^\W\d_]{1,12}$")
_LONGEST_SHAPED = 40
_MOST_PARTS = 7
_KINDS = {bool: "true or false", int: "a number", float: "a number", str: "text", list: "a list", dict: "an object"}


def changes(
    before: Mapping[str, Any], after: Mapping[str, Any], names: Collection[str], authored_text: str
) -> Iterator[str]:
    """Describe each argument that differs between two calls.

    Only the keys in `names` are mentioned, because a model can put private text in a key that it makes up. A prefix or
    a unit is shown only if it also occurs in `authored_text`, the text that the tool's author wrote.
    """
    for name in dict.fromkeys([*before, *after]):
        old, new = before.get(name), after.get(name)
        if name not in names or old == new:
            continue
        if old is None or new is None:
            yield f"{name} was {'added' if old is None else 'left out'}"
        elif isinstance(old, dict) and isinstance(new, dict):
            inner = [f"{name}.{change}" for change in changes(old, new, names, authored_text)]
            yield from inner or [f"{name} got another value"]
        else:
            yield _change(name, old, new, authored_text)


def _change(name: str, old: object, new: object, authored_text: str) -> str:
    if {type(old), type(new)} <= {str, int, float} and str(old) != str(new):
        first, second = _shapes(str(old), str(new), authored_text)
        if re.sub(r"\d+>", ">", first) != re.sub(r"\d+>", ">", second) or _is_reordered(first, second):
            return f"{name}: {first} became {second}"
        if str(old).casefold() == str(new).casefold():
            return f"{name} was put in {_letter_case(str(new))} case"
    elif _KINDS[type(old)] != _KINDS[type(new)]:
        return f"{name}: {_KINDS[type(old)]} became {_KINDS[type(new)]}"
    return f"{name} got another value"


def _letter_case(text: str) -> str:
    if text.isupper():
        return "upper"
    return "lower" if text.islower() else "mixed"


def _is_reordered(first: str, second: str) -> bool:
    return first != second and sorted(PLACEHOLDER.findall(first)) == sorted(PLACEHOLDER.findall(second))


def _shapes(old: str, new: str, authored_text: str) -> list[str]:
    """Return both values with a placeholder for each part, such as a number or a word. Equal parts get the same one."""
    split = [_affixes(value, authored_text) if _is_short(value) else None for value in (old, new)]
    bodies = [body for _, body, _ in filter(None, split)]
    distinct_parts = list(dict.fromkeys(_normalized(part) for body in bodies for part in _PART.findall(body)))

    def placeholder(part: re.Match[str]) -> str:
        is_number = part[0].isdecimal()
        name = "n" if is_number else "word"
        same_kind = [other for other in distinct_parts if other.isdecimal() == is_number]
        if len(same_kind) > 1:
            return f"<{name}{same_kind.index(_normalized(part[0])) + 1}>"
        return f"<{name}>"

    def shape(prefix: str, body: str, suffix: str) -> str:
        return prefix + _PART.sub(placeholder, body) + suffix

    return [shape(*pieces) if pieces else "<text>" for pieces in split]


def _normalized(part: str) -> str:
    return str(int(part)) if part.isdecimal() else part.casefold()


def _is_short(value: str) -> bool:
    return len(value) <= _LONGEST_SHAPED and 0 < len(_PART.findall(value)) <= _MOST_PARTS and value.count(" ") < 3


def _affixes(value: str, authored_text: str) -> tuple[str, str, str]:
    """Split a value into its prefix, body and suffix.

    Letters before or after a number count as a prefix or a suffix only if the tool's author wrote them that way too.
    """
    prefix = suffix = ""
    if found := _PREFIX.match(value):
        followed = r"\d" if found[0].isalpha() else ""
        prefix = found[0] if re.search(rf"(?<!\w){re.escape(found[0])}{followed}", authored_text) else ""
    if found := _SUFFIX.search(value):
        suffix = found[0] if re.search(rf"\d{re.escape(found[0])}(?!\w)", authored_text) else ""
    return prefix, value[len(prefix) : len(value) - len(suffix)], suffix
