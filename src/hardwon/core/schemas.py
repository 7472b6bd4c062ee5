"""JSON Schemas: whether one is usable, and whether a value fits it."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

from pydantic import BaseModel, ValidationError

from hardwon.core.text import shorten

Schema = Mapping[str, Any]

_SHOWN = 10
_KEYWORDS = {"type", "properties", "items", "enum", "const", "anyOf", "oneOf", "allOf", "not", "$ref"}
_STRICT_KEYWORDS = {"type", "properties", "required", "additionalProperties", "items", "enum", "anyOf", "$ref", "$defs"}
_MODELS: dict[str, type[BaseModel]] = {}
"""The Pydantic models that this process made schemas of. Their validators say more than a schema can."""


def of_model(model: type[BaseModel]) -> dict[str, Any]:
    schema = model.model_json_schema()
    _MODELS[json.dumps(schema, sort_keys=True)] = model
    return schema


def defects(schema: Schema) -> Iterator[str]:
    """Find what is wrong in a schema itself."""
    from jsonschema import SchemaError
    from referencing import Registry
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012

    try:
        _validator(schema).check_schema(schema)
    except SchemaError as error:
        yield f"this is not a JSON Schema: {error.json_path}: {shorten(error.message, 200)}."
        return
    if not _KEYWORDS & schema.keys():
        yield "this schema would take any value. Write it as a JSON Schema, with `type` and `properties`."
    resolver = Registry[Any]().resolver_with_root(DRAFT202012.create_resource(schema))
    for part in _parts(schema):
        try:
            resolver.lookup(part.get("$ref", "#"))
        except (Unresolvable, ValueError):
            yield f"the $ref {shorten(part['$ref'], 80)!r} leads nowhere. Only one within the schema is followed."


def misfits(schema: Schema, value: Any) -> list[str]:
    """Say in what ways a value does not fit."""
    errors = islice(_validator(schema).iter_errors(value), _SHOWN)
    found = [f"{error.json_path}: {_ends(error.message)}" for error in errors]
    if not found and _MODELS and (model := _MODELS.get(json.dumps(schema, sort_keys=True))):
        try:
            model.model_validate_json(json.dumps(value))
        except ValidationError as error:
            return [f"{'.'.join(map(str, ('$', *e['loc'])))}: {_ends(e['msg'])}" for e in error.errors()[:_SHOWN]]
    return found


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
        for part in _parts(schema)
    )


def _parts(schema: Any) -> Iterator[Schema]:
    from referencing.jsonschema import DRAFT202012

    if isinstance(schema, Mapping):
        yield schema
        for part in DRAFT202012.subresources_of(schema):
            yield from _parts(part)


def _validator(schema: Schema) -> Any:
    from jsonschema import Draft202012Validator, validators
    from referencing import Registry

    # With a registry of our own, no $ref is fetched from the network.
    kind = validators.validator_for(schema, default=Draft202012Validator)
    return kind(schema, registry=Registry(), format_checker=kind.FORMAT_CHECKER)


def _ends(message: str) -> str:
    """A message starts with the value, which may be long, and ends with the rule."""
    return message if len(message) <= 300 else f"{message[:100]} … {message[-200:]}"
