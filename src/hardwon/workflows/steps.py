"""Running a step of any shape, from its beginning to its end."""

from __future__ import annotations

from hardwon.core import payloads
from hardwon.core.payloads import Frame
from hardwon.core.position import Position
from hardwon.workflows import agent, approvals, tool_calls
from hardwon.workflows.scheduler import Ending, FrameContext


async def run_step(node: FrameContext) -> bool | None:
    """Return whether the step went well, or None if it has parked."""
    frame, walk = node.frame, node.walk
    if frame.plan is None:
        if node.should_stop:
            return False if node.abandoned else None
        frame.plan = await walk.call(
            payloads.BEGIN_STEP, payloads.PositionRef(node.run, frame.path), payloads.StepPlan, frame.path.begin
        )
        walk.wrote(frame.path.begin)
        if frame.plan.reused:
            walk.wrote(None)
        if frame.plan.ended:
            walk.wrote(frame.path.end)
            return frame.plan.ended in ("completed", "skipped")
        approvals.ask(node, frame.plan.ask_until)

    approved = await approvals.outcome(node)
    ending = await _WORK[node.plan.shape](node) if approved else None if approved is None else Ending()
    if frame.loop and frame.loop.reply and frame.loop.reply.closed:
        walk.wrote(frame.path.end)
        return True
    if ending is None and (walk.halted or frame.children or not node.abandoned):
        return None
    request = payloads.EndStep(
        node.run,
        frame.path,
        frame.loop.turn if frame.loop else 0,
        ending.fault if ending else None,
        cancelled=ending is None,
    )
    return await walk.record(payloads.END_STEP, request, bool, frame.path.end)


async def run_chain(node: FrameContext) -> Ending | None:
    frame, paths = node.frame, [node.frame.path.step(index) for index in range(len(node.plan.needs))]

    def upcoming() -> Position | None:
        done = set(frame.done)
        ready = (index for index, needs in enumerate(node.plan.needs) if index not in done and done.issuperset(needs))
        return next((paths[index] for index in ready if paths[index] not in node.walk.frames), None)

    def ended(child: Frame, completed: bool) -> None:
        frame.done.append(paths.index(child.path))
        frame.failing |= not (completed or node.abandoned)

    return _unless_abandoned(node, await node.run_children(upcoming, run_step, ended))


async def _run_items(node: FrameContext) -> Ending | None:
    frame, plan = node.frame, node.plan

    def upcoming() -> Position | None:
        # Those that have been answered count, so that they get their turn before any new item.
        busy = sum(plan.serial or not child.is_idle(queued=False) for child in frame.children)
        return frame.path.item(frame.started) if frame.started < plan.items and busy < plan.concurrency else None

    def ended(child: Frame, completed: bool) -> None:
        frame.failing |= not (completed or plan.collect or node.abandoned)

    return _unless_abandoned(node, await node.run_children(upcoming, run_step, ended))


async def _run_tool(node: FrameContext) -> Ending | None:
    return _unless_abandoned(node, await tool_calls.run_calls(node, 0, 1))


async def _detach(node: FrameContext) -> Ending | None:
    """Its ending starts the other run."""
    return _unless_abandoned(node, not node.walk.halted)


def _unless_abandoned(node: FrameContext, over: bool) -> Ending | None:
    return Ending() if over and (node.frame.failing or not node.abandoned) else None


_WORK = {"agent": agent.work, "chain": run_chain, "each": _run_items, "tool": _run_tool, "detach": _detach}
