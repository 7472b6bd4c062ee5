"""Writing the entries that end a step and a run. Their totals are summed from the calls, so they always add up."""

from __future__ import annotations

import json
import time
from collections.abc import Sequence
from dataclasses import dataclass

from hardwon.core.failures import FailureKind
from hardwon.core.position import ROOT, RUN_END, Kind, Position, in_order
from hardwon.core.records import (
    Attempt,
    CallRequest,
    Failure,
    ModelCall,
    RunEnd,
    Status,
    StepBegin,
    StepEnd,
    Text,
    ToolCall,
    Usage,
)
from hardwon.journal.counting import billed_usage
from hardwon.journal.journal import JournalDamaged, RunJournal
from hardwon.journal.run_tree import step_call

DAMAGED = JournalDamaged.__name__
"""The type of failure of a run that met damage in its journal."""


@dataclass(frozen=True)
class StepOutcome:
    """How a step ends. `StepEnd` describes each field."""

    status: Status
    output: Text | None = None
    structured: bool = False
    failure: Failure | None = None
    inherited: bool = False
    handled: bool = False


async def close_step(run: RunJournal, frame: Position, outcome: StepOutcome) -> StepEnd:
    """Write a step's end with its totals unless the journal has one, and return the end that the journal holds."""
    return await run.get(frame.end, StepEnd) or await write_step_end(run, frame, outcome)


async def write_step_end(run: RunJournal, frame: Position, outcome: StepOutcome) -> StepEnd:
    """Do the work of `close_step` for a caller that has just found no end. The first end to be written still holds."""
    begin = await run.get(frame.begin, StepBegin)
    first = begin.first_stored_turn if begin else 0
    replies: list[ModelCall] = []
    while reply := await run.get(frame.model_call(first + len(replies)), ModelCall):
        replies.append(reply)
    turns = [reply.calls for reply in replies]
    if begin and begin.step.shape == "tool":
        turns = [[await step_call(run, begin)]]
    tool_calls = sum(map(len, turns[:-1]))
    # Only the last turn's calls can be unfinished.
    for index, request in enumerate(turns[-1] if turns else ()):
        tool_calls += await _close_call(run, frame.tool_call(first + len(turns) - 1, index), request)
    usage = Usage.sum(map(billed_usage, replies))
    end = StepEnd(time=time.time(), usage=usage, turns=first + len(replies), tool_calls=tool_calls, **vars(outcome))
    return await run.put(frame.end, end)


async def close_run(run: RunJournal, *, cancelled: bool = False, failure: Failure | None = None) -> RunEnd:
    """Write a run's end, after ending each step that is still open.

    The run ends as its steps did, unless it was cancelled or `failure` names a failure outside its steps.
    """
    if ended := await run.get(RUN_END, RunEnd):
        return ended
    unfinished: Status = "cancelled" if cancelled else "failed"
    frames = in_order(position.frame for position in await run.positions() if position.kind is Kind.BEGIN)
    parents = {frame.parent_frame for frame in frames}
    ends: dict[Position, StepEnd] = {}
    damage: JournalDamaged | None = None
    for frame in reversed(frames):
        try:
            if cancelled or failure or not await _is_part_of_completed(run, frame):
                await close_step(run, frame, StepOutcome(unfinished, failure=failure, inherited=frame in parents))
            ends[frame] = await run.need(frame.end, StepEnd)
        except JournalDamaged as error:
            damage = error
    steps = [ends.get(ROOT.step(index)) for index in range(len((await run.start()).chain.steps))]
    outcome = chain_outcome(steps)
    if outcome.status == "failed" and not (cancelled or failure or outcome.failure):
        damage = damage or JournalDamaged.of(run.execution, "it lacks the record of a step that had ended")
    if damage:
        outcome = StepOutcome("failed", failure=Failure(type=DAMAGED, message=str(damage), teaches=False))
    completed = outcome.status == "completed" and not cancelled
    end = RunEnd(
        time=time.time(),
        status="completed" if completed else unfinished,
        answer=outcome.output if completed else None,
        structured=outcome.structured and completed,
        failure=None if completed or cancelled else outcome.failure or failure,
        usage=Usage.sum(step.usage for step in ends.values()),
        steps=len(frames),
    )
    return await run.put(RUN_END, end)


def chain_outcome(steps: Sequence[StepEnd | None]) -> StepOutcome:
    """Return a chain's outcome from the ends of its steps, where None is a step that never ended.

    A chain fails with the earliest failure of its steps that is not handled. Its output is the last that a step gave.
    """
    if any(step is None or (step.status in ("failed", "cancelled") and not step.handled) for step in steps):
        return StepOutcome("failed", failure=first_failure(steps), inherited=True)
    last = next((step for step in reversed(steps) if step and step.output), None)
    return StepOutcome("completed", last.output, last.structured) if last else StepOutcome("completed", Text())


def first_failure(ends: Sequence[StepEnd | None]) -> Failure | None:
    """Return the failure of the step that failed earliest."""
    failed = [end for end in ends if end and end.failure and not end.handled]
    return min(failed, key=lambda end: end.time).failure if failed else None


async def _is_part_of_completed(run: RunJournal, frame: Position) -> bool:
    """Return whether a frame is an item or a step of a completed frame, and so must already have an end."""
    parent = frame.parent_frame
    end = await run.get(parent.end, StepEnd) if parent and frame.kind in (Kind.ITEM, Kind.STEP) else None
    return end is not None and end.status == "completed"


async def _close_call(run: RunJournal, position: Position, request: CallRequest) -> bool:
    """Record a tool call that began and got no result. Return whether the call began at all."""
    if await run.get(position, ToolCall):
        return True
    if (attempt := await run.get(position.attempt(0), Attempt)) is None:
        return False
    message = "The run ended during this call, which may have taken effect."
    call = ToolCall(
        time=attempt.time,
        ended=time.time(),
        call_id=request.id,
        name=request.name,
        arguments=await run.keep(json.dumps(request.arguments, ensure_ascii=False)),
        output=await run.keep(message),
        failure=Failure(type=FailureKind.CANCELLED, message=message, teaches=False),
    )
    await run.claim(position, call)
    return True
