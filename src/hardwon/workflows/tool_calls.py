"""Tool calls. Each is a frame of its own, as it may wait for approval or for a chain."""

from __future__ import annotations

from hardwon.core import payloads
from hardwon.core.position import Position
from hardwon.workflows import approvals
from hardwon.workflows.scheduler import FrameContext


async def run_calls(node: FrameContext, turn: int, count: int) -> bool:
    """Make the calls of one turn, all at once. Return whether all have a result."""
    frame = node.frame

    def upcoming() -> Position | None:
        return frame.path.tool_call(turn, frame.started) if frame.started < count else None

    return await node.run_children(upcoming, _run_call) and not node.abandoned


async def _run_call(node: FrameContext) -> bool | None:
    frame, walk = node.frame, node.walk
    while True:
        if await approvals.outcome(node) is not None and frame.children:
            await node.run_children(lambda: None, node.run_step)
        if frame.children or frame.wait or node.should_stop:
            return False if node.abandoned and not (frame.children or frame.wait) else None
        called = await walk.call(
            payloads.CALL_TOOL, payloads.PositionRef(node.run, frame.path), payloads.ToolCallResult, frame.path
        )
        if called.ask_until:
            approvals.ask(node, called.ask_until, called.ask_number)
        elif called.chain:
            frame.children.append(child := payloads.Frame(frame.path.called_chain))
            walk.frames[child.path] = child
        else:
            break
    walk.wrote(frame.path)
    if node.parent and (loop := node.parent.frame.loop):
        loop.digest += called.digest  # a sum, as the calls end in any order
        loop.may_change |= called.may_change
        loop.acts |= called.acts
    return True
