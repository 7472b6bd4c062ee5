"""Recording a request for approval, and its answer."""

from __future__ import annotations

import time
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import count
from typing import Any

from hardwon.core import payloads
from hardwon.core.call_identity import as_json
from hardwon.core.position import Position
from hardwon.core.records import Ask, Decision, RunStart, StepBegin
from hardwon.journal.journal import RunJournal

STARTED_ELSEWHERE = (
    "The run that this one was forked from, or another run of its family, has already done this or something like it."
)
UNKNOWN = "The identical call was made before and gave no result, so it may have taken effect."
TOOL_CHANGED = "The tool has changed since this call was approved, and would now run with these arguments."


@dataclass(frozen=True)
class Request:
    """A request for approval of a call, with its answer if it has one."""

    number: int
    ask: Ask
    decision: Decision | None


async def latest_request(run: RunJournal, position: Position) -> Request | None:
    """Return the newest request for approval of a call. A call is asked about again if its tool has changed."""
    latest = None
    for number in count():
        name = position.approval_request(number)
        if (asked := await run.get(name.ask, Ask)) is None:
            break
        latest = Request(number, asked, await run.get(name.decision, Decision))
    return latest


def with_shown_values(sent: Any, now: Any, shown: Any) -> Any:
    """Return the arguments that were sent, with the approved value wherever the tool would `now` take another."""
    if isinstance(sent, dict) and isinstance(now, dict) and isinstance(shown, dict):
        changed = [key for key in shown if key in now and now[key] != shown[key]]
        return sent | {key: with_shown_values(sent.get(key), now[key], shown[key]) for key in changed}
    if all(isinstance(value, list) for value in (sent, now, shown)) and len(sent) == len(now) == len(shown):
        return [with_shown_values(*values) for values in zip(sent, now, shown, strict=True)]
    return sent if now == shown else shown


async def ask(
    run: RunJournal,
    start: RunStart,
    position: Position,
    begin: StepBegin,
    tool: str | None,
    arguments: Mapping[str, Any],
    warning: str = "",
) -> float:
    """Record a request for approval, and return the time at which it is rejected for want of an answer."""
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
    """Our own clients write their answer before they signal, and the first answer holds."""
    if answer := request.answer:
        status = "approved" if answer.approved else "rejected"
        decision = Decision(time=time.time(), status=status, by=answer.by, reason=answer.reason)  # type: ignore[arg-type]
    else:
        decision = Decision(time=time.time(), status="withdrawn" if request.withdrawn else "timed out")
    return (await run.put(request.position.decision, decision)).failure is None
