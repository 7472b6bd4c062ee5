"""Saying how a call's arguments had to change by their shapes alone, as in `order: <n> became A-<n>`."""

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


def changes(before: Mapping[str, Any], after: Mapping[str, Any], names: Collection[str], written: str) -> Iterator[str]:
    """Describe each argument that differs.

    Only the keys in `names` are named, as a model may make a key of anything. `written` is what the tool's author
    wrote, which alone can vouch for a prefix or a unit.
    """
    for name in dict.fromkeys([*before, *after]):
        old, new = before.get(name), after.get(name)
        if name not in names or old == new:
            continue
        if old is None or new is None:
            yield f"{name} was {'added' if old is None else 'left out'}"
        elif isinstance(old, dict) and isinstance(new, dict):
            inner = [f"{name}.{change}" for change in changes(old, new, names, written)]
            yield from inner or [f"{name} got another value"]
        else:
            yield _change(name, old, new, written)


def _change(name: str, old: object, new: object, written: str) -> str:
    if {type(old), type(new)} <= {str, int, float} and str(old) != str(new):
        first, second = _shapes(str(old), str(new), written)
        if re.sub(r"\d+>", ">", first) != re.sub(r"\d+>", ">", second) or _is_reordered(first, second):
            return f"{name}: {first} became {second}"
        if str(old).casefold() == str(new).casefold():
            case = "upper" if str(new).isupper() else "lower" if str(new).islower() else "mixed"
            return f"{name} was put in {case} case"
    elif _KINDS[type(old)] != _KINDS[type(new)]:
        return f"{name}: {_KINDS[type(old)]} became {_KINDS[type(new)]}"
    return f"{name} got another value"


def _is_reordered(first: str, second: str) -> bool:
    return first != second and sorted(PLACEHOLDER.findall(first)) == sorted(PLACEHOLDER.findall(second))


def _shapes(old: str, new: str, written: str) -> list[str]:
    """Put a placeholder for each run of digits or other characters. Equal runs get the same one."""
    split = [_affixes(value, written) if _is_short(value) else None for value in (old, new)]
    runs = list(dict.fromkeys(_key(run) for parts in split if parts for run in _PART.findall(parts[1])))

    def placeholder(run: re.Match[str]) -> str:
        number = run[0].isdecimal()
        alike = [other for other in runs if other.isdecimal() == number]
        return f"<{'n' if number else 'word'}{alike.index(_key(run[0])) + 1 if len(alike) > 1 else ''}>"

    return [parts[0] + _PART.sub(placeholder, parts[1]) + parts[2] if parts else "<text>" for parts in split]


def _key(run: str) -> str:
    return str(int(run)) if run.isdecimal() else run.casefold()


def _is_short(value: str) -> bool:
    return len(value) <= _LONGEST_SHAPED and 0 < len(_PART.findall(value)) <= _MOST_PARTS and value.count(" ") < 3


def _affixes(value: str, written: str) -> tuple[str, str, str]:
    """Split off what stands before and after a number, if the author has written it in the same place."""
    prefix = suffix = ""
    if found := _PREFIX.match(value):
        followed = r"\d" if found[0].isalpha() else ""
        prefix = found[0] if re.search(rf"(?<!\w){re.escape(found[0])}{followed}", written) else ""
    if found := _SUFFIX.search(value):
        suffix = found[0] if re.search(rf"\d{re.escape(found[0])}(?!\w)", written) else ""
    return prefix, value[len(prefix) : len(value) - len(suffix)], suffix
