"""The workflow's side of a step: begin it, wait for approval, run the work of its shape, and end it.

`_run_work` is the table of shapes. What each shape writes to the journal is in `activities/steps/`.

Steps nest: a chain runs steps, and an agent runs its reviewer and the chains that it calls as tools. The modules
`agent` and `tool_calls` cannot import this one, so they are given `run_step` as an argument.
"""

from __future__ import annotations

from hardwon.core import payloads
from hardwon.core.payloads import (
    AgentPlan,
    ChainPlan,
    DetachPlan,
    FanOutPlan,
    Frame,
    FunctionPlan,
    NeedsAnswer,
    StepPlan,
    ToolPlan,
    WaitPlan,
)
from hardwon.core.position import Kind, Position
from hardwon.workflows import agent, budgets, functions, signals, tool_calls, waits
from hardwon.workflows.scheduler import Ending, FrameContext, FrameResult
from hardwon.workflows.waits import Outcome


async def run_step(context: FrameContext) -> FrameResult:
    """Run a step of any shape, from its beginning or from where it was suspended."""
    if context.frame.plan is None:
        planned = functions.take_plan(context)
        if context.should_stop and not planned:
            return context.result_when_stopped
        if result := await _begin(context, planned):
            return result
    match await waits.wait_for_decision(context):
        case Outcome.GO_ON:
            ending = await _run_work(context)
        case Outcome.REFUSED:
            ending = Ending()
        case Outcome.INTERRUPTED:
            ending = None
    return await _end(context, ending)


async def run_root(context: FrameContext) -> bool:
    """Run the steps of the run's own chain, and return whether the chain is over."""
    return await _run_work(context) is not None


async def _run_work(context: FrameContext) -> Ending | None:
    """Run the work of a step's shape. Return None if the work stopped before it was over."""
    match context.plan.work:
        case AgentPlan() as plan:
            return await agent.run_loop(context, plan, run_step)
        case ToolPlan():
            is_over = await tool_calls.run_calls(context, 0, 1, run_step)
        case FanOutPlan() as plan:
            is_over = await _run_items(context, plan)
        case ChainPlan() as plan:
            is_over = await _run_chain(context, plan)
        case FunctionPlan() as plan:
            is_over = await functions.run_function(context, plan, run_step)
        case WaitPlan() as plan:
            is_over = await waits.run_step(context, plan)
        case DetachPlan():
            is_over = not context.run.halted  # the activity `end_step` launches the detached run
    # An abandoned step is cancelled, unless the failure was in one of its own children.
    return Ending() if is_over and (context.frame.failing or not context.abandoned) else None


async def _begin(context: FrameContext, planned: StepPlan | None) -> FrameResult | None:
    """Write the step's beginning and get its plan, unless it is `planned`. Return a result if it has already ended."""
    frame, run = context.frame, context.run
    request = payloads.PositionRef(run.ref, frame.path)
    plan = frame.plan = planned or await run.call(payloads.BEGIN_STEP, request, payloads.StepPlan, frame.path.begin)
    run.notify_sinks(frame.path.begin)
    # A step has also ended already if its local activities are repeated, because their workflow task was lost.
    if plan.reused or plan.ended in ("completed", "failed"):
        run.notify_sinks(None)
    if plan.ended:
        run.notify_sinks(frame.path.end)
        return FrameResult.SUCCEEDED if plan.ended in ("completed", "skipped") else FrameResult.FAILED
    if plan.ask_until:
        waits.ask(context, NeedsAnswer(plan.ask_until, 0))
    return None


async def _end(context: FrameContext, ending: Ending | None) -> FrameResult:
    """Write the step's end. A step whose work is not over is cancelled if it is abandoned, and else suspended."""
    frame, run = context.frame, context.run
    if frame.loop and frame.loop.reply and frame.loop.reply.closed:  # the model call has written the end
        run.notify_sinks(frame.path.end)
        return FrameResult.SUCCEEDED
    if ending and frame.path.kind is Kind.FUNCTION_CALL and isinstance(context.plan.work, ToolPlan):
        run.notify_sinks(frame.path.end)  # the tool call has written the end, and the function reads it there
        return FrameResult.SUCCEEDED
    if ending is None and (run.halted or frame.children or not context.abandoned):
        return FrameResult.SUSPENDED
    signals.stop_listening(run, frame)
    request = payloads.EndStep(
        run.ref,
        frame.path,
        turn=frame.loop.turn if frame.loop else frame.function.handover if frame.function else 0,
        fault=ending.fault if ending else None,
        cancelled=ending is None,
    )
    completed = await run.record(payloads.END_STEP, request, bool, frame.path.end)
    return FrameResult.SUCCEEDED if completed else FrameResult.FAILED


async def _run_chain(context: FrameContext, plan: ChainPlan) -> bool:
    """Run each step of a chain as soon as the steps that it needs have ended."""
    frame = context.frame
    budgets.charge_earlier_steps(context, plan)
    paths = [frame.path.step(index) for index in range(len(plan.needs))]

    def next_step() -> Position | None:
        done = set(frame.done)
        for index, needs in enumerate(plan.needs):
            if index not in done and done.issuperset(needs) and paths[index] not in context.run.frames:
                return paths[index]
        return None

    def on_end(step: Frame, result: FrameResult) -> None:
        frame.done.append(step.path.number)
        if result is FrameResult.FAILED and not context.abandoned:
            frame.failing = True

    return await context.run_children(next_step, run_step, on_end)


async def _run_items(context: FrameContext, plan: FanOutPlan) -> bool:
    """Run the items of a fan-out in order, at most `concurrency` at a time."""
    frame = context.frame

    def next_item() -> Position | None:
        # An item that waits for a person frees its slot. Once answered it counts again, so it goes before new items.
        busy = sum(plan.serial or not item.awaits_answer for item in frame.children)
        return frame.path.item(frame.started) if frame.started < plan.items and busy < plan.concurrency else None

    def on_end(item: Frame, result: FrameResult) -> None:
        if result is FrameResult.FAILED and not plan.collects_errors and not context.abandoned:
            frame.failing = True

    return await context.run_children(next_item, run_step, on_end)
