"""Checks that a JSON Schema is usable, and that a value matches one."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache, partial
from typing import Any

from pydantic import BaseModel, ValidationError

from hardwon.errors import UsageError
from hardwon.isolation import pool
from hardwon.schemas import subschemas, validators
from hardwon.util.text import shorten

Schema = Mapping[str, Any]

_SHOWN = 10
_CHECKS = "hardwon.schemas.checks"
_STRICT_KEYWORDS = {"type", "properties", "required", "additionalProperties", "items", "enum", "anyOf", "$ref", "$defs"}
_VALIDATED = "Validated further by "
_MODELS: dict[str, type[BaseModel]] = {}
"""The Pydantic models that this process made schemas from, keyed by schema.

Their validators check more than a schema can. A model with custom validators is also keyed by its name, so that a run
still finds it after one of its descriptions has changed.
"""


def of_model(model: type[BaseModel]) -> dict[str, Any]:
    """Return a Pydantic model's JSON Schema, and register the model so that its validators are run too."""
    schema = model.model_json_schema()
    if validators.has_own_validator(model.__pydantic_core_schema__):
        schema["$comment"] = _VALIDATED + model.__name__
        _MODELS[schema["$comment"]] = model
    _MODELS[json.dumps(schema, sort_keys=True)] = model
    return schema


def require_validators(given: Iterable[Schema | None]) -> None:
    """Raise UsageError if a schema came from a model with custom validators, and this process lacks that model."""
    for schema in filter(None, given):
        comment = str(schema.get("$comment"))
        if comment.startswith(_VALIDATED) and comment not in _MODELS and not _register(schema):
            raise UsageError(
                f"This process lacks the Pydantic model {comment.removeprefix(_VALIDATED)}, whose validators check "
                "an answer. Build the same Step in a file that `tools` names, or use the script that built it."
            )


def _register(schema: Schema) -> bool:
    """Find the imported model that a schema came from, and register it. Return whether there is one.

    A chain's function registers a model only when it reaches the call, which a restarted worker may not have replayed.
    """
    name, wanted = schema["$comment"].removeprefix(_VALIDATED), {k: v for k, v in schema.items() if k != "$comment"}
    models = BaseModel.__subclasses__()
    for model in models:
        models += model.__subclasses__()
        if model.__name__ == name and model.model_json_schema() == wanted and "$comment" in of_model(model):
            return True
    return False


def defects(schema: Schema) -> Iterator[str]:
    """Yield a message for each problem in a schema itself. This blocks while a helper process does the work."""
    try:
        yield from _defects(json.dumps(schema))
    except (pool.Failed, TypeError, RecursionError) as error:
        yield f"this schema could not be checked: {shorten(str(error), 200)}. Make it smaller, and plain JSON."


@lru_cache(maxsize=128)
def _defects(schema: str) -> tuple[str, ...]:
    return tuple(pool.call(f"{_CHECKS}:defects", json.loads(schema)))


def validation_errors(schema: Schema, value: Any) -> list[str]:
    """Return a message for each way in which a value fails to match a schema.

    This blocks while a helper process does the work. A value that takes too long to check counts as not matching.
    """
    try:
        errors = pool.call(f"{_CHECKS}:misfits", dict(schema), value, _SHOWN) or _model_errors(schema, value)
    except pool.OverLimit as error:
        advice = "Text that misses a `pattern` can cause this, as can a very large value."
        return [f"$: the value could not be checked, as {error}. {advice}"]
    except (pool.Failed, RecursionError) as error:
        return [f"$: the value could not be checked: {_shorten_middle(str(error))}"]
    return [f"{_shorten_middle(path)}: {_shorten_middle(message)}" for path, message in errors]


def _model_errors(schema: Schema, value: Any) -> list[tuple[str, str]]:
    if (comment := str(schema.get("$comment"))).startswith(_VALIDATED) and comment not in _MODELS:
        _register(schema)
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
    """Return whether OpenAI's strict mode can enforce a schema.

    That mode supports few keywords, and only objects that require all their properties and allow no others.
    """
    return all(map(_is_strict_part, subschemas(schema)))


def _is_strict_part(part: Schema) -> bool:
    if part.keys() - {"title", "description"} - _STRICT_KEYWORDS:
        return False
    if "$ref" in part and len(part) > 1:
        return False
    if "object" not in part.get("type", ""):
        return True
    requires_all = set(part.get("required", ())) == set(part.get("properties", ()))
    return requires_all and part.get("additionalProperties") is False


def _shorten_middle(message: str) -> str:
    """Cut out the middle of a long message. A message starts with the value and ends with the rule that it broke."""
    return message if len(message) <= 300 else f"{message[:100]} … {message[-200:]}"
