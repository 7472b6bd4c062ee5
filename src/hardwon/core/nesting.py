"""Limits how deeply the lists and objects of an input may be nested."""

from __future__ import annotations

from collections.abc import Mapping

from hardwon.errors import UsageError
from hardwon.util.text import shorten

DEEPEST = 100
"""The most levels of nested lists and objects in an input. The journal's JSON reader stops at 200 levels."""
TOO_DEEP = f"is nested more than {DEEPEST} levels deep. Flatten it, or give the deep part as text."


def refuse_deep(given: object) -> None:
    """Raise UsageError if any field of an input is nested past the limit, or contains itself."""
    for name, value in given.items() if isinstance(given, Mapping) else [("it", given)]:
        if is_too_deep(value):
            raise UsageError(f"input: {shorten(str(name), 60)} {TOO_DEEP}")


def is_too_deep(value: object) -> bool:
    level = [value] if isinstance(value, dict | list | tuple) else []
    for _ in range(DEEPEST):
        members = (
            member
            for container in level
            for member in (container.values() if isinstance(container, dict) else container)
        )
        level = list({id(member): member for member in members if isinstance(member, (dict, list, tuple))}.values())
        if not level:
            return False
    return True
