"""The workflow's side of a chain's function: run the calls that it makes, and hand it each one that ends.

The function itself runs in the activity `advance`. Each advance is a child frame, like the calls, so it runs beside
them and is suspended and stopped as they are. Its position is a handover: one resumption of the function.
"""

from __future__ import annotations

from hardwon.core import payloads
from hardwon.core.payloads import Frame, FunctionPlan, FunctionState, StepPlan
from hardwon.core.position import Kind, Position
from hardwon.workflows import signals
from hardwon.workflows.scheduler import FrameContext, FrameResult, FrameRunner


async def run_function(context: FrameContext, plan: FunctionPlan, run_step: FrameRunner) -> bool:
    """Run a function's calls until it has returned and none is left. Return False if it had to stop before that."""
    frame, run = context.frame, context.run
    state = frame.function = frame.function or FunctionState(plan.first_handover)

    def next_child() -> Position | None:
        for planned in state.planned:
            if (path := frame.path.function_call(planned.number)) not in run.frames:
                return path
        if state.is_over or not (state.finished or state.is_first):
            return None
        handover = frame.path.handover(state.handover)
        return None if handover in run.frames else handover

    async def run_child(child: FrameContext) -> FrameResult:
        return await (_advance(child, frame, state) if child.frame.path.kind is Kind.HANDOVER else run_step(child))

    def on_end(child: Frame, result: FrameResult) -> None:
        if child.path.kind is Kind.FUNCTION_CALL:
            state.finished.append(child.path.number)

    await context.run_children(next_child, run_child, on_end)
    while context.abandoned and state.planned and not run.halted:
        path = frame.path.function_call(state.planned[-1].number)
        await run.record(payloads.END_STEP, payloads.EndStep(run.ref, path, cancelled=True), bool, path.end)
        state.planned.pop()
    return state.is_over and not (frame.children or state.planned)


def take_plan(context: FrameContext) -> StepPlan | None:
    """Return the plan of a function's call, which `advance` has begun already. Return None for any other step."""
    state = context.parent.frame.function if context.parent else None
    if state is None:
        return None
    planned = next(each for each in state.planned if each.number == context.frame.path.number)
    state.planned.remove(planned)
    context.frame.dropped = planned.number in state.dropped
    return planned.plan


async def _advance(context: FrameContext, function: Frame, state: FunctionState) -> FrameResult:
    """Hand the function the calls that have ended, and take note of the calls that it makes and cancels."""
    run = context.run
    if context.should_stop:
        return context.result_when_stopped
    request = payloads.Advance(run.ref, function.path, state.handover, list(state.finished), state.is_first)
    result = await run.call(payloads.ADVANCE, request, payloads.Advanced, context.frame.path)
    del state.finished[: len(request.finished)]
    state.is_first, state.is_over, state.dropped = False, result.is_over, result.dropped
    if not result.is_over:
        state.handover += 1
    state.planned += result.calls
    for number in result.dropped:
        if call := run.frames.get(function.path.function_call(number)):
            call.dropped = True
    for event in result.returned:
        signals.wake(run, {"event": event})
    return FrameResult.SUCCEEDED
