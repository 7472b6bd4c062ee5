"""A line on stderr for each entry that a foreground run writes."""

from __future__ import annotations

from hardwon.cli.output import count, duration, note
from hardwon.core.records import AttemptError, ModelCall, Record, RunEnd, StepBegin, ToolCall
from hardwon.core.result import milliseconds
from hardwon.core.text import shorten


def report(execution: str, position: str, entry: Record) -> None:
    if line := _line(entry):
        note(line)


def describe_call(call: ModelCall | ToolCall) -> str:
    cost = duration(milliseconds(call.time, call.ended))
    if isinstance(call, ModelCall):
        what, outcome = (
            f"model {call.model}",
            "answer" if call.answer else ", ".join(c.name for c in call.calls),
        )
        cost += f", {call.usage.input_tokens:,} + {call.usage.output_tokens:,} tokens"
    else:
        what, outcome = f"{call.name} {shorten(call.arguments.head, 60)}", call.output.head
    if call.failure:
        outcome = f"{call.failure.type}: {call.failure.message}"
    outcome = shorten(outcome, 120 if call.failure else 60)
    return f"{shorten(what, 130)} → {outcome} ({'reused' if call.reused_from else cost})"


def _line(entry: Record) -> str | None:
    match entry:
        case StepBegin():
            lessons = f" (with {count(len(entry.lessons), 'lesson')})" if entry.lessons else ""
            return f"step {entry.name}{' (reused)' if entry.reused_from else lessons}"
        case ModelCall() | ToolCall() if not entry.reused_from:
            return f"  {describe_call(entry)}"
        case AttemptError():
            return f"  waiting to try again: {shorten(entry.failure.message, 200)}"
        case RunEnd():
            return f"{entry.status}, {count(entry.usage.total_tokens, 'token')}"
    return None
