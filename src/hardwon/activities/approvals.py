"""Recording a request for approval of a step or a tool call, and the decision on that request."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import Any

from hardwon.core import payloads
from hardwon.core.call_identity import as_json
from hardwon.core.position import Position
from hardwon.core.records import Ask, Decision, RunStart, StepBegin
from hardwon.journal.journal import RunJournal

# The warnings that a request for approval may carry.
STARTED_ELSEWHERE = (
    "The run that this one was forked from, or another run of its family, has already done this or something like it."
)
UNKNOWN = "The identical call was made before and gave no result, so it may have taken effect."
SIMILAR_UNKNOWN = "A similar call was made before and gave no result, so it may have taken effect."
TOOL_CHANGED = "The tool has changed since this call was approved, and would now run with these arguments."


async def ask(
    run: RunJournal,
    start: RunStart,
    position: Position,
    begin: StepBegin,
    tool: str | None,
    arguments: Mapping[str, Any],
    warning: str = "",
) -> float:
    """Record a request for approval, and return the time at which the request times out."""
    now = time.time()
    request = Ask(
        time=now,
        until=now + (begin.step.approval_timeout or start.approval_timeout),
        step=begin.label,
        tool=tool,
        arguments=await run.keep_value(as_json(arguments)),
        warning=warning,
    )
    return (await run.put(position.ask, request)).until


async def decide(run: RunJournal, request: payloads.Decide) -> bool:
    """Record the decision on a request, and return whether the request is approved.

    The first decision in the journal holds. hardwon's own clients write theirs there before they send the signal.
    """
    if answer := request.answer:
        decision = Decision(
            time=time.time(), status="approved" if answer.approved else "rejected", by=answer.by, reason=answer.reason
        )
    else:
        decision = Decision(time=time.time(), status="withdrawn" if request.withdrawn else "timed out")
    return (await run.put(request.position.decision, decision)).failure is None
