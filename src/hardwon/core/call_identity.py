"""What makes two tool calls the same call.

A call is identified by the values that its caller gave. Values that a tool fills in by default are no part of it,
because they change with a deploy or, for a `default_factory`, with every call.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from decimal import MAX_EMAX, MAX_PREC, MIN_EMIN, Context, Decimal
from functools import cache
from typing import Any

from pydantic import TypeAdapter
from pydantic_core import to_jsonable_python

from hardwon.core import ids

Values = Mapping[str, str]
"""A call's flattened arguments: each value under the digest of its path, so that no key of the caller's is stored."""

_EXACT = Context(prec=MAX_PREC, Emax=MAX_EMAX, Emin=MIN_EMIN, traps=[])
_ADDRESS = re.compile(r" at 0x[0-9a-f]+")


@dataclass(frozen=True)
class CallIdentity:
    """The parts of a tool call by which it is compared with earlier calls."""

    tool: str
    sent: Mapping[str, Any]
    """The arguments as the model or the step wrote them."""
    validated: Mapping[str, Any] | None = None
    """The arguments as the tool takes them, with its defaults. None if this worker cannot validate them."""
    context: str = ""
    """A digest of the scope and the inputs, which are part of a call whose tool reads its ToolContext."""
    reads_context: bool = False
    scope: str = ""

    def given_values(self) -> list[Values]:
        """Return the values that the caller gave: as written, and as the tool understood them."""
        return [flatten(form) for form in self._given_forms()]

    def required_values(self, parameters: Mapping[str, Any]) -> list[Values]:
        """Return those of the given values that the tool's JSON Schema of its parameters requires."""
        return [flatten(_required_part(form, parameters, parameters)) for form in self._given_forms()]

    def all_values(self) -> list[Values]:
        """Return the values in which to look for an earlier call's: as written, and with the tool's defaults."""
        if self.validated is None:
            return [flatten(self.sent)]
        return [flatten(self.sent), flatten(with_omitted(_comparable(self.validated), self.sent))]

    def default_values(self) -> Values:
        """Return the values that the tool filled in."""
        given = self.given_values()[-1]
        return {path: value for path, value in self.all_values()[-1].items() if path not in given}

    def _given_forms(self) -> list[Mapping[str, Any]]:
        if self.validated is None:
            return [self.sent]
        given = {name: value for name, value in self.validated.items() if name in self.sent}
        return [self.sent, with_omitted(_comparable(given, exclude_unset=True), self.sent)]


def _required_part(value: Any, schema: Any, root: Mapping[str, Any]) -> Any:
    """Return a JSON value without the properties that its schema declares and does not require, at any depth."""
    if isinstance(schema, Mapping) and isinstance(schema.get("$ref"), str):
        schema = root.get("$defs", {}).get(schema["$ref"].removeprefix("#/$defs/"))
    if not isinstance(schema, Mapping):
        return value
    if isinstance(value, list):
        return [_required_part(item, schema.get("items"), root) for item in value]
    if isinstance(value, Mapping):
        declared, required = schema.get("properties", {}), schema.get("required", [])
        kept = [key for key in value if key in required or key not in declared]
        return {key: _required_part(value[key], declared.get(key), root) for key in kept}
    return value


def digest_of(values: Values, paths: Iterable[str]) -> str:
    """Return a digest of the values at some paths."""
    return ids.digest([(path, values.get(path)) for path in sorted(paths)])


def flatten(arguments: Mapping[str, Any]) -> Values:
    """Flatten JSON arguments, so that `5`, `5.0` and `"5"` are one value."""
    values: dict[str, str] = {}
    pending: list[tuple[tuple[str | int, ...], Any]] = [((), arguments)]
    while pending:
        path, value = pending.pop()
        if isinstance(value, Mapping):
            pending += [((*path, key), item) for key, item in value.items()]
        elif isinstance(value, list):
            values[ids.digest(*path)] = f"{len(value)} items"
            pending += [((*path, index), item) for index, item in enumerate(value)]
        else:
            values[ids.digest(*path)] = _canonical(value)
    return values


def as_json(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Return validated arguments as JSON values that are the same in every process."""
    return dict(_plain(_any_value().dump_python(dict(arguments), by_alias=True), str))


def with_omitted(dumped: Any, sent: Any) -> Any:
    """Return dumped arguments with each value that was sent and that the dump left out, such as an excluded field."""
    if isinstance(dumped, Mapping) and isinstance(sent, Mapping):
        kept = {key: with_omitted(value, sent.get(key)) for key, value in dumped.items()}
        return kept | {key: value for key, value in sent.items() if key not in kept}
    if isinstance(dumped, list) and isinstance(sent, list) and len(dumped) == len(sent):
        return [with_omitted(*values) for values in zip(dumped, sent, strict=True)]
    return dumped


def _comparable(arguments: Mapping[str, Any], *, exclude_unset: bool = False) -> dict[str, Any]:
    """Return validated arguments as `as_json` does, except that equal decimals such as 5.0 and 5.00 get one form."""
    dumped = _any_value().dump_python(dict(arguments), by_alias=True, exclude_unset=exclude_unset)
    return dict(_plain(dumped, lambda number: str(number.normalize(_EXACT))))


@cache
def _any_value() -> TypeAdapter[Any]:
    return TypeAdapter(Any)


def _plain(value: Any, write_decimal: Callable[[Decimal], str]) -> Any:
    if isinstance(value, Mapping):
        return {str(_plain(key, write_decimal)): _plain(item, write_decimal) for key, item in value.items()}
    if isinstance(value, set | frozenset):
        return sorted((_plain(item, write_decimal) for item in value), key=repr)
    if isinstance(value, list | tuple):
        return [_plain(item, write_decimal) for item in value]
    if isinstance(value, Decimal):
        return write_decimal(value)
    return to_jsonable_python(value, inf_nan_mode="strings", fallback=lambda other: _ADDRESS.sub("", repr(other)))


def _canonical(value: object) -> str:
    """Return a value as text. Text stays as it was typed, since the version "1.10" is not the version "1.1"."""
    if isinstance(value, bool):
        return str(value).lower()
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)
