"""JSON Schemas: whether one is usable, and whether a value fits it."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache, partial
from typing import Any

from pydantic import BaseModel, ValidationError

from hardwon.errors import UsageError
from hardwon.isolation import pool
from hardwon.schemas import validators
from hardwon.schemas.subschemas import parts
from hardwon.util.text import shorten

Schema = Mapping[str, Any]

_SHOWN = 10
_CHECKS = "hardwon.schemas.checks"
_STRICT_KEYWORDS = {"type", "properties", "required", "additionalProperties", "items", "enum", "anyOf", "$ref", "$defs"}
_VALIDATED = "Validated further by "
_MODELS: dict[str, type[BaseModel]] = {}
"""The Pydantic models that this process made schemas of. Their validators say more than a schema can.

Those with validators of their own are also here by name, so that a run outlives a change to a description."""


def of_model(model: type[BaseModel]) -> dict[str, Any]:
    schema = model.model_json_schema()
    if validators.has_own_validator(model.__pydantic_core_schema__):
        schema["$comment"] = _VALIDATED + model.__name__
        _MODELS[schema["$comment"]] = model
    _MODELS[json.dumps(schema, sort_keys=True)] = model
    return schema


def require_validators(given: Iterable[Schema | None]) -> None:
    """Raise UsageError for the schema of a model with validators that this process does not have."""
    for comment in (str(schema.get("$comment")) for schema in given if schema):
        if comment.startswith(_VALIDATED) and comment not in _MODELS:
            raise UsageError(
                f"This process lacks the Pydantic model {comment.removeprefix(_VALIDATED)}, whose validators check "
                "an answer. Build the same Step in a file that `tools` names, or use the script that built it."
            )


def defects(schema: Schema) -> Iterator[str]:
    """Find what is wrong in a schema itself. This blocks, within the limits of `isolation`."""
    try:
        yield from _defects(json.dumps(schema))
    except (pool.Failed, TypeError, RecursionError) as error:
        yield f"this schema could not be checked: {shorten(str(error), 200)}. Make it smaller, and plain JSON."


@lru_cache(maxsize=128)
def _defects(schema: str) -> tuple[str, ...]:
    return tuple(pool.call(f"{_CHECKS}:defects", json.loads(schema)))


def misfits(schema: Schema, value: Any) -> list[str]:
    """Say in what ways a value does not fit. This blocks, and a value that takes too long to check does not fit."""
    try:
        errors = pool.call(f"{_CHECKS}:misfits", dict(schema), value, _SHOWN) or _model_errors(schema, value)
    except pool.OverLimit as error:
        advice = "Text that misses a `pattern` can cause this, as can a very large value."
        return [f"$: the value could not be checked, as {error}. {advice}"]
    except (pool.Failed, RecursionError) as error:
        return [f"$: the value could not be checked: {_ends(str(error))}"]
    return [f"{_ends(path)}: {_ends(message)}" for path, message in errors]


def _model_errors(schema: Schema, value: Any) -> list[tuple[str, str]]:
    model = _MODELS.get(json.dumps(schema, sort_keys=True)) or _MODELS.get(str(schema.get("$comment")))
    if model is None:
        return []
    validate = partial(model.model_validate_json, json.dumps(value))
    try:
        if str(schema.get("$comment")).startswith(_VALIDATED):
            validators.run(validate)
        else:
            validate()
    except ValidationError as error:
        return [(".".join(map(str, ("$", *detail["loc"]))), detail["msg"]) for detail in error.errors()[:_SHOWN]]
    except pool.OverLimit:
        raise
    except (Exception, SystemExit) as error:
        return [("$", f"a validator of {model.__name__} raised {type(error).__name__}: {error}")]
    return []


def is_strict(schema: Schema) -> bool:
    """Whether OpenAI can enforce it: it takes few keywords, and only objects with every property required."""
    return all(
        part.keys() - {"title", "description"} <= _STRICT_KEYWORDS
        and ("$ref" not in part or len(part) == 1)
        and (
            "object" not in part.get("type", "")
            or (
                part.get("additionalProperties") is False
                and set(part.get("required", ())) == set(part.get("properties", ()))
            )
        )
        for part in parts(schema)
    )


def _ends(message: str) -> str:
    """A message starts with the value, which may be long, and ends with the rule."""
    return message if len(message) <= 300 else f"{message[:100]} … {message[-200:]}"
