"""Waiting on a request: for approval, for an answer or for an event.

A wait is a timer and a field of a frame, so it needs no running worker. The request and its answer are in the journal.
"""

from __future__ import annotations

from enum import Enum, auto
from itertools import pairwise

from temporalio import workflow

from hardwon.core import payloads
from hardwon.core.memo import wait_reason
from hardwon.workflows import activity_options, signals
from hardwon.workflows.scheduler import FrameContext


class Outcome(Enum):
    """How a wait on a request came out."""

    GO_ON = auto()
    """The request was answered or may have been, or the frame had no request."""
    REFUSED = auto()
    """A person rejected the request, or it timed out."""
    INTERRUPTED = auto()
    """The frame must stop: the run is stopping, or the request was withdrawn because another frame failed."""


def ask(context: FrameContext, needed: payloads.NeedsAnswer) -> None:
    """Make a frame wait on a request. An answer to an earlier request about the same call does not count."""
    frame, request = context.frame, context.frame.path.approval_request(needed.number)
    reason = wait_reason(request, needed.wants)
    frame.wait = payloads.Wait(reason, needed.until, approval=True, number=needed.number, wants=needed.wants)
    if (answer := frame.answer) and not (
        (answer.request or frame.path) == request and signals.fits(frame.wait, answer.approved)
    ):
        frame.answer = None
    context.run.notify_sinks(request.ask)
    context.run.publish_waits()


async def wait_for_decision(context: FrameContext) -> Outcome:
    """Wait until the frame's request is answered or times out, and record the decision.

    A frame that was only woken records nothing. It runs its activity again, which reads the journal.
    """
    frame, run = context.frame, context.run
    if not (frame.wait and frame.wait.approval):
        return Outcome.GO_ON
    await context.wait_for_deadline()
    if not frame.woken or frame.answer:
        await run.mailbox.drain()  # a signal that came earlier must reach the journal first
    frame.wait.over = bool(frame.answer or frame.woken) or not context.should_stop
    while frame.wait.over and not context.should_stop and not _has_free_slot(context):
        await activity_options.wait(lambda: context.should_stop or _has_free_slot(context))
    if run.halted or (context.should_stop and not context.abandoned):
        return Outcome.INTERRUPTED
    request, withdrawn = frame.request, context.abandoned
    only_woken = frame.woken and not frame.answer and not withdrawn
    frame.wait, frame.woken = None, False
    if only_woken:
        approved = True
        run.notify_sinks(request.decision)
    else:
        decision = payloads.Decide(run.ref, request, frame.answer, withdrawn)
        approved = await run.record(payloads.DECIDE, decision, bool, request.decision)
        frame.answer = None
    run.publish_waits()
    if withdrawn:
        return Outcome.INTERRUPTED
    return Outcome.GO_ON if approved else Outcome.REFUSED


async def run_step(context: FrameContext, plan: payloads.WaitPlan) -> bool:
    """Run a step that sleeps, or waits for an event or an answer. Return whether its wait is over."""
    if plan.sleep_until:
        return await _sleep(context, plan.sleep_until)
    frame, run = context.frame, context.run
    while not context.should_stop:
        result = await run.call(
            payloads.WAIT, payloads.PositionRef(run.ref, frame.path), payloads.WaitResult, frame.path
        )
        if result.until is None:
            return True
        ask(context, payloads.NeedsAnswer(result.until, result.number, result.wants))
        if await wait_for_decision(context) is Outcome.INTERRUPTED:
            break
    return False


async def _sleep(context: FrameContext, until: float) -> bool:
    frame = context.frame
    frame.wait = payloads.Wait(f"the end of the sleep of step {context.plan.name}", until)
    context.run.publish_waits()
    await context.wait_for_deadline()
    is_over = workflow.time() >= until or not context.should_stop
    if is_over or context.abandoned:
        frame.wait = None
        context.run.publish_waits()
    return is_over


def _has_free_slot(context: FrameContext) -> bool:
    """Return whether each fan-out above a frame has a slot for it. An item frees its slot while it awaits an answer."""
    for item, parent in pairwise(context.self_and_ancestors()):
        plan = parent.frame.plan.work if parent.frame.plan else None
        if isinstance(plan, payloads.FanOutPlan) and not plan.serial and item.frame.is_held_for_approval:
            busy = sum(not other.is_held_for_approval for other in parent.frame.children)
            if busy >= plan.concurrency:
                return False
    return True
