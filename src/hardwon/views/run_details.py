"""A run's record as plain values, for `show` and the dashboard."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from hardwon.core.position import Kind, Position
from hardwon.core.records import Ask, Decision, Failure, ModelCall, StepBegin, ToolCall, Usage, Verdict
from hardwon.core.result import Result, milliseconds
from hardwon.errors import UsageError
from hardwon.journal import attempts
from hardwon.journal.journal import RunJournal
from hardwon.journal.run_tree import RunTree, StepTree, messages_sent
from hardwon.util.text import iso
from hardwon.views.diagnosis import diagnose

Part = StepTree | ModelCall | ToolCall | Verdict | Ask | Decision


def numbers(tree: RunTree) -> dict[Position, int]:
    """Number the calls from 1, step by step."""
    return {position: n for n, position in enumerate((at for step in tree.steps for at in step.calls), 1)}


def turn_number(call: Position, begin: StepBegin) -> int | None:
    """Return a call's turn as people count, from 1, or None for a turn of an earlier message."""
    turn = call.turn - begin.asked_at
    return turn + 1 if turn >= 0 else None


def in_sequence(step: StepTree, below: Mapping[Position, list[StepTree]]) -> list[tuple[Position, Part]]:
    """Return what lies directly under a step, in order. A request for approval comes just before its call."""
    children = {child.frame: child for child in below.get(step.frame, ())}
    parts: dict[Position, Part] = {**step.calls, **step.notes, **children}

    def order(position: Position) -> tuple[object, ...]:
        is_approval = position.kind in (Kind.ASK, Kind.DECISION)
        return (position.subject if is_approval else position).order, not is_approval, position.order

    return [(position, parts[position]) for position in sorted(parts, key=order)]


async def as_json(run: RunJournal, tree: RunTree) -> dict[str, Any]:
    start, end, numbered = tree.start, tree.end, numbers(tree)
    answer = await run.text(end.answer) if end and end.answer else None
    result = Result.of(start, end, answer) if end else Result(start.execution, start.workflow_id, "running")
    steps = [
        {
            "id": step.frame.node_id(start.execution),
            "name": step.begin.label,
            "parent": ((parent := step.frame.parent_frame) and parent.node_id(start.execution)) or None,
            "status": step.end.status if step.end else "running",
            "output": await run.text(step.end.output) if step.end and step.end.output else None,
            "error": error_of(step.end.failure if step.end else None),
            "lessons": [lesson.model_dump() for lesson in step.begin.lessons],
            "calls": [_summary(numbered[position], step, position) for position in step.calls],
            "decisions": [
                {"call": position.parent, "time": iso(note.time)} | note.model_dump(include={"status", "by", "reason"})
                for position, note in step.notes.items()
                if isinstance(note, Decision)
            ],
        }
        for step in tree.steps
    ]
    return result.to_dict() | {
        "request": await run.text(start.request),
        "chain": start.chain.name,
        "scope": start.scope,
        "metadata": start.metadata,
        "start_time": iso(start.time),
        "derived_from": start.derived_from,
        "steps": steps,
        "findings": [asdict(finding) | {"call": numbered[finding.position]} for finding in diagnose(tree)],
    }


async def call_detail(run: RunJournal, tree: RunTree, number: int) -> dict[str, Any]:
    calls = [(step, position) for step in tree.steps for position in step.calls]
    if not 1 <= number <= len(calls):
        raise UsageError(
            f"This run has {len(calls):,} call{'s' * (len(calls) != 1)}, numbered from 1. `hardwon show` lists them."
        )
    step, position = calls[number - 1]
    call = step.calls[position]
    tries = [
        {"time": iso(attempt.time), "error": error_of(error.failure if error else None)}
        for attempt, error in await attempts.history(run, position)
    ]
    detail = _summary(number, step, position) | {"attempts": tries}
    if isinstance(call, ToolCall):
        return detail | {"arguments": json.loads(await run.text(call.arguments)), "output": await run.text(call.output)}
    reply = {"content": await run.text(call.content), "tool_calls": [request.model_dump() for request in call.calls]}
    return detail | {"messages": await messages_sent(run, step.frame, position.turn), "reply": reply}


def error_of(failure: Failure | None) -> dict[str, str] | None:
    return failure.model_dump(include={"type", "message"}) if failure else None


def _summary(number: int, step: StepTree, position: Position) -> dict[str, Any]:
    call = step.calls[position]
    usage = call.usage if isinstance(call, ModelCall) and not call.reused_from else Usage()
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
        "error": error_of(call.failure),
        "reused_from": call.reused_from,
    }
