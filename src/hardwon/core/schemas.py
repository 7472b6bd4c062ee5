"""JSON Schemas: whether one is usable, and whether a value fits it."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

from pydantic import BaseModel, ValidationError

from hardwon.core.errors import UsageError
from hardwon.core.text import shorten

Schema = Mapping[str, Any]

_SHOWN = 10
_KEYWORDS = {"type", "properties", "items", "enum", "const", "anyOf", "oneOf", "allOf", "not", "$ref"}
_STRICT_KEYWORDS = {"type", "properties", "required", "additionalProperties", "items", "enum", "anyOf", "$ref", "$defs"}
_VALIDATED = "Validated further by "
_MODELS: dict[str, type[BaseModel]] = {}
"""The Pydantic models that this process made schemas of. Their validators say more than a schema can.

Those with validators of their own are also here by name, so that a run outlives a change to a description."""


def of_model(model: type[BaseModel]) -> dict[str, Any]:
    schema = model.model_json_schema()
    if _has_own_validator(model.__pydantic_core_schema__):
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


def _has_own_validator(node: Any) -> bool:
    if not isinstance(node, dict):
        return isinstance(node, list | tuple) and any(map(_has_own_validator, node))
    if str(node.get("type")).startswith("function-") and isinstance(node.get("function"), dict):
        function = getattr(wrapped := node["function"]["function"], "func", wrapped)
        if not str(getattr(function, "__module__", None)).startswith("pydantic"):
            return True
    return any(map(_has_own_validator, node.values()))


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
    model = _MODELS.get(json.dumps(schema, sort_keys=True)) or _MODELS.get(str(schema.get("$comment")))
    if not found and model:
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
