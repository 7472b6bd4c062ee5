"""Reads what follows an `Action:` label, and matches a written call to a registered tool."""

from __future__ import annotations

import re
from typing import NamedTuple

from hardwon.agent.parser.calls import Call, read_call, read_object
from hardwon.agent.parser.labels import Label, close_emphasis
from hardwon.agent.parser.literals import load, unwrap
from hardwon.agent.parser.names import ToolNames, means_answer, means_no_tool, unwrap_name
from hardwon.agent.parser.source import Source
from hardwon.agent.parser.values import read_input

_OPENING_FENCE = re.compile(r"`{3,}+(?:[\w-]*+[^\S\n]*+\n)?\s*+")
_OBJECT = re.compile(r"(?:<tool_call>|[`\[])?\s*+(?=\{)")
_IDENTIFIER = re.compile(r"[\w./-]+")


class Candidate(NamedTuple):
    """A tool call or an answer that one stretch of the reply may be asking for."""

    tool: str | None
    """The tool's name, or None for a final answer that was written as if it were a call."""
    input: str
    end: int
    known: bool
    """Whether the name is that of a registered tool or of the final answer."""
    firm: bool
    """Whether the words are clearly a call. If they might be prose, any clearer candidate in the reply wins."""


def resolve(call: Call, names: ToolNames) -> Candidate | None:
    """Return the candidate that a call stands for, or None if the call says that no tool is needed."""
    if tool := names.find(call.name):
        return Candidate(tool, call.input, call.end, known=True, firm=True)
    if means_answer(call.name):
        return Candidate(None, call.input, call.end, known=True, firm=True) if call.input else None
    if means_no_tool(call.name):
        return None
    if tool := names.find_in_phrase(call.name):
        return Candidate(tool, call.input, call.end, known=True, firm=call.explicit)
    return Candidate(unwrap_name(call.name), call.input, call.end, known=False, firm=call.explicit)


def read_action(source: Source, label: Label, names: ToolNames) -> Candidate | None:
    """Read the tool and the input that an `Action:` label introduces."""
    text, start = source.text, source.skip_space(label.end)
    following = source.label_after(label.end)
    if following and following.start <= start:
        return None  # the label is empty, or is only a heading for the next label
    if fence := _OPENING_FENCE.match(text, start):
        start = fence.end()
    if opening := _OBJECT.match(text, start):
        call = read_object(source, opening.end())
        return resolve(call._replace(explicit=True), names) if call else None

    line_end = max(start, source.line_end(start, following.start if following else len(text)))
    written = text[start:line_end].strip()
    line = close_emphasis(written, label)
    still_open = label.emphasis if line == written else ""
    call = None if names.find(line) == line else read_call(source, start, line_end)
    if call and call.name.endswith(" ") and not names.find(call.name):
        call = None  # the brackets hold a remark, and not arguments

    if input_label := _input_label(source, call.end if call else line_end):
        value, end = read_input(source, input_label._replace(emphasis=input_label.emphasis or still_open))
        if line.startswith("[") and line.endswith("]"):
            value = _without_placeholder_brackets(value)
        name = call.name if call else line
        return resolve(Call(name, value or (call.input if call else ""), end, explicit=True), names)
    if call:
        return resolve(call._replace(explicit=" " not in call.name), names)
    return _read_without_input_label(source, label, line, line_end, names)


def _read_without_input_label(source: Source, label: Label, line: str, end: int, names: ToolNames) -> Candidate | None:
    """Read an action that has no input label. Its input may be beside the name, in JSON below, or labelled above."""
    tool = names.find(line)
    if not tool and (parts := names.split(line)):
        is_prose = parts[1][0].isalpha() and not (label.leads_line and line.startswith(parts[0]))
        return Candidate(parts[0], unwrap(parts[1]), end, known=True, firm=not is_prose)
    value, start = "", source.skip_space(end)
    if fence := _OPENING_FENCE.match(source.text, start):
        start = fence.end()
    if tool and source.text.startswith("{", start) and (closed := source.bracket_end(start)):
        value, end = source.text[start:closed], closed
    elif tool and label.leads_line and (stray := _stray_input_label(source, label)):
        value, _ = read_input(source, stray)
    following = source.label_after(end)
    observed = following is not None and following.kind == "observation"
    explicit = observed and _IDENTIFIER.fullmatch(unwrap_name(line)) is not None
    return resolve(Call(line, value, end, explicit), names)


def _input_label(source: Source, position: int) -> Label | None:
    """Return the label of the input that belongs to the action which ends at `position`."""
    label = source.label_after(position)
    if label and label.kind == "thought":
        label = source.label_after(label.end)
        return label if label and label.kind == "input" and label.leads_line else None
    if label and label.kind == "loose_input" and not source.text[position : label.start].strip():
        return label
    return label if label and label.kind == "input" else None


def _stray_input_label(source: Source, action: Label) -> Label | None:
    """Return an input's label that comes just before this action and belongs to no other."""
    label = source.label_before(action.start)
    if label is None or label.kind != "input" or not label.leads_line:
        return None
    owner = source.label_before(label.start)
    return label if owner is None or owner.kind == "thought" else None


def _without_placeholder_brackets(value: str) -> str:
    """Unwrap `[input]` from a model that also wrote `[tool]`, copying the brackets of a format's example."""
    inside = value[1:-1]
    if value == f"[{inside}]" and "]" not in inside and load(value) is None:
        return inside.strip()
    return value
