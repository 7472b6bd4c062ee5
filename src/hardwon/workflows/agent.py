"""The agent loop: call the model and then its tools, until an answer passes its check or the agent must give up."""

from __future__ import annotations

from temporalio import workflow

from hardwon.core import payloads
from hardwon.core.failures import FailureKind
from hardwon.core.payloads import AgentPlan, Fault, Loop, TurnKind
from hardwon.core.position import Position
from hardwon.workflows import budgets, tool_calls
from hardwon.workflows.scheduler import Ending, FrameContext, FrameRunner

MOST_REPEATS = 5
"""An agent is stuck after this many turns in a row with the same calls and results, unless it may be polling."""
MOST_REPEATS_WITH_SIDE_EFFECTS = 10
"""The limit for polling with a tool that raises ToolError, or whose every call may be one more side effect."""


async def run_loop(context: FrameContext, plan: AgentPlan, run_step: FrameRunner) -> Ending | None:
    """Run an agent's turns. Return None if the agent had to stop before its work was over."""
    loop = context.frame.loop = context.frame.loop or Loop(plan.start_turn, plan.reused_turns + plan.max_turns)
    while True:
        while loop.reply is None:
            await context.wait_for_deadline()
            if not context.frame.calling and (fault := budgets.check(context)):
                return Ending(fault)
            if context.should_stop:
                return None
            await _call_model(context, loop)
        match loop.reply.kind:
            case TurnKind.ANSWER if plan.max_rounds:
                review = await _review(context, loop, run_step)
                if review is None:
                    return None
                if not review.reused:
                    loop.rejections += 1
                if not review.sent_back or loop.rejections >= plan.max_rounds:
                    return Ending()
                loop.limit = max(loop.limit, loop.turn + 1 + plan.max_turns)
            case TurnKind.ANSWER | TurnKind.FAILURE:
                return Ending()
            case TurnKind.TOOL_CALLS | TurnKind.UNUSABLE:
                if not await tool_calls.run_calls(context, loop.turn, loop.reply.calls, run_step):
                    return None
        if fault := _next_turn(context, plan, loop):
            return Ending(fault)


async def _call_model(context: FrameContext, loop: Loop) -> None:
    """Set the loop's reply or, if the provider is in trouble, make the frame wait before the next try."""
    frame, run = context.frame, context.run
    position = frame.path.model_call(loop.turn)
    request = payloads.CallModel(run.ref, frame.path, loop.turn, loop.misses, loop.repeats, loop.tries, loop.waited)
    turn = await run.call_model_or_tool(frame, payloads.CALL_MODEL, request, payloads.Turn, position)
    was_waiting = frame.wait is not None
    if turn.kind is TurnKind.POSTPONED:
        frame.wait = payloads.Wait(turn.wait, workflow.time() + turn.delay)
        loop.tries += 1
        loop.waited = loop.waited + turn.spent + turn.delay
    else:
        frame.wait = None
        loop.reply, loop.tries, loop.waited = turn, 0, 0
        budgets.charge(context, turn)
        run.notify_sinks(position)
    if was_waiting or frame.wait:
        run.publish_waits()


async def _review(context: FrameContext, loop: Loop, run_step: FrameRunner) -> payloads.ReviewResult | None:
    """Run the reviewer of this turn's answer, and record its verdict. Return None if the reviewer had to stop."""
    frame, run = context.frame, context.run
    reviewer, verdict = frame.path.review(loop.turn), frame.path.verdict(loop.turn)

    def next_reviewer() -> Position | None:
        return None if frame.started else reviewer

    finished = await context.run_children(next_reviewer, run_step)
    if not finished or context.abandoned:
        return None
    return await run.record(payloads.JUDGE, payloads.PositionRef(run.ref, reviewer), payloads.ReviewResult, verdict)


def _next_turn(context: FrameContext, plan: AgentPlan, loop: Loop) -> Fault | None:
    """Move the loop to its next turn, or return the fault of an agent that is stuck or out of turns."""
    assert loop.reply
    loop.misses = loop.misses + 1 if loop.reply.kind is TurnKind.UNUSABLE else 0
    if loop.reply.void:
        loop.limit += 1
    out_of_turns = loop.turn + 1 >= loop.limit
    if loop.reply.kind is TurnKind.TOOL_CALLS:
        loop.repeats = loop.repeats + 1 if loop.digest == loop.last_digest else 1
        loop.last_digest, loop.digest = loop.digest, 0
        if fault := _stuck(loop, out_of_turns):
            return fault
    loop.may_change = loop.acts = False
    if out_of_turns:
        return Fault(
            FailureKind.MAX_TURNS_EXCEEDED,
            f"The agent used all {plan.max_turns} turns without an answer. Raise max_turns.",
        )
    loop.turn += 1
    loop.reply = None
    context.frame.started = 0
    return None


def _stuck(loop: Loop, out_of_turns: bool) -> Fault | None:
    """Return a fault if the agent keeps making the same calls with the same results, and should be stopped."""
    if loop.repeats < MOST_REPEATS:
        return None
    stuck = f"The agent made the same call with the same result {loop.repeats} times in a row."
    if not loop.may_change:
        return Fault(FailureKind.AGENT_STUCK, stuck)
    if loop.acts and loop.repeats >= MOST_REPEATS_WITH_SIDE_EFFECTS:
        return Fault(FailureKind.AGENT_STUCK, f"{stuck} If the tool only checks on something, declare it idempotent.")
    # Polling looks exactly like being stuck until the result changes, so only the limit on turns ends it.
    if out_of_turns:
        return Fault(
            FailureKind.AGENT_STUCK, f"{stuck} If it was waiting, raise max_turns or let the tool wait longer."
        )
    return None
