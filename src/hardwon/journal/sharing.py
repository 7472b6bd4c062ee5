"""Removes other runs' text from the entries that a run takes over from a run of release 0.1.

That release quoted other runs even if no scope was named. A retry, a fork or a follow-up must not inherit that text.
"""

from __future__ import annotations

from typing import TypeVar, cast

from hardwon.core.records import Record, RunStart, StepBegin, Text, ToolCall

R = TypeVar("R", bound=Record)

PAST_RUNS = "past_runs"
_NOT_SHARED = "What other runs asked and answered is not shared with this run."


def without_others_text(entry: R, origin: RunStart, scope: str) -> R:
    """Return an entry of `origin` in the form that a derived run may hold. `scope` is that of the entry's step."""
    if origin.shares_text(scope) or origin.names_default is not None:
        return entry
    match entry:
        case StepBegin() if any(lesson.has_values for lesson in entry.lessons):
            return entry.model_copy(update={"lessons": [], "approach": None, "advice": ""})
        case ToolCall() if entry.lesson and entry.lesson.has_values:
            return cast(R, entry.without_lesson())
        case ToolCall() if entry.name == PAST_RUNS and not entry.failure and not entry.edited:
            output = Text(head=_NOT_SHARED, size=len(_NOT_SHARED))
            return entry.model_copy(update={"output": output, "structured": False})
    return entry
