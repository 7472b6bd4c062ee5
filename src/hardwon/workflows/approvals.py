"""Waiting for a person. The wait is a timer and a field of a frame, so it needs no worker."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

from temporalio import workflow

from hardwon import limits
from hardwon.core import payloads
from hardwon.core.position import Position
from hardwon.workflows import activity_options
from hardwon.workflows.run_context import RunContext
from hardwon.workflows.scheduler import FrameContext

_UNNAMED = "a Temporal client"


def ask(node: FrameContext, until: float | None, number: int = 0) -> None:
    """Make a frame wait for approval. An answer to an earlier request for the same call does not count."""
    if until:
        frame, request = node.frame, node.frame.path.approval_request(number)
        frame.wait = payloads.Wait(f"approval of {request}", until, approval=True, number=number)
        if frame.answer and (frame.answer.request or frame.path) != request:
            frame.answer = None
        node.walk.wrote(request.ask)
        node.walk.publish()


async def outcome(node: FrameContext) -> bool | None:
    """Return whether the frame may go on, or None if it should stop. With nothing asked, it may."""
    frame, walk = node.frame, node.walk
    if not (frame.wait and frame.wait.approval):
        return True
    await node.wait_for_deadline()
    frame.wait.over = bool(frame.answer) or not node.should_stop
    while frame.wait.over and not node.should_stop and not _has_room(node):
        await activity_options.wait(lambda: node.should_stop or _has_room(node))
    if walk.halted or (node.should_stop and not node.abandoned):
        return None
    request, withdrawn = frame.request, node.abandoned
    frame.wait = None
    decision = payloads.Decide(node.run, request, frame.answer, withdrawn)
    approved = await walk.record(payloads.DECIDE, decision, bool, request.decision)
    frame.answer = None
    walk.publish()
    return None if withdrawn else approved


def handle_signal(walk: RunContext | None, approved: bool, given: Any) -> None:
    """Take a signal. It names its call, or else it is for the only one that waits. It is never kept for a later one."""
    if isinstance(given, str):
        given = {"call" if _request_named(given) else "reason": given}
    given = {} if given is None else given
    frame, request = None, ""
    if walk and isinstance(given, dict) and given.keys() <= {"call", "by", "reason"}:
        walk.moved, asking = True, walk.asking()
        request = str(given.get("call") or (asking[0].request if len(asking) == 1 else ""))
        frame = walk.frames.get(named.subject) if (named := _request_named(request)) else None
    # A signal that is seen after the deadline may have been sent after it.
    late = frame and frame.wait and (not frame.wait.approval or workflow.time() > frame.wait.until)
    outdated = frame and frame.wait and frame.request != request
    if frame is None or frame.answer or late or outdated:
        workflow.logger.warning(
            "A signal was ignored: it came too late, has keys other than call, by and reason, or names no call that "
            "waits for approval. The `progress` query lists those."
        )
        return
    by, reason = str(given.get("by") or _UNNAMED), str(given.get("reason") or "")
    frame.answer = payloads.Answer(approved, by[: limits.NAME], reason[: limits.REASON], request)


def _request_named(text: str) -> Position | None:
    position = Position.parse(text)
    return position if position and position.can_be_asked else None


def _has_room(node: FrameContext) -> bool:
    """An item gave up its place in a fan-out when it began to wait, and must get one again."""
    return all(
        above.plan.serial
        or not below.frame.is_idle(queued=True)
        or sum(not item.is_idle(queued=True) for item in above.frame.children) < above.plan.concurrency
        for below, above in pairwise(node.lineage())
        if above.frame.plan and above.plan.shape == "each"
    )
