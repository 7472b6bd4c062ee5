"""Waiting for a person's approval. The wait is a timer and a field of a frame, so it needs no running worker."""

from __future__ import annotations

from enum import Enum, auto
from itertools import pairwise
from typing import Any

from temporalio import workflow

from hardwon import limits
from hardwon.core import payloads
from hardwon.core.memo import approval_wait_reason
from hardwon.core.position import Position
from hardwon.workflows import activity_options
from hardwon.workflows.run_context import RunContext
from hardwon.workflows.scheduler import FrameContext

_UNNAMED = "a Temporal client"


class Approval(Enum):
    """How a wait for approval came out."""

    GRANTED = auto()
    """A person approved, or the frame needed no approval."""
    REFUSED = auto()
    """A person rejected the request, or it timed out."""
    INTERRUPTED = auto()
    """The frame must stop: the run is stopping, or the request was withdrawn because another frame failed."""


def ask(context: FrameContext, until: float, number: int = 0) -> None:
    """Make a frame wait for approval. An answer to an earlier request for the same call does not count."""
    frame, request = context.frame, context.frame.path.approval_request(number)
    frame.wait = payloads.Wait(approval_wait_reason(request), until, approval=True, number=number)
    if frame.answer and (frame.answer.request or frame.path) != request:
        frame.answer = None
    context.run.notify_sinks(request.ask)
    context.run.publish_waits()


async def wait_for_decision(context: FrameContext) -> Approval:
    """Wait until the frame's request for approval is answered or times out, and record the decision."""
    frame, run = context.frame, context.run
    if not (frame.wait and frame.wait.approval):
        return Approval.GRANTED
    await context.wait_for_deadline()
    frame.wait.over = bool(frame.answer) or not context.should_stop
    while frame.wait.over and not context.should_stop and not _has_free_slot(context):
        await activity_options.wait(lambda: context.should_stop or _has_free_slot(context))
    if run.halted or (context.should_stop and not context.abandoned):
        return Approval.INTERRUPTED
    request, withdrawn = frame.request, context.abandoned
    frame.wait = None
    decision = payloads.Decide(run.ref, request, frame.answer, withdrawn)
    approved = await run.record(payloads.DECIDE, decision, bool, request.decision)
    frame.answer = None
    run.publish_waits()
    if withdrawn:
        return Approval.INTERRUPTED
    return Approval.GRANTED if approved else Approval.REFUSED


def handle_signal(run: RunContext | None, approved: bool, payload: Any) -> None:
    """Hand an `approve` or `reject` signal to the frame that it is for.

    A signal names its request, or else it is for the only request that waits. A signal that fits no frame is dropped,
    so it can never answer a later request.
    """
    fields = _signal_fields(payload)
    if run and fields is not None:
        run.made_progress = True
        asking = run.asking()
        request = str(fields.get("call") or (asking[0].request if len(asking) == 1 else ""))
        position = _parse_request(request)
        frame = run.frames.get(position.subject) if position else None
        if frame and _accepts_answer(frame, request):
            by, reason = str(fields.get("by") or _UNNAMED), str(fields.get("reason") or "")
            frame.answer = payloads.Answer(approved, by[: limits.NAME], reason[: limits.REASON], request)
            return
    workflow.logger.warning(
        "A signal was ignored: it came too late, has keys other than call, by and reason, or names no call that "
        "waits for approval. The `progress` query lists those."
    )


def _signal_fields(payload: Any) -> dict[str, Any] | None:
    """Return a signal's `call`, `by` and `reason`, or None if it has another form. Text is a call or a reason."""
    if payload is None:
        return {}
    if isinstance(payload, str):
        return {"call": payload} if _parse_request(payload) else {"reason": payload}
    return payload if isinstance(payload, dict) and payload.keys() <= {"call", "by", "reason"} else None


def _parse_request(text: str) -> Position | None:
    position = Position.parse(text)
    return position if position and position.can_be_asked else None


def _accepts_answer(frame: payloads.Frame, request: str) -> bool:
    if frame.answer:
        return False
    if frame.wait is None:
        return True  # a client can read the request in the journal before the workflow hears of it
    # A signal that is seen after the deadline may have been sent after the deadline.
    return frame.wait.approval and workflow.time() <= frame.wait.until and frame.request == request


def _has_free_slot(context: FrameContext) -> bool:
    """Return whether each fan-out above a frame has a slot for it. An item frees its slot while it awaits approval."""
    for item, parent in pairwise(context.self_and_ancestors()):
        plan = parent.frame.plan.work if parent.frame.plan else None
        if isinstance(plan, payloads.FanOutPlan) and not plan.serial and item.frame.is_held_for_approval:
            busy = sum(not other.is_held_for_approval for other in parent.frame.children)
            if busy >= plan.concurrency:
                return False
    return True
