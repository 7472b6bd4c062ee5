"""The entries that end a step and a run. Totals are summed from the calls, so they always add up."""

from __future__ import annotations

import json
import time

from hardwon.core import ids
from hardwon.core.records import (
    CANCELLED,
    Attempt,
    CallRequest,
    Failure,
    ModelCall,
    RunEnd,
    Status,
    StepEnd,
    Text,
    ToolCall,
    Usage,
)
from hardwon.journal.journal import RunJournal


async def close_step(
    run: RunJournal, frame: str, status: Status, *, output: Text | None = None, failure: Failure | None = None
) -> StepEnd:
    if ended := await run.get(ids.end(frame), StepEnd):
        return ended
    replies: list[ModelCall] = []
    while reply := await run.get(ids.model_call(frame, len(replies)), ModelCall):
        replies.append(reply)
    tool_calls = sum(len(reply.calls) for reply in replies[:-1])
    # Only the last turn's calls can be unfinished.
    for index, request in enumerate(replies[-1].calls if replies else ()):
        tool_calls += await _close_call(run, ids.tool_call(frame, len(replies) - 1, index), request)
    end = StepEnd(
        time=time.time(),
        status=status,
        output=output,
        failure=failure,
        usage=Usage.sum(reply.usage for reply in replies if not reply.reused_from),
        turns=len(replies),
        tool_calls=tool_calls,
    )
    return await run.put(ids.end(frame), end)


async def close_run(run: RunJournal, *, cancelled: bool = False, failure: Failure | None = None) -> RunEnd:
    """End a run as its steps did, unless it was cancelled or something outside them failed."""
    if ended := await run.get(ids.RUN_END, RunEnd):
        return ended
    unfinished: Status = "cancelled" if cancelled else "failed"
    frames = ids.frames_in(await run.positions())
    steps = [await close_step(run, frame, unfinished, failure=failure) for frame in frames]
    failure = next((step.failure for step in steps if step.failure), failure)
    whole = len(steps) == len((await run.start()).chain.steps)
    completed = whole and not cancelled and all(step.status == "completed" for step in steps)
    end = RunEnd(
        time=time.time(),
        status="completed" if completed else unfinished,
        answer=steps[-1].output if completed else None,
        failure=None if completed or cancelled else failure,
        usage=Usage.sum(step.usage for step in steps),
        steps=len(steps),
    )
    return await run.put(ids.RUN_END, end)


async def _close_call(run: RunJournal, position: str, request: CallRequest) -> bool:
    """Record a tool call that began and got no result. Return whether the call began at all."""
    if await run.get(position, ToolCall):
        return True
    if (attempt := await run.get(ids.attempt(position, 0), Attempt)) is None:
        return False
    message = "The run ended during this call, which may have taken effect."
    call = ToolCall(
        time=attempt.time,
        ended=time.time(),
        call_id=request.id,
        name=request.name,
        arguments=await run.keep(json.dumps(request.arguments, ensure_ascii=False)),
        output=await run.keep(message),
        failure=Failure(type=CANCELLED, message=message, teaches=False),
    )
    await run.claim(position, call)
    return True
