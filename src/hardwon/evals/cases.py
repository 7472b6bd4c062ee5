"""What a case is, and which fields of a data set's row mean what."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from hardwon import limits
from hardwon.errors import UsageError
from hardwon.util.text import shorten

REQUEST = ("request", "question", "prompt", "input")
EXPECTED = ("expected", "answer", "expected_output", "expected_answer", "target")
"""The names that are tried where none is given. The first of each wins over the others."""


@dataclass(frozen=True)
class Case:
    id: str
    """The row's `id`, or else its number, counted from 1."""
    request: str
    expected: Any = None
    inputs: Mapping[str, Any] = field(default_factory=dict)
    scope: str | None = None
    fields: Mapping[str, Any] = field(default_factory=dict)
    """The whole row, with its names in lower case, and `_` for a space or a hyphen."""
    where: str = ""


@dataclass(frozen=True)
class Columns:
    request: str | None = None
    expected: str | None = None

    @property
    def request_names(self) -> tuple[str, ...]:
        return (column_name(self.request),) if self.request else REQUEST


def column_name(written: object) -> str:
    return "_".join(str(written).replace("-", " ").lower().split())


def is_blank(value: object) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def read_case(row: Iterable[tuple[str, Any]], number: int, where: str, columns: Columns) -> Case:
    fields: dict[str, Any] = {}
    for written, value in row:
        if (name := column_name(written)) in fields:
            raise UsageError(f"{where}: {shorten(name, 60)!r} is given twice. Remove or rename one.")
        fields[name] = value
    request = _pick(fields, columns.request, REQUEST, "request", where)
    if request is None:
        raise UsageError(
            f"{where} has no request. Its fields are {_listed(fields)}. "
            "Name one `request`, or choose one with --request-column."
        )
    if is_blank(text := _message_text(fields[request], f"{where}: the {request}")):
        raise UsageError(f"{where}: the {request} is empty. Fill it in, or remove the case.")
    if isinstance(text, dict | list):
        raise UsageError(f"{where}: the {request} should be text. Put named values under `inputs`.")
    expected = _pick(fields, columns.expected, EXPECTED, "expected", where)
    return Case(
        id=_name(fields, "id", where) or str(number),
        request=as_text(text),
        expected=None if expected is None or is_blank(fields[expected]) else fields[expected],
        inputs=_inputs(fields.get("inputs"), where),
        scope=_name(fields, "scope", where),
        fields=fields,
        where=where,
    )


def _message_text(value: Any, what: str) -> Any:
    """Return the text of a request that is written as a chat with one user message, and any other value as it is."""
    messages = value if isinstance(value, list) else [value]
    if not messages or not all(
        isinstance(message, dict) and {"role", "content"} <= set(message) for message in messages
    ):
        return value
    if (roles := [str(message["role"]).strip().lower() for message in messages]) != ["user"]:
        raise UsageError(
            f"{what} has messages from {_listed(roles)}, and a case is one user message. "
            "Put a system prompt in the chain's `system`, and keep only the user's message."
        )
    if not isinstance(content := messages[0]["content"], list):
        return content
    if not all(isinstance(part, dict) and isinstance(part.get("text"), str) for part in content):
        raise UsageError(f"{what} has a part that is not text, such as an image. Remove the part or the case.")
    return "\n".join(part["text"] for part in content)


def _pick(fields: Mapping[str, Any], chosen: str | None, usual: tuple[str, ...], role: str, where: str) -> str | None:
    if chosen:
        if column_name(chosen) not in fields:
            raise UsageError(f"{where} has no {chosen!r}. Its fields are {_listed(fields)}. Correct --{role}-column.")
        return column_name(chosen)
    found = [name for name in usual if name in fields]
    if len(found) > 1 and found[0] != usual[0]:
        raise UsageError(f"{where} has both {found[0]!r} and {found[1]!r}. Choose one with --{role}-column.")
    return found[0] if found else None


def _name(fields: Mapping[str, Any], key: str, where: str) -> str | None:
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


def _listed(fields: Iterable[str]) -> str:
    return shorten(", ".join(map(repr, fields)), 300) or "none"
