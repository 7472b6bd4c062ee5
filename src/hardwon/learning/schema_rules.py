"""States the rules in a tool's schema that a call with bad arguments broke, for a lesson without values."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from hardwon.schemas import subschemas
from hardwon.util.text import shorten

VALIDATOR_PHRASES = (
    "is not one of",
    "is a required property",
    "is not of type",
    "is greater than the maximum",
    "is less than the minimum",
    "is too long",
    "is too short",
    "does not match",
    "Additional properties are not allowed",
    "Input should be a valid",
)
"""Fixed wording of jsonschema and Pydantic, which says what kind of rule a value broke."""

_RULES = {
    "enum": "must be one of",
    "const": "must be",
    "minimum": "must be at least",
    "maximum": "must be at most",
    "exclusiveMinimum": "must be above",
    "exclusiveMaximum": "must be below",
    "multipleOf": "must be a multiple of",
    "minLength": "must have a length of at least",
    "maxLength": "must have a length of at most",
    "minItems": "must have a length of at least",
    "maxItems": "must have a length of at most",
    "pattern": "must match",
}


def broken_rules(schema: Mapping[str, Any], message: str) -> list[str]:
    """Return the rules of the parameters that a validation error names. All their text comes from the schema."""
    rules = []
    for part in subschemas(schema):
        for name, parameter in part.get("properties", {}).items():
            if re.search(rf"(?<!\w){re.escape(name)}(?:\[\d+\])*: ", message):
                rules += [f"{name} {rule}" for rule in _rules_of(parameter, schema.get("$defs", {}))]
    return list(dict.fromkeys(rules))


def _rules_of(parameter: object, definitions: Mapping[str, Any], depth: int = 3) -> Iterator[str]:
    """Yield a parameter's rules, including those behind a `$ref`, in an optional type, or on a list's items."""
    if not isinstance(parameter, Mapping) or not depth:
        return
    for keyword, wording in _RULES.items():
        if keyword in parameter:
            yield f"{wording} {shorten(json.dumps(parameter[keyword], ensure_ascii=False), 150)}"
    options = [option for option in parameter.get("anyOf", ()) if option != {"type": "null"}]
    inner = [definitions.get(parameter.get("$ref", "").removeprefix("#/$defs/")), parameter.get("items")]
    if len(options) == 1:  # with several options, no one option's rule has to hold
        inner += options
    for subschema in inner:
        yield from _rules_of(subschema, definitions, depth - 1)
