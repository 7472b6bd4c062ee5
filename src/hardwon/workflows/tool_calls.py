"""The workflow's side of tool calls. Each call is a frame of its own, as it may wait for a person or for a chain."""

from __future__ import annotations

from functools import partial

from hardwon.core import payloads
from hardwon.core.payloads import CallFinished, NeedsAnswer, NeedsChain
from hardwon.core.position import Position
from hardwon.workflows import waits
from hardwon.workflows.scheduler import FrameContext, FrameResult, FrameRunner
from hardwon.workflows.waits import Outcome


async def run_calls(context: FrameContext, turn: int, count: int, run_step: FrameRunner) -> bool:
    """Make the calls of one turn concurrently. Return whether every call has a result."""
    frame = context.frame

    def next_call() -> Position | None:
        return frame.path.tool_call(turn, frame.started) if frame.started < count else None

    return await context.run_children(next_call, partial(_run_call, run_step=run_step)) and not context.abandoned


async def _run_call(context: FrameContext, run_step: FrameRunner) -> FrameResult:
    """Run the activity `call_tool` until the call has a result, and in between do what the activity asks for."""
    frame, run = context.frame, context.run
    while True:
        # After a refusal the activity runs again too, and records the refusal as the call's result.
        if await waits.wait_for_decision(context) is not Outcome.INTERRUPTED and frame.children:
            await context.run_children(lambda: None, run_step)
        if frame.children or frame.wait:
            return FrameResult.SUSPENDED
        if context.should_stop:
            return context.result_when_stopped
        request = payloads.PositionRef(run.ref, frame.path)
        result = await run.call_model_or_tool(frame, payloads.CALL_TOOL, request, payloads.ToolCallResult, frame.path)
        match result.outcome:
            case NeedsAnswer() as needed:
                waits.ask(context, needed)
            case NeedsChain():
                context.add_child(frame.path.called_chain)
            case CallFinished() as finished:
                run.notify_sinks(frame.path)
                if context.parent and context.parent.frame.loop:
                    context.parent.frame.loop.add_result(finished)
                return FrameResult.SUCCEEDED
