"""Recording the requests that a run waits on, the decisions on them, and the values that signals bring."""

from __future__ import annotations

import logging
import time
from dataclasses import dataclass
from itertools import count

from temporalio import activity

from hardwon.core import payloads
from hardwon.core.payloads import NeedsAnswer
from hardwon.core.position import Position
from hardwon.core.records import Ask, Decision, DecisionStatus, RunStart, StepBegin
from hardwon.errors import UsageError
from hardwon.journal import inbox
from hardwon.journal.journal import RunJournal
from hardwon.temporal.answers import AlreadyDecided, NotWaiting, Recipient, Reply

# The warnings that a request for approval may carry.
STARTED_ELSEWHERE = (
    "The run that this one was forked from, or another run of its family, has already done this or something like it."
)
UNKNOWN = "The identical call was made before and gave no result, so it may have taken effect."
SIMILAR_UNKNOWN = "A similar call was made before and gave no result, so it may have taken effect."
TOOL_CHANGED = "The tool has changed since this call was approved, and would now run with these arguments."

_REPLY_OF_SIGNAL: dict[str, tuple[DecisionStatus, str]] = {
    "approve": ("approved", "arguments"),
    "answer": ("answered", "value"),
    "resolve": ("resolved", "result"),
}

log = logging.getLogger("hardwon")


@dataclass(frozen=True)
class Request:
    """A request about a step or a tool call, with its decision if it has one."""

    number: int
    ask: Ask
    decision: Decision | None

    @property
    def needed(self) -> NeedsAnswer:
        return NeedsAnswer(self.ask.until, self.number, self.ask.wants)


def deadline(start: RunStart, begin: StepBegin) -> float:
    """Return when a request for approval, or an agent's question, times out if it is made now."""
    return time.time() + (begin.step.approval_timeout or start.approval_timeout)


async def ask(run: RunJournal, subject: Position, request: Ask, number: int = 0) -> Request:
    """Record a request about a step or a tool call, unless the journal has it."""
    position = subject.approval_request(number)
    return Request(number, await run.put(position.ask, request), await run.get(position.decision, Decision))


async def latest_request(run: RunJournal, subject: Position) -> Request | None:
    """Return the newest request about a step or a tool call. A new one is made when an answer cannot be used."""
    latest = None
    for number in count():
        position = subject.approval_request(number)
        asked = await run.get(position.ask, Ask)
        if asked is None:
            break
        latest = Request(number, asked, await run.get(position.decision, Decision))
    return latest


async def decide(run: RunJournal, request: payloads.Decide) -> bool:
    """Record the decision on a request, and return whether the request was granted.

    The first decision in the journal holds. hardwon's own clients write theirs there before they send the signal.
    """
    position, now = request.position, time.time()
    asked = await run.need(position.ask, Ask)
    if answer := request.answer:
        status: DecisionStatus = "approved" if answer.approved else "rejected"
        decision = Decision(time=now, wants=asked.wants, status=status, by=answer.by, reason=answer.reason)
    elif request.withdrawn:
        decision = Decision(time=now, wants=asked.wants, status="withdrawn")
    elif asked.event and (received := await inbox.take(run, position, asked)):
        decision = received
    else:
        reason = await inbox.why_none_came(run, position, asked.event) if asked.event else ""
        decision = Decision(time=now, wants=asked.wants, status="timed out", reason=reason)
    return (await run.put(position.decision, decision)).failure is None


async def deliver(run: RunJournal, signal: payloads.Signal) -> None:
    """Do with a Temporal signal's value what the SDK does with one. The sender cannot be told of a refusal."""
    fields, info = signal.fields, activity.info()
    recipient = Recipient(activity.client(), run, info.workflow_id or "")
    by, reason = str(fields.get("by")), str(fields.get("reason") or "")
    try:
        if signal.name == "send":
            event = await inbox.checked(run, fields.get("name"), fields.get("value"), by, signal)
            await recipient.add_event(event, may_be_there=info.attempt > 1)
        else:
            status, key = _REPLY_OF_SIGNAL[signal.name]
            await recipient.reply(Reply(status, fields.get(key), by, reason, seen=signal.seen), fields.get("call"))
    except (UsageError, AlreadyDecided, NotWaiting) as error:
        log.warning("A signal `%s` to %s was ignored: %s", signal.name, run.execution, error)
