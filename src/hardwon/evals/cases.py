"""Turns one row of a data set into a case, by finding the request and the expected value among its fields."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from hardwon import limits
from hardwon.errors import UsageError
from hardwon.util.text import as_text, shorten

REQUEST = ("request", "question", "prompt", "input")
EXPECTED = ("expected", "answer", "expected_output", "expected_answer", "target")
"""The column names to look for if the user names none. The first name in each list wins over the others."""


@dataclass(frozen=True)
class Case:
    """One row of a data set: a request, and what the answer should be."""

    id: str
    """The row's `id`, or else the row's number, counted from 1."""
    request: str
    expected: Any = None
    inputs: Mapping[str, Any] = field(default_factory=dict)
    scope: str | None = None
    fields: Mapping[str, Any] = field(default_factory=dict)
    """The whole row. The names are in lower case, with `_` in place of a space or a hyphen."""
    where: str = ""
    """The file and line of the row, for error messages."""


@dataclass(frozen=True)
class Columns:
    """The names that the user gave for the request column and the expected column, if any."""

    request: str | None = None
    expected: str | None = None
    scored: bool = True
    """Whether the rows have expected values. A batch's rows do not."""

    @property
    def request_names(self) -> tuple[str, ...]:
        return (column_name(self.request),) if self.request else REQUEST


def column_name(written: object) -> str:
    """Normalize a column's name to lower case, with `_` in place of spaces and hyphens."""
    return "_".join(str(written).replace("-", " ").lower().split())


def is_blank(value: object) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def read_case(row: Iterable[tuple[str, Any]], number: int, where: str, columns: Columns) -> Case:
    """Build a case from the names and values of a row. Raises UsageError, whose message starts with `where`."""
    fields: dict[str, Any] = {}
    for written, value in row:
        if (name := column_name(written)) in fields:
            raise UsageError(f"{where}: {shorten(name, 60)!r} is given twice. Remove or rename one.")
        fields[name] = value
    request = _find_column(fields, columns.request, REQUEST, "request", where)
    if request is None:
        raise UsageError(
            f"{where} has no request. Its fields are {_quoted_list(fields)}. "
            "Name one `request`, or choose one with --request-column."
        )
    if is_blank(text := _message_text(fields[request], f"{where}: the {request}")):
        raise UsageError(f"{where}: the {request} is empty. Fill it in, or remove the case.")
    if isinstance(text, dict | list):
        raise UsageError(f"{where}: the {request} should be text. Put named values under `inputs`.")
    expected = _find_column(fields, columns.expected, EXPECTED, "expected", where) if columns.scored else None
    return Case(
        id=_short_text(fields, "id", where) or str(number),
        request=as_text(text),
        expected=None if expected is None or is_blank(fields[expected]) else fields[expected],
        inputs=_inputs(fields.get("inputs"), where),
        scope=_short_text(fields, "scope", where),
        fields=fields,
        where=where,
    )


def _message_text(value: Any, what: str) -> Any:
    """Return the text of a request that is written as a chat with one user message. Other values are unchanged."""
    messages = value if isinstance(value, list) else [value]
    if not messages or not all(
        isinstance(message, dict) and {"role", "content"} <= set(message) for message in messages
    ):
        return value
    if (roles := [str(message["role"]).strip().lower() for message in messages]) != ["user"]:
        raise UsageError(
            f"{what} has messages from {_quoted_list(roles)}, and a case is one user message. "
            "Put a system prompt in the chain's `system`, and keep only the user's message."
        )
    if not isinstance(content := messages[0]["content"], list):
        return content
    if not all(isinstance(part, dict) and isinstance(part.get("text"), str) for part in content):
        raise UsageError(f"{what} has a part that is not text, such as an image. Remove the part or the case.")
    return "\n".join(part["text"] for part in content)


def _find_column(
    fields: Mapping[str, Any], chosen: str | None, usual: tuple[str, ...], role: str, where: str
) -> str | None:
    """Return the name of the column that has a role: the `chosen` name, or else one of the `usual` names."""
    if chosen:
        if column_name(chosen) not in fields:
            raise UsageError(
                f"{where} has no {chosen!r}. Its fields are {_quoted_list(fields)}. Correct --{role}-column."
            )
        return column_name(chosen)
    found = [name for name in usual if name in fields]
    if len(found) > 1 and found[0] != usual[0]:
        raise UsageError(f"{where} has both {found[0]!r} and {found[1]!r}. Choose one with --{role}-column.")
    return found[0] if found else None


def _short_text(fields: Mapping[str, Any], key: str, where: str) -> str | None:
    if is_blank(value := fields.get(key)):
        return None
    if len(name := as_text(value).strip()) > limits.NAME:
        raise UsageError(f"{where}: the {key} is over the limit of {limits.NAME} characters. Shorten it.")
    return name


def _inputs(value: Any, where: str) -> Mapping[str, Any]:
    if is_blank(value):
        return {}
    try:
        value = json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        value = None
    if not isinstance(value, dict):
        raise UsageError(f'{where}: `inputs` should be a JSON object, such as {{"tone": "dry"}}. Correct it.')
    return value


def _quoted_list(fields: Iterable[str]) -> str:
    return shorten(", ".join(map(repr, fields)), 300) or "none"
