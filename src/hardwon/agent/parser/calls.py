"""Reads a tool call that is written in one piece: `search("x")`, `search[x]` or a JSON object."""

from __future__ import annotations

import re
from typing import NamedTuple

from hardwon.agent.parser.literals import call_input, dump, load
from hardwon.agent.parser.source import Source

_CALL = re.compile(r"[`*\[]{0,3}+(?P<name>\w[\w./ -]{0,100}+)[`*]{0,3}+(?P<bracket>[(\[])")
_AFTER_CALL = re.compile(r"[`*\].;]{0,5}+")
_NAME_KEYS = ("action", "tool", "toolname", "name", "function")
_INPUT_KEYS = ("actioninput", "toolinput", "arguments", "parameters", "args", "params", "input")
_COMMENT_KEYS = ("thought", "thoughts", "reasoning", "type", "id")


class Call(NamedTuple):
    """A call as the model wrote it, before its name is resolved."""

    name: str
    input: str
    end: int
    explicit: bool = False
    """Whether the text can only be a call. An unregistered name is then a mistake to report to the model."""


def read_call(source: Source, start: int, line_end: int) -> Call | None:
    """Read `name(arguments)` or `name[input]`. The arguments may go on past `line_end`."""
    head = _CALL.match(source.text, start, line_end)
    if head is None:
        return None
    end = source.bracket_end(head.start("bracket"))
    # A bracket inside an unquoted input may be unmatched; the one that ends the line is then the call's.
    line = source.text[start:line_end].rstrip()
    if (end is None or end < start + len(line)) and line.endswith(")" if head["bracket"] == "(" else "]"):
        rest = source.text[end or line_end : line_end].strip()
        if end is None or (rest.strip("`*].;") and not _CALL.match(rest.lstrip(",; "))):
            end = start + len(line)
    if end is None:
        return None
    wrapping = _AFTER_CALL.match(source.text, end)
    return Call(head["name"], call_input(source.text[head.end() : end - 1]), wrapping.end() if wrapping else end)


def read_object(source: Source, start: int) -> Call | None:
    """Read the JSON object at `start` as a call, in any of the shapes that models are trained on."""
    end = source.bracket_end(start)
    value = load(source.text[start:end]) if end else None
    if end is None or not isinstance(value, dict):
        return None
    for wrapper in ("action", "function", "function_call", "tool_call"):
        if isinstance(inner := value.get(wrapper), dict):
            value = inner
    keys = {re.sub(r"[ _-]", "", key).lower(): key for key in value}
    name_key = next((key for key in _NAME_KEYS if isinstance(value.get(keys.get(key)), str)), None)
    if name_key is None:
        return Call("Final Answer", dump(value[keys["finalanswer"]]), end, True) if "finalanswer" in keys else None
    name = dump(value[keys[name_key]])
    if input_key := next((key for key in _INPUT_KEYS if key in keys), None):
        return Call(name, dump(value[keys[input_key]]), end, input_key in _INPUT_KEYS[:3])
    # With no key for the input, the arguments stand beside the name.
    arguments = {key: value[key] for short, key in keys.items() if short not in (name_key, *_COMMENT_KEYS)}
    if arguments and name_key == "name":  # an object with a `name` field is more likely data than a call
        return None
    return Call(name, dump(arguments or None), end)
