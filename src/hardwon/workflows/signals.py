"""What a run's workflow does with each signal.

`approve` and `reject` hold no value, so the frame that waits keeps them until it records its decision. A signal with
a value goes through the mailbox to the journal. `wake` says that the journal has something new. A signal that fits no
request is dropped, so it can never answer a later one. Only an event is kept for later.
"""

from __future__ import annotations

import json
from typing import Any

from temporalio import workflow

from hardwon import limits
from hardwon.core import payloads, validation
from hardwon.core.position import Kind, Position
from hardwon.workflows.mailbox import Mailbox
from hardwon.workflows.run_context import RunContext

_PATCH = "typed-answers"
"""Release 0.1 ignored every signal but a plain `approve` or `reject`, and its histories must replay so."""
_UNNAMED = "a Temporal client"
_COMMON_KEYS = {"call", "by", "reason"}
_VALUE_KEYS = {"approve": "arguments", "answer": "value", "resolve": "result", "send": "name"}
"""The key that each signal must have."""


def decide(run: RunContext | None, approved: bool, payload: Any) -> None:
    """Hand a plain `approve` or `reject` to the frame that it names, or else to the only one that it fits."""
    fields = _decision_fields(payload)
    if run and fields is not None:
        run.made_progress = True
        asking = [frame for frame in run.asking() if frame.wait and fits(frame.wait, approved)]
        request = _chosen_request(fields, asking)
        frame = _frame_of(run, request)
        if frame and _accepts(frame, request, approved):
            by, reason = str(fields.get("by") or _UNNAMED), str(fields.get("reason") or "")
            frame.answer = payloads.Answer(approved, by[: limits.NAME], reason[: limits.REASON], request)
            return
    workflow.logger.warning(
        "A signal was ignored: it came too late, has keys other than call, by and reason, or names no call that "
        "waits for approval. The `progress` query lists those."
    )


def deliver(run: RunContext | None, mailbox: Mailbox, name: str, payload: Any) -> None:
    """Put a signal that holds a value in the mailbox. The activity `deliver` checks the value."""
    if not workflow.patched(_PATCH):
        return
    fields = {_VALUE_KEYS[name]: payload} if isinstance(payload, str) else payload
    if problem := _problem(name, fields):
        workflow.logger.warning("A signal `%s` was ignored: %s.", name, problem)
        return
    fields = {**fields, "by": fields.get("by") or _UNNAMED}
    if run:
        run.made_progress = True
    if name == "send":
        mailbox.put(name, fields)
        return
    wants = "question" if name == "answer" else "approval"
    asking = [frame for frame in run.asking() if frame.wait and frame.wait.wants == wants] if run else []
    call = _chosen_request(fields, asking)
    # Without a name, the activity looks in the journal, which has a request a moment before the workflow hears of it.
    possible = ([_frame_of(run, call)] if call else list(run.frames.values())) if run else [None]
    if any(frame is None or frame.answer for frame in possible):
        workflow.logger.warning(
            "A signal `%s` was ignored: nothing waits for it. The `progress` query lists what does.", name
        )
        return
    mailbox.put(name, {**fields, "call": call})


def wake(run: RunContext | None, news: Any) -> None:
    """Make the frame of a request, or the first that waits for an event, read the journal again."""
    if not (run and isinstance(news, dict) and workflow.patched(_PATCH)):
        return  # a run that has yet to begin reads its inbox by itself
    run.made_progress = True
    if event := news.get("event"):
        _wake_first(run, str(event))
    elif frame := _frame_of(run, str(news.get("call"))):
        # The approval of a whole step has no activity that would read the journal again.
        frame.woken = frame.path.kind is Kind.TOOL_CALL or (frame.plan is not None and frame.plan.shape == "wait")


def stop_listening(run: RunContext, frame: payloads.Frame) -> None:
    """Stop an ending frame's wait for an event, and wake the next frame that waits for the same event.

    Only the first frame that waits is woken, so the ending frame may have been woken for several events.
    """
    if frame.plan and (event := frame.plan.event):
        frame.plan.event = ""
        _wake_first(run, event)


def fits(wait: payloads.Wait, approved: bool) -> bool:
    """Return whether a plain `approve` or `reject` can end a wait. A question can only be rejected."""
    return wait.wants == "approval" or (wait.wants == "question" and not approved)


def _chosen_request(fields: dict[str, Any], asking: list[payloads.Frame]) -> str:
    """Return the request that a signal names, or else that of the only frame in `asking`, or else an empty string."""
    return str(fields.get("call") or (asking[0].request if len(asking) == 1 else ""))


def _wake_first(run: RunContext, event: str) -> None:
    if frame := next((frame for frame in run.frames.values() if frame.plan and frame.plan.event == event), None):
        frame.woken = True


def _problem(name: str, fields: Any) -> str | None:
    """Say what is wrong with the form of a signal that should hold a value."""
    keys = {_VALUE_KEYS[name]} | ({"value", "by"} if name == "send" else _COMMON_KEYS)
    if not isinstance(fields, dict) or _VALUE_KEYS[name] not in fields or fields.keys() - keys:
        return f"it must be an object that has {_VALUE_KEYS[name]!r}, and no key outside {sorted(keys)}"
    if validation.is_too_deep(fields):
        return f"it {validation.TOO_DEEP}"
    # The activity's input must stay within Temporal's limit, and is written with the same escapes.
    if len(json.dumps(fields, default=str)) > limits.ANSWER:
        return f"it has over {limits.ANSWER:,} characters of JSON"
    return None


def _decision_fields(payload: Any) -> dict[str, Any] | None:
    """Return a signal's `call`, `by` and `reason`, or None if it has another form. Text is a call or a reason."""
    if payload is None:
        return {}
    if isinstance(payload, str):
        return {"call": payload} if _parse_request(payload) else {"reason": payload}
    return payload if isinstance(payload, dict) and payload.keys() <= _COMMON_KEYS else None


def _parse_request(text: str) -> Position | None:
    position = Position.parse(text)
    return position if position and position.can_be_asked else None


def _frame_of(run: RunContext, request: str) -> payloads.Frame | None:
    position = _parse_request(request)
    return run.frames.get(position.subject) if position else None


def _accepts(frame: payloads.Frame, request: str, approved: bool) -> bool:
    """Return whether a frame can take a plain `approve` or `reject` as the answer to a request."""
    if frame.answer:
        return False
    if frame.wait is None:
        return True  # a client can read the request in the journal before the workflow hears of it
    # A signal that is seen after the deadline may have been sent after the deadline.
    in_time = workflow.time() <= frame.wait.until
    return frame.wait.approval and in_time and frame.request == request and fits(frame.wait, approved)
