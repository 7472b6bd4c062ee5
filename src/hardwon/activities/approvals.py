"""Recording a request for approval, and its answer."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import Any

from pydantic_core import to_jsonable_python

from hardwon.core import ids, state
from hardwon.core.records import Ask, Decision, RunStart, StepBegin
from hardwon.journal.journal import RunJournal

FORKED = "The run that this one was forked from has already done this, or something like it."
UNKNOWN = "The identical call was made before and gave no result, so it may have taken effect."


async def ask(
    run: RunJournal,
    start: RunStart,
    position: str,
    begin: StepBegin,
    tool: str | None,
    arguments: Mapping[str, Any],
    warning: str = "",
) -> float:
    """Return the time at which the request is rejected for want of an answer."""
    now = time.time()
    request = Ask(
        time=now,
        until=now + (begin.step.approval_timeout or start.approval_timeout),
        step=begin.label,
        tool=tool,
        arguments=await run.keep_value(to_jsonable_python(arguments, fallback=repr, inf_nan_mode="strings")),
        warning=warning,
    )
    return (await run.put(ids.ask(position), request)).until


async def decide(run: RunJournal, request: state.Decide) -> bool:
    """Our own clients write their answer before they signal, and the first answer holds."""
    if answer := request.answer:
        status = "approved" if answer.approved else "rejected"
        decision = Decision(time=time.time(), status=status, by=answer.by, reason=answer.reason)  # type: ignore[arg-type]
    else:
        decision = Decision(time=time.time(), status="withdrawn" if request.withdrawn else "timed out")
    return (await run.put(ids.decision(request.position), decision)).failure is None
