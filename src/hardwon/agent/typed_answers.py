"""Finds the JSON value in an answer that must fit a schema."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from hardwon.agent.arguments import read_value
from hardwon.agent.parser.literals import unwrap
from hardwon.agent.parser.source import Source
from hardwon.schemas.json_schema import Schema

_FENCED = re.compile(r"^```\w*+\r?\n(.*?)^```", re.MULTILINE | re.DOTALL)
_BRACKET = re.compile(r"[{}\[]")
_STARTS_AS_JSON = re.compile(r"""\{\s*+(?:["']|\w++\s*+:)|\[\s*+["'{\[]""")
_INTRODUCED = re.compile(r"(?:[:\n]|\A|```\w*)[ \t`*]*\Z")
_DECORATION = "*`. \n"
_MAX_BRACKETS = 1000


def readings(answer: str, schema: Schema) -> Iterator[Any]:
    """Yield the values that an answer may stand for, the most literal first. Text with two values yields neither."""
    text = answer.strip()
    value = read_value(text)
    if schema.get("type") == "string" or (schema.get("type") == ["string", "null"] and text != "null"):
        block = _FENCED.match(text)
        fenced = read_value(block[1].strip()) if block and block.end() == len(text) else None
        yield next(each for each in (value, fenced, text) if isinstance(each, str))
    elif value is not None or text == "null":
        yield value
        if isinstance(value, str) and (inner := read_value(value.strip())) is not None:
            yield inner
    elif (found := _only_value(text)) is not None:
        yield found
    if "enum" in schema:
        yield unwrap(text.strip(_DECORATION))


def _only_value(text: str) -> Any:
    """Return the one value that stands among other text, or None."""
    if (value := read_value(unwrap(text.rstrip(".")).strip("*"))) is not None:
        return value
    values = _objects_and_lists(text)
    if values == [] and len(blocks := _FENCED.findall(text)) == 1:
        return read_value(blocks[0].strip())
    return values[0] if values and all(value == values[0] for value in values) else None


def _objects_and_lists(text: str) -> list[Any] | None:
    """Return the outermost JSON objects and lists in a text.

    Return None if one of them is broken, so that a part of it is not mistaken for the whole answer.
    """
    source, position = Source(text), 0
    values: list[Any] = []
    for _ in range(_MAX_BRACKETS):
        if (bracket := _BRACKET.search(text, position)) is None:
            return values
        if bracket[0] == "}":  # an object was closed too early, or its start is missing
            return None
        start = bracket.start()
        end = source.bracket_end(start)
        value = read_value(text[start:end]) if end else None
        plainly_json = _STARTS_AS_JSON.match(text, start)
        if value is None and (plainly_json or end is None):
            return None
        # In the middle of a sentence, [1] is a citation and {} a figure of speech.
        if value is not None and (plainly_json or _INTRODUCED.search(text[max(0, start - 20) : start])):
            values.append(value)
        position = end or len(text)
    return None
