"""Checks values against JSON Schemas and Pydantic validators, with limits on time and memory."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any


def subschemas(schema: Any) -> Iterator[Mapping[str, Any]]:
    """Yield a schema and every schema within it."""
    from referencing.jsonschema import DRAFT202012

    if isinstance(schema, Mapping):
        yield schema
        for part in DRAFT202012.subresources_of(schema):
            yield from subschemas(part)
