"""What a step teaches: its failures and their cures, the tools that got it there, and whether its lessons held."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any

from hardwon.agent.conversation import PAGER
from hardwon.core import ids
from hardwon.core.failures import FailureKind
from hardwon.core.position import Position
from hardwon.core.records import Failure, RunStart, Text, ToolCall, Verdict
from hardwon.journal.counting import is_own_turn
from hardwon.journal.run_tree import StepTree
from hardwon.learning import clusters
from hardwon.learning.lessons import mask_call
from hardwon.util.text import leaves

_CALLS_TO_A_CURE = 10
_LONGEST_SEQUENCE = 12


@dataclass(frozen=True)
class Fault:
    cluster: str
    signature: str
    tool: str | None
    """The tool that a step must have for this fault to concern it."""


@dataclass(frozen=True)
class Occurrence:
    id: str
    fault: Fault
    time: float
    failure: Failure
    context: str
    failing_call: str | None = None
    cure: list[str] = field(default_factory=list)
    """The calls that then worked, ending with the tool that had failed."""
    arguments: dict[str, Any] | None = None
    working_arguments: dict[str, Any] | None = None
    """Those of the failing call, and of the cure's last."""
    tried: list[str] = field(default_factory=list)
    turn: int | None = None
    """None for the failure that ended the step."""


def fault_of(start: RunStart, failure: Failure, tool: str | None = None, arguments: Text | None = None) -> Fault:
    known = tool if tool in start.tools and failure.type != FailureKind.UNKNOWN_TOOL else None
    signature = clusters.signature(failure.message, _values(arguments))
    return Fault(clusters.cluster_id(start.project, start.scope, known, failure, signature), signature, known)


def failures_in(start: RunStart, step: StepTree) -> list[Occurrence]:
    """Return the first occurrence of each distinct error in a step."""
    found: dict[str, Occurrence] = {}
    for occurrence in _occurrences(start, step):
        found.setdefault(occurrence.id, occurrence)
    if step.end and step.end.failure and not step.end.inherited:
        ending = _occurrence(start, step, step.end.time, step.end.failure)
        tried = list(dict.fromkeys(_written(call) for _, call in _tool_calls(step)[-_CALLS_TO_A_CURE:]))[-3:]
        found[ending.id] = replace(found.get(ending.id, ending), tried=tried, turn=None)
    return list(found.values())


def relevant_failures(failures: list[Occurrence]) -> list[Occurrence]:
    """Return a step's failures that say something about its request: its first, its last, and those it solved.

    An agent that has lost its way tries tools at random, and those errors would send the next run there too.
    """
    taught = [found for found in failures if found.failure.teaches]
    first = min((found.turn for found in taught if found.turn is not None), default=None)
    return [
        found
        for found in taught
        if found.cure or found.turn in (first, None) or found.failure.type == FailureKind.REVIEW_REJECTED
    ]


def approach(step: StepTree) -> list[str]:
    """Return the tools whose calls worked, in order, unless they only did what another tool's error asked for."""
    if step.begin.step.shape != "agent" or not step.end or step.end.status != "completed":
        return []
    calls = [call for at, call in _tool_calls(step) if is_own_turn(at, step.begin)]
    names = [call.name for call in calls if not call.failure]
    pointed = (call for call in calls if call.failure and any(name in call.failure.message for name in names))
    if any(call.name in step.begin.step.tools and call.name not in names for call in pointed):
        return []
    return [name for name, _ in groupby(names)][:_LONGEST_SEQUENCE]


def verdicts(start: RunStart, step: StepTree) -> dict[str, bool | None]:
    """For each lesson that a step was given: whether its failure came back, or None if it had no occasion to."""
    calls = [call for _, call in _tool_calls(step)]
    given = [(step.begin.time, lesson) for lesson in step.begin.lessons if not step.begin.reused_from]
    given += [(call.ended, call.lesson) for call in calls if call.lesson and not call.reused_from]
    last_failed = {found.fault.cluster: found.time for found in _occurrences(start, step)}
    if step.end and step.end.failure:
        last_failed[fault_of(start, step.end.failure).cluster] = step.end.time
    last_worked = {call.name: call.time for call in calls if not call.failure}
    results: dict[str, bool | None] = {}
    for when, lesson in given:
        if not lesson.execution_id:
            results[lesson.cluster] = None  # a person wrote it, and there is no failure that could come back
            continue
        completed = step.end is not None and step.end.status == "completed"
        avoided = last_worked.get(lesson.tool, 0) > when if lesson.tool else completed
        results.setdefault(
            lesson.cluster, True if last_failed.get(lesson.cluster, 0) > when else False if avoided else None
        )
    return results


def _occurrences(start: RunStart, step: StepTree) -> Iterator[Occurrence]:
    calls = _tool_calls(step)
    places = {position: index for index, (position, _) in enumerate(calls)}
    for position, note in step.notes.items():
        if isinstance(note, Verdict) and note.failure and note.feedback and not note.reused_from:
            turn = position.turn
            yield replace(_occurrence(start, step, note.time, note.failure), turn=turn)
    for position, call in step.calls.items():
        if call.failure is None or call.reused_from or call.failure.type == FailureKind.CANCELLED:
            continue
        turn = position.turn
        if not isinstance(call, ToolCall):
            yield replace(_occurrence(start, step, call.ended, call.failure), turn=turn)
            continue
        following = calls[places[position] + 1 :][:_CALLS_TO_A_CURE] if position in places else []
        # Calls of the same turn were asked for before the error was seen, so they are no answer to it.
        later = [other for at, other in following if at.turn != turn]
        fault = fault_of(start, call.failure, call.name, call.arguments)
        cure = _cure(fault, call, later)
        yield replace(
            _occurrence(start, step, call.time, call.failure, call.name),
            fault=fault,
            turn=turn,
            context=f"Calling {call.name} with {call.arguments.head}",
            failing_call=_written(call),
            cure=[_written(worked) for worked in cure],
            arguments=_parsed(call.arguments),
            working_arguments=_parsed(cure[-1].arguments) if cure else None,
        )


def _occurrence(start: RunStart, step: StepTree, time: float, failure: Failure, tool: str = "") -> Occurrence:
    name = ids.digest(start.execution, step.frame, tool, failure.type, failure.message)[:12]
    context = f"While step {step.begin.step.name} worked on: {step.begin.task.head}"
    return Occurrence(
        f"failure-{ids.started_ms(start.execution)}-{name}", fault_of(start, failure), time, failure, context
    )


def _cure(fault: Fault, failed: ToolCall, later: list[ToolCall]) -> list[ToolCall]:
    worked = [call for call in later if not call.failure]
    last = next((n for n, call in enumerate(worked) if fault.tool in (None, call.name)), None)
    if last is None or _rounds(failed, worked[last]):
        return []
    return worked[: last + 1][-3:]


def _rounds(failed: ToolCall, worked: ToolCall) -> bool:
    """Rounding a number gets a call past a tool's check by changing the task. Later runs must not learn that."""
    before, after = ({str(value) for value in _values(call.arguments)} for call in (failed, worked))
    fractions = (re.fullmatch(r"(\d{1,30})[.,]\d*[1-9]\d*", value[:60]) for value in before - after)
    return any({found[1], str(int(found[1]) + 1)} & (after - before) for found in fractions if found)


def _values(arguments: Text | None) -> list[object]:
    return list(leaves(_parsed(arguments) or {}))


def _parsed(arguments: Text | None) -> dict[str, Any] | None:
    return json.loads(arguments.head) if arguments and not arguments.blob else None


def _tool_calls(step: StepTree) -> list[tuple[Position, ToolCall]]:
    return [(at, call) for at, call in step.calls.items() if isinstance(call, ToolCall) and call.name != PAGER.name]


def _written(call: ToolCall) -> str:
    return mask_call(call.name, call.arguments.head)
