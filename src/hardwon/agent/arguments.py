"""Turns the tool calls that a model writes into requests with parsed arguments."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from hardwon import limits
from hardwon.agent.parser import Action, literals
from hardwon.core.records import CallRequest, ToolSpec

_MAX_DEPTH = 50
_QUOTED = re.compile("\"[^\"]*\"|'[^']*'")
_MEANT_AS_OBJECT = re.compile(r"""\{\s*(?:["']|\w+\s*:)""")
_WORDS = {"true": True, "false": False, "null": None, "none": None}
_JSON_TYPES = {
    type(None): "null",
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
}
_MAX_ID_LENGTH = 40
"""The longest call id that OpenAI accepts."""


@dataclass(frozen=True)
class RawCall:
    """A native tool call as the provider sent it, with its arguments still as text."""

    id: str
    name: str
    arguments: str


def bare_parameter(tool: ToolSpec) -> str | None:
    """Return the parameter that a bare value stands for, if there is just one that it could be."""
    names = tool.parameters.get("required") or list(tool.parameters.get("properties", {}))
    return str(names[0]) if len(names) == 1 else None


def native_calls(calls: list[RawCall], turn: int) -> list[CallRequest]:
    """Parse a reply's native calls. An id that is missing, repeated or too long is replaced."""
    requests: dict[str, CallRequest] = {}
    for index, call in enumerate(calls):
        usable = 0 < len(call.id) <= _MAX_ID_LENGTH and call.id not in requests and not call.id.startswith("hw_")
        call_id = call.id if usable else f"hw_{turn}_{index}"
        arguments = read_value(call.arguments) if call.arguments.strip() not in ("", "null") else {}
        requests[call_id] = _request(call_id, call.name, arguments, call.arguments)
    return list(requests.values())


def text_call(action: Action, tool: ToolSpec | None, turn: int) -> CallRequest:
    """Parse an action of the text protocol. A bare input becomes the value of the tool's one required parameter."""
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
    if isinstance(arguments, str):  # the model encoded the arguments as JSON twice
        arguments = read_value(arguments)
    if isinstance(arguments, dict):
        return CallRequest(id=call_id, name=name, arguments=arguments)
    return CallRequest(
        id=call_id, name=name, problem="The arguments are not a valid JSON object.", written=written[: limits.HEAD]
    )


def coerced(arguments: dict[str, Any], schema: Mapping[str, Any]) -> dict[str, Any]:
    """Convert each argument whose type the JSON Schema refuses, if only one conversion is possible.

    Text is read as JSON, an integer becomes text, and a null for an optional property is left out.
    """
    return dict(_coerced(arguments, schema, schema))


def _coerced(value: Any, schema: Any, root: Mapping[str, Any]) -> Any:
    options = _options(schema, root)
    if not any(_admits(option, value) for option in options):
        other = _other_reading(value)
        value = other if any(_admits(option, other) for option in options) else value
    fitting = [option for option in options if _admits(option, value)]
    if len(fitting) != 1:
        return value
    [option] = fitting
    if isinstance(value, list):
        leading = dict(enumerate(option.get("prefixItems", ())))
        return [_coerced(item, leading.get(index, option.get("items")), root) for index, item in enumerate(value)]
    if not isinstance(value, dict):
        return value
    properties, converted = option.get("properties", {}), {}
    for name, item in value.items():
        inner = properties.get(name, option.get("additionalProperties"))
        optional = name in properties and name not in option.get("required", ())
        if item is not None or not optional or any(_admits(each, None) for each in _options(inner, root)):
            converted[name] = _coerced(item, inner, root)
    return converted


def _other_reading(value: Any) -> Any:
    """Return an integer as text, or text as the value that it spells. Any other value is returned as it is."""
    if type(value) is int:
        return str(value)
    if not isinstance(value, str):
        return value
    read = read_value(value.strip())
    return _WORDS.get(value.strip().lower(), value) if read is None else read


def _options(schema: Any, root: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """Return the alternatives that a schema offers, with local references followed."""
    options, waiting, seen = list[Mapping[str, Any]](), [schema], set()
    while waiting:
        if id(part := waiting.pop()) in seen:
            continue
        seen.add(id(part))
        if not isinstance(part, Mapping):
            options.append({})
        elif "type" in part or "properties" in part:
            options.append(part)
        elif "$ref" in part:
            target: Any = root
            for key in part["$ref"].split("/")[1:]:
                target = target.get(key) if isinstance(target, Mapping) else None
            waiting.append(target)
        elif alternatives := part.get("anyOf") or part.get("oneOf") or part.get("allOf", [])[:1]:
            waiting += alternatives
        else:
            options.append(part)
    return options


def _admits(schema: Mapping[str, Any], value: Any) -> bool:
    """Tell whether a schema allows the type of `value`."""
    allowed = schema.get("type") or [_JSON_TYPES.get(type(choice)) for choice in schema.get("enum", ())]
    if isinstance(allowed, str):
        allowed = [allowed]
    kind = _JSON_TYPES.get(type(value))
    return not allowed or kind in allowed or (kind == "integer" and "number" in allowed)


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
    return value if _is_shallow(value, _MAX_DEPTH) else None


def _is_shallow(value: Any, depth: int) -> bool:
    """Tell whether a value is nested fewer than `depth` levels deep."""
    if depth <= 0:
        return False
    if isinstance(value, dict):
        value = list(value.values())
    return not isinstance(value, list) or all(_is_shallow(item, depth - 1) for item in value)
