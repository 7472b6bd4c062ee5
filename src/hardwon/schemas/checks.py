"""The work on JSON Schemas whose cost a schema or a value controls. `schemas` runs it in a helper process."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from functools import cache
from graphlib import CycleError, TopologicalSorter
from itertools import islice
from typing import Any

from jsonschema import Draft202012Validator, SchemaError, ValidationError, validators
from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from hardwon.schemas.subschemas import parts
from hardwon.util.text import shorten

_KEYWORDS = {"type", "properties", "items", "enum", "const", "anyOf", "oneOf", "allOf", "not", "$ref"}


def defects(schema: Mapping[str, Any]) -> list[str]:
    try:
        _kind(schema).check_schema(schema)
    except SchemaError as error:
        return [f"this is not a JSON Schema: {error.json_path}: {shorten(error.message, 200)}."]
    found = []
    if not _KEYWORDS & schema.keys():
        found.append("this schema would take any value. Write it as a JSON Schema, with `type` and `properties`.")
    resolver = Registry[Any]().resolver_with_root(DRAFT202012.create_resource(schema))
    same_value: dict[int, list[int]] = {}
    for part in parts(schema):
        applied = [other for key in ("allOf", "anyOf", "oneOf") for other in part.get(key, ())]
        applied += [part[key] for key in ("not", "if") if key in part]
        try:
            applied += [resolver.lookup(part["$ref"]).contents] if "$ref" in part else []
        except (Unresolvable, ValueError):
            found.append(
                f"the $ref {shorten(part['$ref'], 80)!r} leads nowhere. Only one within the schema is followed."
            )
        same_value[id(part)] = [id(other) for other in applied]
    try:
        TopologicalSorter(same_value).prepare()
    except CycleError:
        found.append("a $ref leads back to itself. A schema may refer to itself only under a property or an item.")
    return found


def misfits(schema: Mapping[str, Any], value: Any, most: int) -> list[tuple[str, str]]:
    """Return the path and the message of the first errors."""
    kind = _with_quick_uniqueness(_kind(schema))
    # Where it meets `$schema` again, as through a $ref to the root, jsonschema goes back to its own class.
    rules = {key: rule for key, rule in schema.items() if key != "$schema"}
    # With a registry of our own, no $ref is fetched from the network.
    validator = kind(rules, registry=Registry(), format_checker=kind.FORMAT_CHECKER)
    return [(error.json_path, error.message) for error in islice(validator.iter_errors(value), most)]


def _kind(schema: Mapping[str, Any]) -> Any:
    return validators.validator_for(schema, default=Draft202012Validator)


@cache
def _with_quick_uniqueness(kind: Any) -> Any:
    """jsonschema compares every object of a list with every other."""
    return validators.extend(kind, {"uniqueItems": _unique_items})  # type: ignore[no-untyped-call]


def _unique_items(validator: Any, wanted: bool, value: Any, schema: Any) -> Iterator[ValidationError]:
    if wanted and isinstance(value, list) and len(set(map(_hashable, value))) < len(value):
        yield ValidationError(f"{value!r} has non-unique elements")


def _hashable(value: Any) -> Hashable:
    """In JSON Schema 1 equals 1.0, and does not equal true."""
    if isinstance(value, dict):
        return frozenset((key, _hashable(item)) for key, item in value.items())
    if isinstance(value, list):
        return "list", *map(_hashable, value)
    return isinstance(value, bool), value
