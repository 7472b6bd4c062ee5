"""Taking other runs' text out of the entries that a run copies from one of release 0.1.

That release quoted other runs even where no scope was named. A retry, a fork or a follow-up does not take that over.
"""

from __future__ import annotations

from hardwon.core.records import Record, RunStart, StepBegin, Text, ToolCall

PAST_RUNS = "past_runs"
_NOT_SHARED = "What other runs asked and answered is not shared with this run."


def without_others_text(entry: Record, origin: RunStart, scope: str) -> Record:
    """Return an entry of a step with this scope, as a run that is derived from `origin` may hold it."""
    if origin.shares_text(scope) or origin.names_default is not None:
        return entry
    match entry:
        case StepBegin() if any(lesson.has_values for lesson in entry.lessons):
            return entry.model_copy(update={"lessons": [], "approach": None, "advice": ""})
        case ToolCall() if entry.lesson and entry.lesson.has_values:
            return entry.without_lesson()
        case ToolCall() if entry.name == PAST_RUNS and not entry.failure and not entry.edited:
            output = Text(head=_NOT_SHARED, size=len(_NOT_SHARED))
            return entry.model_copy(update={"output": output, "structured": False})
    return entry
