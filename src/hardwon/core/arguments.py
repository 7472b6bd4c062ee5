"""Turning the calls that a model writes into requests with arguments."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from typing import Any

from hardwon.core import limits
from hardwon.core.parser import Action, literals
from hardwon.core.records import CallRequest, ToolSpec

_DEEPEST = 50
_QUOTED = re.compile("\"[^\"]*\"|'[^']*'")
_MEANT_AS_OBJECT = re.compile(r"""\{\s*(?:["']|\w+\s*:)""")
_ID_LENGTH = 40
"""OpenAI refuses a longer id."""


@dataclass(frozen=True)
class RawCall:
    id: str
    name: str
    arguments: str


def bare_parameter(tool: ToolSpec) -> str | None:
    """Return the parameter that a bare value stands for, if there is just one that it could be."""
    names = tool.parameters.get("required") or list(tool.parameters.get("properties", {}))
    return str(names[0]) if len(names) == 1 else None


def native_calls(calls: list[RawCall], turn: int) -> list[CallRequest]:
    requests: dict[str, CallRequest] = {}
    for index, call in enumerate(calls):
        usable = 0 < len(call.id) <= _ID_LENGTH and call.id not in requests and not call.id.startswith("hw_")
        call_id = call.id if usable else f"hw_{turn}_{index}"
        arguments = read_value(call.arguments) if call.arguments.strip() not in ("", "null") else {}
        requests[call_id] = _request(call_id, call.name, arguments, call.arguments)
    return list(requests.values())


def text_call(action: Action, tool: ToolSpec | None, turn: int) -> CallRequest:
    call_id, value = f"hw_{turn}_0", read_value(action.input)
    properties = tool.parameters.get("properties", {}) if tool else {}
    if not action.input or (not properties and not isinstance(value, dict)):
        return _request(call_id, action.tool, {})
    if tool and (name := bare_parameter(tool)):
        schema = properties[name] if isinstance(properties.get(name), dict) else {}
        kinds = [option.get("type", "object") for option in schema.get("anyOf", [schema])]
        types = {kind for listed in kinds for kind in (listed if isinstance(listed, list) else [listed])}
        named = re.match(rf"{re.escape(name)} *=", action.input)
        if isinstance(value, dict):
            value = {name: value} if "object" in types and not properties.keys() & value.keys() else value
        elif len(properties) == 1 and named:
            written = action.input.partition("=")[2].strip()
            value = {name: written[1:-1] if _QUOTED.fullmatch(written) else written}
        elif not (_MEANT_AS_OBJECT.match(action.input) or named):
            value = {name: action.input if value is None or "string" in types else value}
    return _request(call_id, action.tool, value)


def _request(call_id: str, name: str, arguments: Any, written: str = "") -> CallRequest:
    name = name[: limits.NAME]
    if isinstance(arguments, dict):
        return CallRequest(id=call_id, name=name, arguments=arguments)
    return CallRequest(
        id=call_id, name=name, problem="The arguments are not a valid JSON object.", written=written[: limits.HEAD]
    )


def read_value(text: str) -> Any:
    """Read JSON, or the Python or JavaScript literal that models write in its place. Return None for anything else."""
    try:
        try:
            value = json.loads(text, strict=False)
        except ValueError:
            if not text.startswith(("{", "[")) or len(text) > limits.HEAD:
                return None
            value = literals.load(text)
        value = json.loads(json.dumps(value, allow_nan=False))
    except (ValueError, RecursionError):
        return None
    return value if _shallow(value, _DEEPEST) else None


def _shallow(value: Any, depth: int) -> bool:
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return depth > 0 and all(_shallow(item, depth - 1) for item in items)
