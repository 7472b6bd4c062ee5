"""The JSON Schema checks that a schema or a value can make slow. `json_schema` runs them in a helper process."""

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

from hardwon.schemas import subschemas
from hardwon.util.text import shorten

_KEYWORDS = {"type", "properties", "items", "enum", "const", "anyOf", "oneOf", "allOf", "not", "$ref"}


def defects(schema: Mapping[str, Any]) -> list[str]:
    """Return a message for each problem in a schema itself."""
    try:
        _validator_class(schema).check_schema(schema)
    except SchemaError as error:
        return [f"this is not a JSON Schema: {error.json_path}: {shorten(error.message, 200)}."]
    found = []
    if not _KEYWORDS & schema.keys():
        found.append("this schema would take any value. Write it as a JSON Schema, with `type` and `properties`.")
    resolver = Registry[Any]().resolver_with_root(DRAFT202012.create_resource(schema))
    # For each subschema, this lists the subschemas that apply to the same value. A cycle among them would never end.
    same_value: dict[int, list[int]] = {}
    for part in subschemas(schema):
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
    """Return the path and the message of each of a value's first `most` validation errors."""
    validator_class = _with_quick_uniqueness(_validator_class(schema))
    # `$schema` is removed because jsonschema switches back to its own validator class wherever it meets that key, for
    # example through a $ref to the root.
    rules = {key: rule for key, rule in schema.items() if key != "$schema"}
    # An empty registry keeps jsonschema from fetching a $ref from the network.
    validator = validator_class(rules, registry=Registry(), format_checker=validator_class.FORMAT_CHECKER)
    return [(error.json_path, error.message) for error in islice(validator.iter_errors(value), most)]


def _validator_class(schema: Mapping[str, Any]) -> Any:
    return validators.validator_for(schema, default=Draft202012Validator)


@cache
def _with_quick_uniqueness(validator_class: Any) -> Any:
    """Return a validator class with a linear `uniqueItems` check. jsonschema's own compares every pair of objects."""
    return validators.extend(validator_class, {"uniqueItems": _unique_items})  # type: ignore[no-untyped-call]


def _unique_items(validator: Any, wanted: bool, value: Any, schema: Any) -> Iterator[ValidationError]:
    if wanted and isinstance(value, list) and len(set(map(_hashable, value))) < len(value):
        yield ValidationError(f"{value!r} has non-unique elements")


def _hashable(value: Any) -> Hashable:
    """Return a hashable form of a value that follows JSON Schema's equality: 1 equals 1.0, but not true."""
    if isinstance(value, dict):
        return frozenset((key, _hashable(item)) for key, item in value.items())
    if isinstance(value, list):
        return "list", *map(_hashable, value)
    return isinstance(value, bool), value
