"""What a model's reply means: calls, an answer, or a fault."""

from __future__ import annotations

import ast
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from hardwon.core import limits, schemas
from hardwon.core.chain import Protocol
from hardwon.core.parser import Action, parse_reply, strip_reasoning
from hardwon.core.records import CallRequest, Failure, ToolSpec, Usage
from hardwon.core.text import shorten

_DEEPEST = 50
_REPAIRS = 3
_FENCED = re.compile(r"^```\w*\n(.*?)^```", re.MULTILINE | re.DOTALL)
_OWN_TAG = re.compile(r"\s*<(reasoning|reflection|scratchpad)>", re.IGNORECASE)
_CALL_MARKUP = re.compile(r"^(?:<tool_call>|\[TOOL_CALLS\]|<\|python_tag\|>|<function=)", re.MULTILINE)
_CALL_OBJECT = re.compile(r'\{[^{}]{0,200}"(?:parameters|arguments)"\s*:')
_QUOTED = re.compile("\"[^\"]*\"|'[^']*'")
_MEANT_AS_OBJECT = re.compile(r"""\{\s*(?:["']|\w+\s*:)""")
_ID_LENGTH = 40
"""OpenAI refuses a longer id."""


@dataclass(frozen=True)
class RawCall:
    id: str
    name: str
    arguments: str


@dataclass(frozen=True)
class Reply:
    """A provider's reply, before it is understood."""

    content: str
    calls: list[RawCall]
    refusal: str | None
    finish_reason: str | None
    usage: Usage
    model: str | None = None
    cached_tokens: int = 0


@dataclass(frozen=True)
class Meaning:
    said: str = ""
    calls: list[CallRequest] = field(default_factory=list)
    answer: str | None = None
    failure: Failure | None = None
    feedback: str | None = None


@dataclass(frozen=True)
class _Miss:
    """A kind of unusable reply, and how many in a row end the step."""

    type: str
    message: str
    feedback: str
    limit: int


_CUT_OFF = _Miss(
    "ReplyCutOff",
    "The reply was cut off by the token limit. Raise max_tokens, or ask for less.",
    "Your reply was cut off by the token limit, so it was not used. Reply again, more briefly.",
    3,
)
_EMPTY = _Miss(
    "EmptyReply",
    "The model's reply was empty.",
    "Your reply was empty. Use a tool or give your answer.",
    3,
)
_MALFORMED = _Miss(
    "MalformedReply",
    "The reply held neither an Action nor a FINAL ANSWER.",
    "Your reply was malformed. To use a tool, write\nAction: the tool's name\nAction Input: its input\n"
    "If you know the answer, write\nFINAL ANSWER: your answer",
    5,
)
_GARBLED = _Miss(
    "MalformedReply",
    "The model's tool call could not be read.",
    "Your tool call could not be read, so it was not made. Make it again, with valid JSON arguments.",
    5,
)
_TOO_MANY = _Miss(
    "TooManyCalls",
    f"The reply asked for more than {limits.CALLS_PER_REPLY} tool calls.",
    f"None of your calls was made. Ask for at most {limits.CALLS_PER_REPLY} at a time.",
    3,
)


def understand(reply: Reply, protocol: Protocol, tools: Mapping[str, ToolSpec], turn: int, misses: int) -> Meaning:
    """Read a reply. `misses` counts the unusable replies just before it."""
    # Outside the text protocol, a user's prompt may well ask for tags such as <reasoning>.
    asked_for = protocol == "native" and _OWN_TAG.match(reply.content)
    text = (reply.content if asked_for else strip_reasoning(reply.content)).strip()

    def missed(miss: _Miss, said: str = text) -> Meaning:
        failure = Failure(type=miss.type, message=miss.message)
        return Meaning(said, failure=failure, feedback=miss.feedback if misses + 1 < miss.limit else None)

    if reply.refusal or reply.finish_reason == "content_filter":
        reason = reply.refusal or "the provider's content filter stopped the reply."
        return Meaning(text, failure=Failure(type="ModelRefused", message=f"The model refused: {reason}"))
    if reply.finish_reason == "length":
        # Such a reply is often a loop, which a model takes up again if it is shown the whole of it.
        return missed(_CUT_OFF, shorten(text, 200))
    if len(reply.calls) > limits.CALLS_PER_REPLY:
        return missed(_TOO_MANY)
    if reply.calls:
        calls = _native_calls(reply.calls, turn)
        actions = [f"Action: {call.name}\nAction Input: {call.arguments}" for call in reply.calls]
        return Meaning(text if protocol == "native" else "\n".join([text, *actions]).strip(), calls)
    if reply.finish_reason == "tool_calls":
        return missed(_GARBLED)
    if not text:
        return missed(_EMPTY)
    if protocol == "native":
        # A server without a tool parser passes the model's own markup for a call through as content.
        markup = _CALL_MARKUP.search(text)
        if not tools or not (markup or _CALL_OBJECT.match(text)) or "```" in text[: markup.start() if markup else 0]:
            return Meaning(text, answer=text)
        written = parse_reply(text[markup.start() if markup else 0 :], list(tools))
        if isinstance(written, Action) and (markup or written.tool in tools):
            return Meaning("", [_text_call(written, tools.get(written.tool), turn)])
        return missed(_GARBLED) if markup else Meaning(text, answer=text)

    parsed = parse_reply(reply.content, list(tools))
    if parsed is None:
        return missed(_MALFORMED)
    if isinstance(parsed, Action):
        return Meaning(parsed.text, [_text_call(parsed, tools.get(parsed.tool), turn)])
    return Meaning(text, answer=parsed.answer)


def typed(meaning: Meaning, schema: schemas.Schema, misses: int) -> Meaning:
    """Hold an answer to a schema. One that fits becomes plain JSON, and any other goes back for repair."""
    if meaning.answer is None:
        return meaning
    text = meaning.answer.strip()
    blocks = _FENCED.findall(text)
    value = _value(text)
    if value is None and len(blocks) == 1:
        value = _value(blocks[0].strip())
    if schema.get("type") == "string" and not isinstance(value, str):
        value = text
    faults = ["It is not JSON."] if value is None and text != "null" else schemas.misfits(schema, value)
    if not faults:
        return Meaning(meaning.said, answer=json.dumps(value, ensure_ascii=False))
    failure = Failure(type="InvalidOutput", message=f"The answer does not fit the output schema. {' '.join(faults)}")
    feedback = "\n".join(["Your answer does not fit the schema:", *faults, "Give it again, as JSON and nothing else."])
    return Meaning(meaning.said, failure=failure, feedback=feedback if misses < _REPAIRS else None)


def bare_parameter(tool: ToolSpec) -> str | None:
    """Return the parameter that a bare value stands for, if there is just one that it could be."""
    names = tool.parameters.get("required") or list(tool.parameters.get("properties", {}))
    return str(names[0]) if len(names) == 1 else None


def _native_calls(calls: list[RawCall], turn: int) -> list[CallRequest]:
    requests: dict[str, CallRequest] = {}
    for index, call in enumerate(calls):
        usable = 0 < len(call.id) <= _ID_LENGTH and call.id not in requests and not call.id.startswith("hw_")
        call_id = call.id if usable else f"hw_{turn}_{index}"
        arguments = _value(call.arguments) if call.arguments.strip() not in ("", "null") else {}
        requests[call_id] = _request(call_id, call.name, arguments, call.arguments)
    return list(requests.values())


def _text_call(action: Action, tool: ToolSpec | None, turn: int) -> CallRequest:
    call_id, value = f"hw_{turn}_0", _value(action.input)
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


def _value(text: str) -> Any:
    """Read JSON, or the Python literal that models write in its place. Return None for anything else."""
    try:
        try:
            value = json.loads(text, strict=False)
        except ValueError:
            if not text.startswith(("{", "[")) or len(text) > limits.HEAD:
                return None
            value = ast.literal_eval(text)
        value = json.loads(json.dumps(value, allow_nan=False))
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return None
    return value if _shallow(value, _DEEPEST) else None


def _shallow(value: Any, depth: int) -> bool:
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return depth > 0 and all(_shallow(item, depth - 1) for item in items)
