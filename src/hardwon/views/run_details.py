"""A run and its calls as plain values, which `hardwon show --json` prints and the dashboard serves."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from hardwon.core.messages import described_files
from hardwon.core.position import Kind, Position
from hardwon.core.records import Ask, Decision, Failure, ModelCall, StepBegin, ToolCall, Verdict
from hardwon.core.result import Result, milliseconds
from hardwon.errors import UsageError
from hardwon.journal import attempts, inbox
from hardwon.journal.conversations import messages_sent
from hardwon.journal.counting import billed_usage, turn_number
from hardwon.journal.journal import RunJournal
from hardwon.journal.run_tree import RunTree, StepTree
from hardwon.journal.teachings import TeachingStore
from hardwon.learning.feedback import describe
from hardwon.util.formatting import count, duration
from hardwon.util.text import iso, shorten
from hardwon.views.diagnosis import diagnose
from hardwon.views.status import RunState

_MOST_EVENTS = 20

Part = StepTree | ModelCall | ToolCall | Verdict | Ask | Decision


def call_numbers(tree: RunTree) -> dict[Position, int]:
    """Return the number that `hardwon show --call` takes for each call. Calls count from 1, step by step."""
    calls = (position for step in tree.steps for position in step.calls)
    return {position: number for number, position in enumerate(calls, 1)}


def in_sequence(step: StepTree, below: Mapping[Position, list[StepTree]]) -> list[tuple[Position, Part]]:
    """Return a step's calls, notes and child steps in display order, with each approval moved before its call."""
    children = {child.frame: child for child in below.get(step.frame, ())}
    parts: dict[Position, Part] = {**step.calls, **step.notes, **children}

    def order(position: Position) -> tuple[object, ...]:
        is_approval = position.kind in (Kind.ASK, Kind.DECISION)
        return (position.subject if is_approval else position).order, not is_approval, position.order

    return [(position, parts[position]) for position in sorted(parts, key=order)]


async def as_json(run: RunJournal, tree: RunTree, state: RunState) -> dict[str, Any]:
    """Return a whole run: its result, request, steps, calls and findings."""
    start, end, numbered = tree.start, tree.end, call_numbers(tree)
    result = await run.result(start, end) if end else Result(start.execution, start.workflow_id, state.status)
    steps = [
        {
            "id": step.frame.node_id(start.execution),
            "name": step.begin.label,
            "parent": None if step.frame.is_top_step else step.frame.parent_frame.node_id(start.execution),
            "status": state.status_of(step.frame, step.end),
            "output": await run.text(step.end.output) if step.end and step.end.output else None,
            "error": _error(step.end.failure if step.end else None),
            **described_files(step.begin.files),
            "lessons": [lesson.model_dump() for lesson in step.begin.lessons],
            "examples": [example.model_dump() for example in step.begin.examples],
            "calls": [_call_summary(numbered[position], step, position) for position in step.calls],
            "decisions": [
                await _decision(run, position, note)
                for position, note in step.notes.items()
                if isinstance(note, Decision)
            ],
        }
        for step in tree.steps
    ]
    return result.to_dict() | {
        "status": state.status,
        "request": await run.text(start.request),
        **described_files(start.files),
        "chain": start.chain.name,
        "scope": start.scope,
        "metadata": start.metadata,
        "start_time": iso(start.time),
        "derived_from": start.derived_from,
        "retried_by": state.retried_by,
        "thread": start.thread,
        "holdout": start.holdout,
        "feedback": await feedback(run),
        "steps": steps,
        "inbox": [
            {
                "name": item.event.name,
                "value": await run.value(item.event.value),
                "by": item.event.by,
                "time": iso(item.event.time),
                "taken_by": item.taken.frame if item.taken else None,
                "refusal": (item.taken and item.taken.refusal) or None,
            }
            for item in await inbox.read(run)
        ],
        "findings": [asdict(finding) | {"call": numbered[finding.position]} for finding in diagnose(tree)],
    }


def untaken_events(items: list[inbox.Item]) -> list[str]:
    """Return a line for each of the latest events that no wait has received. The others are shown with their steps."""
    left = [item for item in items if item.taken is None or item.taken.refusal]
    return [
        f"Event {item.event.name} from {item.event.by}: {shorten(item.event.value.head, 100)} "
        f"({'passed over: ' + shorten(item.taken.refusal, 200) if item.taken else 'not taken'})"
        for item in left[-_MOST_EVENTS:]
    ]


async def feedback(run: RunJournal) -> dict[str, Any] | None:
    """Return the feedback on a run, or None if it has none."""
    record = await TeachingStore(run.journal).feedback_on(run.execution)
    if record is None or record.feedback is None:
        return None
    return record.feedback.model_dump(include={"score", "comment", "correction", "reason", "by"}) | {
        "time": iso(record.time),
        "source": record.source,
        "shared": record.stays,
        "examples": [example.id for example in record.examples],
        "seen_by": describe(record) or "No other run is shown anything from it.",
    }


async def call_detail(run: RunJournal, tree: RunTree, number: int) -> dict[str, Any]:
    """Return one call in full, with its attempts and its exact messages or arguments."""
    calls = [(step, position) for step in tree.steps for position in step.calls]
    if not 1 <= number <= len(calls):
        raise UsageError(f"This run has {count(len(calls), 'call')}, numbered from 1. `hardwon show` lists them.")
    step, position = calls[number - 1]
    call = step.calls[position]
    tries = [
        {"time": iso(attempt.time), "error": _error(error.failure if error else None)}
        for attempt, error in await attempts.history(run, position)
    ]
    detail = _call_summary(number, step, position) | {"attempts": tries}
    if isinstance(call, ToolCall):
        return detail | {"arguments": json.loads(await run.text(call.arguments)), "output": await run.text(call.output)}
    reply = {"content": await run.text(call.content), "tool_calls": [request.model_dump() for request in call.calls]}
    return detail | {"messages": await messages_sent(run, step.frame, position.turn), "reply": reply}


def describe_wait(begin: StepBegin) -> str:
    """Return what a wait step does, in a few words."""
    if begin.step.sleep:
        return f"sleeps for {duration(round(begin.step.sleep * 1000))}"
    return f"{'waits for the event' if begin.step.wait else 'asks:'} {shorten(begin.task.head, 200)}"


async def _decision(run: RunJournal, position: Position, decision: Decision) -> dict[str, Any]:
    """Return who answered a request, when and how, with the value or the corrected arguments if there are any."""
    given = {"value": decision.value, "arguments": decision.arguments}
    return (
        {"call": position.parent, "time": iso(decision.time)}
        | decision.model_dump(include={"status", "by", "reason"})
        | {key: await run.value(text) for key, text in given.items() if text}
    )


def _error(failure: Failure | None) -> dict[str, str] | None:
    return failure.model_dump(include={"type", "message"}) if failure else None


def _call_summary(number: int, step: StepTree, position: Position) -> dict[str, Any]:
    call = step.calls[position]
    usage = billed_usage(call)
    return {
        "number": number,
        "turn": turn_number(position, step.begin),
        "kind": call.kind,
        "name": call.model if isinstance(call, ModelCall) else call.name,
        "start_time": iso(call.time),
        "duration_ms": milliseconds(call.time, call.ended),
        "usage": usage.model_dump(exclude={"cost"}),
        "cost": usage.cost,
        "notes": call.notes if isinstance(call, ModelCall) else [],
        **described_files(call.files if isinstance(call, ToolCall) else []),
        "error": _error(call.failure),
        "reused_from": call.reused_from,
    }
