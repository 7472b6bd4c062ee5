"""Checks the values that a live run is given: answers, events, corrected arguments and results."""

from __future__ import annotations

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from pydantic_core import to_jsonable_python

from hardwon import limits
from hardwon.core import validation
from hardwon.errors import UsageError
from hardwon.isolation import pool
from hardwon.schemas import json_schema
from hardwon.util.text import map_strings, shorten, well_formed

_YES_OR_NO = {"y": True, "yes": True, "true": True, "n": False, "no": False, "false": False}


def as_json(value: Any) -> Any:
    """Return a value, which may hold Pydantic models, dataclasses or dates, as plain JSON. Raises UsageError."""
    if validation.is_too_deep(value):
        raise UsageError(f"The value {validation.TOO_DEEP}")
    try:
        plain = to_jsonable_python(map_strings(value, well_formed))
        size = len(json.dumps(plain, ensure_ascii=False, allow_nan=False))
    except ValueError as error:
        raise UsageError(
            f"The value is not JSON: {shorten(str(error), 200)}. Give text, numbers, lists or objects."
        ) from None
    if size > limits.ANSWER:
        raise UsageError(f"The value has {size:,} characters, and the limit is {limits.ANSWER:,}. Send less.")
    return plain


def is_same(first: Any, second: Any) -> bool:
    """Return whether two values are written as the same JSON. Unlike `==`, this tells 1 from true, and matches NaN."""
    try:
        return json.dumps(first, sort_keys=True) == json.dumps(second, sort_keys=True)
    except (TypeError, ValueError, RecursionError):
        return False


def parse(text: str, what: str) -> Any:
    """Parse JSON that a person wrote. Raises UsageError, which calls the text `what`."""
    try:
        return json.loads(text.removeprefix("\ufeff"))
    except RecursionError:
        raise UsageError(f"{what} {validation.TOO_DEEP}") from None
    except ValueError as error:
        raise UsageError(
            f"""{what} must be JSON, such as {{"cents": 500}} or "text" with its quotes: {error}."""
        ) from None


def parse_arguments(text: str) -> dict[str, Any]:
    """Parse the corrected arguments that a person wrote. Raises UsageError."""
    if not isinstance(arguments := parse(text, "The arguments"), dict):
        raise UsageError('The arguments must be a JSON object, such as {"cents": 500}.')
    return arguments


def parse_result(text: str) -> Any:
    """Return a result that a person wrote: a JSON object or list as that value, and anything else as text."""
    with suppress(UsageError):
        if isinstance(value := parse(text, ""), dict | list):
            return value
    return text


async def misfit(schema: Mapping[str, Any] | None, value: Any) -> str | None:
    """Say how a value fails to match a schema. Return None if it matches, or if there is no schema."""
    if schema is None:
        return None
    return "; ".join(await pool.run_in_thread(lambda: json_schema.validation_errors(schema, value))) or None


async def typed_answer(schema: Mapping[str, Any] | None, answer: Any) -> Any:
    """Return an answer as its question's type. Text that does not fit is read as JSON, or as yes or no."""
    if schema is None and (answer is None or (isinstance(answer, str) and not answer.strip())):
        raise UsageError("The answer is empty. Write one, or reject the question.")
    problem = await misfit(schema, answer)
    if problem and isinstance(answer, str):
        with suppress(UsageError):
            word = answer.strip().lower()
            answer = _YES_OR_NO[word] if word in _YES_OR_NO else as_json(parse(answer, ""))
            problem = await misfit(schema, answer)
    if problem:
        raise UsageError(f"The answer does not fit the question's type, so the question stays open: {problem}")
    return answer
