"""Finding the failures in a run."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from hardwon.core import ids
from hardwon.core.records import CANCELLED, Failure, ToolCall
from hardwon.journal.reading import StepTree


@dataclass(frozen=True)
class Occurrence:
    id: str
    time: float
    failure: Failure
    context: str
    tool: str | None = None


def failures_in(execution: str, step: StepTree) -> Iterator[Occurrence]:
    """Yield what went wrong in a step. Repeats of one error in a step share an id."""

    def found(time: float, failure: Failure, context: str, tool: str | None = None) -> Occurrence:
        name = ids.digest(execution, step.frame, failure.type, failure.message)[:12]
        return Occurrence(f"failure-{ids.started_ms(execution)}-{name}", time, failure, context, tool)

    working = f"While step {step.begin.name} worked on: {step.begin.task.head}"
    for call in step.calls.values():
        if call.failure is None or call.reused_from or call.failure.type == CANCELLED:
            continue
        if isinstance(call, ToolCall):
            yield found(call.ended, call.failure, f"Calling {call.name} with {call.arguments.head}", call.name)
        else:
            yield found(call.ended, call.failure, working)
    if step.end and step.end.failure:
        yield found(step.end.time, step.end.failure, working)
