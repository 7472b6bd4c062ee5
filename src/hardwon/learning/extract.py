"""Extracts what a step teaches: its failures, their cures, its approach, and whether its lessons helped."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any

from hardwon.agent.conversation import PAGER
from hardwon.core import ids
from hardwon.core.failures import FailureKind
from hardwon.core.position import Position
from hardwon.core.records import Decision, Failure, ModelCall, RunStart, Text, ToolCall, Verdict
from hardwon.journal.counting import is_own_turn
from hardwon.journal.run_tree import StepTree
from hardwon.learning import clusters
from hardwon.learning.lesson_text import CORRECTED, mask_call
from hardwon.util.text import leaves

_CALLS_TO_A_CURE = 10
"""How many tool calls after an error are searched for its cure."""
_LONGEST_SEQUENCE = 12


@dataclass(frozen=True)
class Fault:
    """The identity of an error: what its occurrences in different runs have in common."""

    cluster: str
    signature: str
    tool: str | None
    """The tool that failed. Only steps that have this tool are given the lesson."""


@dataclass(frozen=True)
class Occurrence:
    """One occurrence of an error in a step."""

    id: str
    fault: Fault
    time: float
    failure: Failure
    context: str
    failing_call: str | None = None
    cure: list[str] = field(default_factory=list)
    """The calls that then worked, ending with the tool that had failed."""
    arguments: dict[str, Any] | None = None
    """The arguments of the failing call."""
    working_arguments: dict[str, Any] | None = None
    """The arguments of the last call of the cure."""
    tried: list[str] = field(default_factory=list)
    """For the failure that ended the step, the last few calls that the step made."""


def fault_of(start: RunStart, failure: Failure, tool: str | None = None, arguments: Text | None = None) -> Fault:
    """Return the cluster and the signature of a failure. A tool name that the model made up is left out."""
    known = tool if tool in start.tools and failure.type != FailureKind.UNKNOWN_TOOL else None
    signature = clusters.signature(failure.message, _values(arguments))
    return Fault(clusters.cluster_id(start.project, start.scope, known, failure, signature), signature, known)


def failures_in(start: RunStart, step: StepTree) -> list[Occurrence]:
    """Return the first occurrence of each distinct error in a step."""
    found: dict[str, Occurrence] = {}
    for occurrence in _occurrences(start, step):
        found.setdefault(occurrence.id, occurrence)
    if step.end and step.end.failure and not step.end.inherited:
        final = _occurrence(start, step, step.end.time, step.end.failure)
        tried = list(dict.fromkeys(_call_text(call) for _, call in _tool_calls(step)[-_CALLS_TO_A_CURE:]))[-3:]
        found[final.id] = replace(found.get(final.id, final), tried=tried)
    return list(found.values())


def approach(step: StepTree) -> list[str]:
    """Return the tools that a completed agent step called successfully, in order.

    A later message of a thread has none, because a request such as "Yes" does not say what the calls were for.
    """
    if step.begin.step.shape != "agent" or step.begin.asked_at or not step.end or step.end.status != "completed":
        return []
    names = [call.name for at, call in _tool_calls(step) if is_own_turn(at, step.begin) and not call.failure]
    return [name for name, _ in groupby(names)][:_LONGEST_SEQUENCE]


def verdicts(start: RunStart, step: StepTree) -> dict[str, bool | None]:
    """Return, by cluster, whether the failure of each lesson that a step was given happened again.

    The value is None if the step had no chance to make that mistake. A fork is no evidence, because a person changed
    it, and its lessons were not chosen for it.
    """
    if start.derivation == "fork" or (start.lineage and start.lineage.is_forked):
        return {}
    calls = [call for _, call in _tool_calls(step)]
    given = [(step.begin.time, lesson) for lesson in step.begin.lessons if not step.begin.reused_from]
    given += [(call.ended, call.lesson) for call in calls if call.lesson and not call.reused_from]
    last_failed = {found.fault.cluster: found.time for found in _occurrences(start, step)}
    if step.end and step.end.failure:
        last_failed[fault_of(start, step.end.failure).cluster] = step.end.time
    last_worked = {call.name: call.time for call in calls if not call.failure}
    results: dict[str, bool | None] = {}
    for when, lesson in given:
        if not lesson.execution_id or lesson.is_comment:
            results[lesson.cluster] = None  # a person wrote it, and there is no failure that could come back
            continue
        completed = step.end is not None and step.end.status == "completed"
        # A failure that is no tool's belongs to its agent's tools, schema or check, which another agent may not have.
        is_same_agent = lesson.agent in (None, step.begin.step.agent_name)
        avoided = last_worked.get(lesson.tool, 0) > when if lesson.tool else completed and is_same_agent
        if last_failed.get(lesson.cluster, 0) > when:
            results.setdefault(lesson.cluster, True)
        else:
            results.setdefault(lesson.cluster, False if avoided else None)
    return results


def _occurrences(start: RunStart, step: StepTree) -> Iterator[Occurrence]:
    calls = _tool_calls(step)
    call_numbers = {position: index for index, (position, _) in enumerate(calls)}
    for note in step.notes.values():
        if isinstance(note, Verdict) and note.failure and note.feedback and not note.reused_from:
            yield _occurrence(start, step, note.time, note.failure)
    yield from _corrections(start, step)
    for position, call in step.calls.items():
        if call.failure is None or call.reused_from or call.failure.type == FailureKind.CANCELLED:
            continue
        turn = position.turn
        if not isinstance(call, ToolCall):
            yield _occurrence(start, step, call.ended, call.failure)
            continue
        following = calls[call_numbers[position] + 1 :][:_CALLS_TO_A_CURE] if position in call_numbers else []
        # The model asked for the other calls of this turn before it saw the error, so they cannot be its cure.
        later = [other for other_position, other in following if other_position.turn != turn]
        failure = _rejection(start, step, position) or call.failure
        fault = fault_of(start, failure, call.name, call.arguments)
        cure = _cure(fault, later)
        yield replace(
            _occurrence(start, step, call.time, failure, call.name),
            fault=fault,
            context=f"Calling {call.name} with {call.arguments.head}",
            failing_call=_call_text(call),
            cure=[_call_text(worked) for worked in cure],
            arguments=_parsed_arguments(call.arguments),
            working_arguments=_parsed_arguments(cure[-1].arguments) if cure else None,
        )


def corrected_calls(step: StepTree) -> dict[Position, Decision]:
    """Return the calls of a step that a person approved with other arguments, each with that decision."""
    return {at.subject: note for at, note in step.notes.items() if isinstance(note, Decision) and note.arguments}


def _corrections(start: RunStart, step: StepTree) -> Iterator[Occurrence]:
    """Yield each call of a model that worked once a person had corrected it. The person's call is the cure."""
    for position, decision in corrected_calls(step).items() if step.begin.step.shape == "agent" else ():
        if not isinstance(call := step.calls.get(position), ToolCall) or call.reused_from or call.failure:
            continue
        reason = f": {decision.reason}" if decision.reason and start.shares_text(start.scope) else ""
        failure = Failure(type=FailureKind.ARGUMENTS_CORRECTED, message=CORRECTED + reason)
        # A tree that has only a run's latest entries may lack the model's reply.
        reply = step.calls.get(position.parent)
        proposed = reply.calls[position.number].arguments if isinstance(reply, ModelCall) else None
        yield replace(
            _occurrence(start, step, call.time, failure, call.name),
            fault=fault_of(start, failure, call.name),
            context=f"Calling {call.name}",
            failing_call=None if proposed is None else mask_call(call.name, json.dumps(proposed, ensure_ascii=False)),
            cure=[_call_text(call)],
            arguments=proposed,
            working_arguments=_parsed_arguments(call.arguments),
        )


def _rejection(start: RunStart, step: StepTree, position: Position) -> Failure | None:
    """Return a person's rejection of a model's call as a failure that teaches, if other runs may read its reason.

    Without its reason, a rejection would only discourage every call of the tool.
    """
    decision, failure = step.decision(position), step.calls[position].failure
    if not (decision and decision.status == "rejected" and failure and failure.type == FailureKind.APPROVAL_REJECTED):
        return None
    if step.begin.step.shape != "agent" or not decision.reason or not start.shares_text(start.scope):
        return None
    return Failure(type=FailureKind.APPROVAL_REJECTED, message=f"A person rejected the call: {decision.reason}")


def _occurrence(start: RunStart, step: StepTree, time: float, failure: Failure, tool: str = "") -> Occurrence:
    name = ids.digest(start.execution, step.frame, tool, failure.type, failure.message)[:12]
    context = f"While step {step.begin.step.name} worked on: {step.begin.task.head}"
    return Occurrence(
        f"failure-{ids.started_ms(start.execution)}-{name}", fault_of(start, failure), time, failure, context
    )


def _cure(fault: Fault, later: list[ToolCall]) -> list[ToolCall]:
    """Return up to three successful calls that end with the first success of the tool that had failed."""
    worked = [call for call in later if not call.failure]
    last = next((n for n, call in enumerate(worked) if fault.tool in (None, call.name)), None)
    return [] if last is None else worked[: last + 1][-3:]


def _values(arguments: Text | None) -> list[object]:
    return list(leaves(_parsed_arguments(arguments) or {}))


def _parsed_arguments(arguments: Text | None) -> dict[str, Any] | None:
    return json.loads(arguments.head) if arguments and not arguments.blob else None


def _tool_calls(step: StepTree) -> list[tuple[Position, ToolCall]]:
    return [
        (position, call)
        for position, call in step.calls.items()
        if isinstance(call, ToolCall) and call.name != PAGER.name
    ]


def _call_text(call: ToolCall) -> str:
    return mask_call(call.name, call.arguments.head)
