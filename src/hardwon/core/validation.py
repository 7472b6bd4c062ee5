"""Validates what people wrote, and turns each mistake into a message that says where it is."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from hardwon.errors import UsageError, suggest
from hardwon.util.text import shorten

M = TypeVar("M", bound=BaseModel)
Location = tuple[str | int, ...]
Locate = Callable[[Location], str]
"""Returns where a value was written, such as `triage.yaml:4`."""

SHOWN = 10


@dataclass(frozen=True)
class Problem:
    location: Location
    message: str


def validate(model: type[M], data: Any, locate: Locate) -> M:
    """Return `data` as an instance of `model`, or raise a UsageError that lists its problems."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        found = [Problem(detail["loc"], _explain(model, detail)) for detail in error.errors()[: SHOWN + 1]]
    raise refusal(found, locate)


def refusal(problems: Iterable[Problem], locate: Locate) -> UsageError:
    """Return a UsageError that lists the first problems, one on each line with its location."""
    lines = [f"{locate(problem.location)}: {problem.message}" for problem in problems]
    return UsageError("\n".join(lines if len(lines) <= SHOWN else [*lines[:SHOWN], "… and more."]))


def dotted(location: Location) -> str:
    """Format a location as a path, such as `steps[0].name`."""
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in location).lstrip(".")


def _explain(model: type[BaseModel], detail: ErrorDetails) -> str:
    location, value = detail["loc"], detail["input"]
    name = shorten(dotted(location), 100) or "the whole"
    match detail["type"]:
        case "extra_forbidden":
            key = str(location[-1])
            return f"unknown key {shorten(key, 60)!r}. {suggest(key, _keys_at(model, location[:-1]))}"
        case "missing":
            return f"{name} is missing. Add it."
        case "value_error":
            return f"{name}: {detail['ctx']['error']}."
        case "literal_error":
            options = [option.strip(" '") for option in detail["ctx"]["expected"].replace(" or ", ",").split(",")]
            return f"{name} cannot be {_brief(value)}. {suggest(str(value), options)}"
        case "model_type" | "dict_type":
            return f"{name} should be a set of keys and values, not {_brief(value)}."
        case "string_type":
            return f"{name} should be text, not {_brief(value)}. Put it in quotes."
        case "string_too_long":
            limit = detail["ctx"]["max_length"]
            return f"{name} has {len(value):,} characters, and the limit is {limit:,}. Shorten or split it."
    return f"{name}: {detail['msg']}, not {_brief(value)}."


def _brief(value: object) -> str:
    if isinstance(value, dict | list):
        return f"{'a list' if isinstance(value, list) else 'a mapping'} of {len(value)}"
    return "empty" if value is None else shorten(repr(value), 60)


def _keys_at(model: type[BaseModel], location: Location) -> Iterable[str]:
    """Return the keys that are valid at a location within a model."""
    for part in location:
        if isinstance(part, str) and part in model.model_fields:
            model = _model_in(model.model_fields[part].annotation) or model
    return model.model_fields


def _model_in(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_model_in, get_args(annotation))), None)


def explain_paste_error(text: str, line: int) -> str | None:
    """Explain a syntax error that was caused by pasting from a web page, or return None.

    The line before `line` is checked too, because a parser may notice the error one line late.
    """
    for number, written in list(enumerate(text.split("\n")[:line], 1))[-2:]:
        if written.lstrip("\ufeff ").startswith("```"):
            return f"{number}: this is a Markdown fence. Remove the lines that start with ```."
        if re.match(r"[\w\s.:=-]*\xa0", written):
            return f"{number}: this line has a no-break space. Type an ordinary space in its place."
    return None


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
