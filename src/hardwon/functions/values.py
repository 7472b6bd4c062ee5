"""Converts between a function's Python values and the JSON in the journal."""

from __future__ import annotations

import inspect
import json
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, is_dataclass
from datetime import timedelta
from functools import lru_cache
from typing import Any

from pydantic import BaseModel, PydanticUserError, RootModel, TypeAdapter
from pydantic_core import to_jsonable_python

from hardwon import limits
from hardwon.core.files import File
from hardwon.core.records import Failure
from hardwon.core.validation import refuse_deep
from hardwon.errors import UsageError
from hardwon.schemas import json_schema
from hardwon.tools import hints, results
from hardwon.util.text import map_strings, shorten, well_formed


@dataclass(frozen=True)
class CallResult:
    """What a call, or the function itself, gave: text, JSON, or a failure."""

    text: str | None = None
    structured: bool = False
    failure: Failure | None = None
    files: Sequence[File] = ()
    """The files that a tool returned."""


def write(value: Any) -> CallResult:
    """Return a function's result as the journal holds it. It may be anything that a tool may return, except files."""
    if isinstance(value, str) and len(value) <= limits.RESULT:
        return CallResult(well_formed(value))
    if inspect.iscoroutine(value):
        value.close()
        raise UsageError("The chain's function returned a call that it had not awaited. Write `return await …`.")
    try:
        written = results.write(value, threading.Event())
    except results.UnusableResult as error:
        raise UsageError(str(error).replace("The tool ran", "The chain's function ran")) from None
    if written.files:
        raise UsageError("A chain's function cannot return a File. Give the file to a tool that stores it.")
    return CallResult(written.value, structured=True)


def read(result: CallResult, hint: Any) -> Any:
    """Return a result as the annotated type. One that does not fit is returned as it was stored, as in Python."""
    if result.text is None:
        return None
    if result.files:
        return _with_files(json.loads(result.text), iter(result.files))
    with suppress(ValueError, PydanticUserError):
        if result.structured:
            return _adapter(hint).validate_json(result.text)
        with suppress(ValueError):
            return _adapter(hint).validate_python(result.text)
        return _adapter(hint).validate_json(result.text)  # a result that a person typed, as in a fork
    return json.loads(result.text) if result.structured else result.text


def read_checked(result: CallResult, hint: Any) -> Any:
    """Return an answer as the type that it was asked for in. Raises ValidationError if it does not fit."""
    return _adapter(hint).validate_json(str(result.text) if result.structured else json.dumps(result.text))


def schema_of(hint: Any) -> dict[str, Any]:
    """Return the JSON Schema of a type."""
    if isinstance(hint, str | int | float | list | tuple | timedelta):
        raise UsageError(
            f"{shorten(repr(hint), 60)} is given where a type goes. Write a timeout as timeout=…, "
            "and a choice as a Literal."
        )
    try:
        return _schema(hint)
    except (PydanticUserError, TypeError) as error:
        reason = str(error).splitlines()[0].split(". Set ")[0]
        raise UsageError(f"{hint!r} cannot be described in JSON: {reason}. Use a Pydantic model.") from None


def as_arguments(arguments: Mapping[str, Any], of: str) -> dict[str, Any]:
    """Return a call's arguments as JSON values, which later changes to the originals do not reach."""
    try:
        plain = to_jsonable_python(dict(arguments), fallback=_refuse)
    except ValueError as error:
        raise UsageError(f"The arguments of {of} cannot be written as JSON: {error}") from None
    refuse_deep(plain)
    plain = _checked_and_ordered(arguments, plain)
    return dict(map_strings(plain, well_formed))


def by_name(names: Sequence[str], args: Sequence[Any], kwargs: Mapping[str, Any], of: str) -> dict[str, Any]:
    """Return positional and keyword arguments as one mapping."""
    named = dict(zip(names, args, strict=False))
    if len(args) > len(names) or named.keys() & kwargs.keys():
        raise UsageError(f"{of} was given too many arguments by position. Give each once, by name.")
    return named | dict(kwargs)


def return_type(function: Callable[..., Any]) -> Any:
    """Return a function's annotated result, or Any if it has none that can be read."""
    try:
        return _return_type(function)
    except (TypeError, ValueError):
        return Any


@lru_cache(maxsize=1000)
def _return_type(function: Callable[..., Any]) -> Any:
    annotation = inspect.signature(function).return_annotation
    owner = inspect.unwrap(getattr(function, "func", function))
    return Any if annotation is inspect.Signature.empty else hints.resolve(annotation, owner)


def _adapter(hint: Any) -> TypeAdapter[Any]:
    try:
        return _cached_adapter(hint)
    except TypeError:  # the hint cannot be hashed
        return TypeAdapter(hint)


@lru_cache(maxsize=1000)
def _cached_adapter(hint: Any) -> TypeAdapter[Any]:
    return TypeAdapter(hints.for_pydantic(hint))


@lru_cache(maxsize=1000)
def _schema(hint: Any) -> dict[str, Any]:
    if inspect.isclass(hint) and issubclass(hint, BaseModel):
        return json_schema.of_model(hint)
    return _adapter(hint).json_schema()


def _with_files(value: Any, files: Iterator[File]) -> Any:
    """Put a tool's files back in the places where its stored result describes them."""
    if isinstance(value, list):
        return [_with_files(item, files) for item in value]
    if not isinstance(value, dict):
        return value
    if list(value) == ["file", "media_type"]:
        return next(files, value)
    return {key: _with_files(item, files) for key, item in value.items()}


def _checked_and_ordered(value: Any, plain: Any) -> Any:
    """Return a value's JSON form with its sets sorted, since a set has another order in each process.

    Raises UsageError for a secret that Pydantic has masked, as the mask would be passed on in its place.
    """
    if isinstance(value, RootModel):
        return _checked_and_ordered(value.root, plain)
    if hasattr(value, "get_secret_value") and plain and plain == str(value):
        raise UsageError("A secret cannot be an argument, as arguments are recorded. Let the tool read it itself.")
    if isinstance(plain, list) and isinstance(value, list | tuple | Set) and len(value) == len(plain):
        items = list(map(_checked_and_ordered, value, plain))
        return sorted(items, key=json.dumps) if isinstance(value, Set) else items
    if not isinstance(plain, dict):
        return plain
    if isinstance(value, Mapping):
        parts = dict(zip(plain, value.values(), strict=True)) if len(value) == len(plain) else {}
    elif isinstance(value, BaseModel):
        aliases = {name: field.serialization_alias for name, field in type(value).model_fields.items()}
        parts = {aliases.get(name) or name: part for name, part in vars(value).items()}
    else:
        parts = {name: getattr(value, name, None) for name in plain} if is_dataclass(value) else {}
    return {name: _checked_and_ordered(parts.get(name), part) for name, part in plain.items()}


def _refuse(value: Any) -> Any:
    raise ValueError(f"JSON has no {type(value).__name__}. Pass plain values or Pydantic models.")
