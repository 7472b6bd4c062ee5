"""The agent loop: think, act, observe, until there is an answer that passes or a reason to give up."""

from __future__ import annotations

from temporalio import workflow

from hardwon.core import payloads
from hardwon.core.failures import FailureKind
from hardwon.core.payloads import Fault, Loop
from hardwon.workflows import budgets, tool_calls
from hardwon.workflows.scheduler import Ending, FrameContext

MOST_REPEATS = 5
MOST_REPEATS_THAT_ACT = 10
"""A poll may be declared as a plain tool, but a loop on one must not act for as long as the turns last."""


async def work(node: FrameContext) -> Ending | None:
    plan = node.plan
    loop = node.frame.loop = node.frame.loop or Loop(plan.turn, plan.first_turn + plan.turns)
    while True:
        while loop.reply is None:
            await node.wait_for_deadline()
            if fault := budgets.exceeded(node):
                return Ending(fault)
            if node.should_stop:
                return None
            await _think(node, loop)
        if loop.reply.answered and plan.rounds:
            if (judged := await _review(node, loop)) is None:
                return None
            loop.rejections += not judged.reused
            if not judged.sent_back or loop.rejections >= plan.rounds:
                return Ending()
            loop.limit = max(loop.limit, loop.turn + 1 + plan.turns)
        elif loop.reply.last:
            return Ending()
        elif not await tool_calls.run_calls(node, loop.turn, loop.reply.calls):
            return None
        if fault := _next_turn(node, loop):
            return Ending(fault)


async def _think(node: FrameContext, loop: Loop) -> None:
    frame, walk = node.frame, node.walk
    position = frame.path.model_call(loop.turn)
    request = payloads.CallModel(node.run, frame.path, loop.turn, loop.misses, loop.repeats, loop.tries, loop.waited)
    turn = await walk.call(payloads.CALL_MODEL, request, payloads.Turn, position)
    waited, frame.wait = frame.wait, payloads.Wait(turn.wait, workflow.time() + turn.delay) if turn.wait else None
    if turn.wait:
        loop.tries, loop.waited = loop.tries + 1, loop.waited + turn.spent + turn.delay
    else:
        loop.reply, loop.tries, loop.waited = turn, 0, 0
        budgets.charge(node, turn)
        walk.wrote(position)
    if waited or frame.wait:
        walk.publish()


async def _review(node: FrameContext, loop: Loop) -> payloads.ReviewResult | None:
    frame = node.frame
    reviewer, verdict = frame.path.review(loop.turn), frame.path.verdict(loop.turn)
    if not await node.run_children(lambda: None if frame.started else reviewer, node.run_step) or node.abandoned:
        return None
    return await node.walk.record(
        payloads.JUDGE, payloads.PositionRef(node.run, reviewer), payloads.ReviewResult, verdict
    )


def _next_turn(node: FrameContext, loop: Loop) -> Fault | None:
    assert loop.reply
    loop.misses = 0 if loop.reply.calls or loop.reply.answered else loop.misses + 1
    if loop.reply.calls:
        loop.repeats = loop.repeats + 1 if loop.digest == loop.last_digest else 1
        loop.last_digest, loop.digest = loop.digest, 0
    loop.limit += loop.reply.void
    out_of_turns = loop.turn + 1 >= loop.limit
    if loop.reply.calls and loop.repeats >= MOST_REPEATS:
        stuck = f"The agent made the same call with the same result {loop.repeats} times in a row."
        if not loop.may_change:
            return Fault(FailureKind.AGENT_STUCK, stuck)
        if loop.acts and loop.repeats >= MOST_REPEATS_THAT_ACT:
            return Fault(
                FailureKind.AGENT_STUCK, f"{stuck} If the tool only checks on something, declare it idempotent."
            )
        # Until its result changes, a poll looks exactly like a loop. So only the limit on turns ends it.
        if out_of_turns:
            return Fault(
                FailureKind.AGENT_STUCK, f"{stuck} If it was waiting, raise max_turns or let the tool wait longer."
            )
    loop.may_change = loop.acts = False
    if out_of_turns:
        return Fault(
            FailureKind.MAX_TURNS_EXCEEDED,
            f"The agent used all {node.plan.turns} turns without an answer. Raise max_turns.",
        )
    loop.turn, loop.reply, node.frame.started = loop.turn + 1, None, 0
    return None
