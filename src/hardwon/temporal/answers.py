"""Gives a live run its input: a reply to a request, or an event.

The input is first checked and written to the journal, which accepts one reply for each request and needs no worker.
A signal then wakes the run. If the sender dies between the two, a worker sends the signal.
"""

from __future__ import annotations

import getpass
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from temporalio.client import Client

from hardwon import limits
from hardwon.core.position import RUN_END, RUN_START, Kind, Position
from hardwon.core.records import Ask, Decision, DecisionStatus, RunEnd, RunStart, SentEvent, Text, Wants
from hardwon.errors import HardwonError, UsageError
from hardwon.journal import inbox, values, waits
from hardwon.journal.journal import RunJournal
from hardwon.journal.waits import Wait
from hardwon.temporal import lookup
from hardwon.util.text import shorten, well_formed

_WAITED_FOR = {"answered": "an answer", "resolved": "the result of a call in doubt"}


class AlreadyDecided(HardwonError):
    """The request already has a different answer, and the first answer is final."""


class NotWaiting(HardwonError):
    """The run has no open request that a reply could be for."""


@dataclass(frozen=True)
class Reply:
    """What a person or a program says to a request."""

    status: DecisionStatus
    value: Any = None
    """The answer, the result of a call in doubt, or corrected arguments."""
    by: str | None = None
    reason: str = ""
    key: str | None = None
    seen: float | None = None
    """When a worker first saw the Temporal signal that brought the reply."""

    def fits(self, wants: Wants, in_doubt: bool) -> bool:
        """Return whether this kind of reply can end a wait of some kind."""
        fitting = {
            "approved": wants == "approval",
            "rejected": wants != "event",
            "answered": wants == "question",
            "resolved": in_doubt,
        }
        return fitting.get(self.status, True)


@dataclass(frozen=True)
class Recipient:
    """A run that can be given input."""

    temporal: Client
    run: RunJournal
    workflow_id: str

    async def reply(self, reply: Reply, name: str | None = None) -> str:
        """Reply to the request `name`, or to the only open one that the reply fits, and return the request's name."""
        run, by = self.run, _sender(reply.by)
        if len(reply.reason) > limits.REASON:
            raise UsageError(f"A reason takes {limits.REASON:,} characters. Shorten it.")
        if await run.get(RUN_START, RunStart, fresh=True) is None:
            raise NotWaiting(
                f"{run.execution} is not in the journal here, so it waits for nothing that can be seen. "
                "Wait for a worker to begin it, or set HARDWON_STORE as the workers have it."
            )
        call = Position.parse(name) if name else await self._only_request(reply)
        if call is None or not call.can_be_asked or (ask := await run.get(call.ask, Ask)) is None:
            raise UsageError(
                f"{run.execution} has no request {shorten(name or '', 60)!r}. "
                f"`hardwon show {run.execution}` lists them."
            )
        if not reply.fits(ask.wants, ask.in_doubt):
            command = Wait.of(call, ask, {}, None).command(run.execution)
            raise UsageError(f"{call} of {run.execution} cannot be {reply.status}. Answer with: {command}")
        if not await run.get(call.decision, Decision) and await run.get(RUN_END, RunEnd):
            raise NotWaiting(
                f"{run.execution} has ended, so {call} can no longer be answered. Resume it or run it anew."
            )
        now = reply.seen or time.time()
        decision = await self._decision(ask, reply, by, now)
        timed_out = Decision(time=now, wants=ask.wants, status="timed out")
        await waits.expect_signal(run, call)
        stored = await run.put(call.decision, timed_out if now >= ask.until else decision)
        await self.wake(call)
        if _reply_content(stored) != _reply_content(decision):
            raise AlreadyDecided(f"It is too late for {call} of {run.execution}: {stored.said}")
        return str(call)

    async def send(self, name: str, value: Any, by: str | None) -> None:
        """Send an event to a run that has not ended. It need not have begun."""
        execution = self.run.execution
        workflow = await lookup.newest_run(self.temporal, self.workflow_id, execution)
        if not lookup.is_open(workflow) or await self.run.get(RUN_END, RunEnd):
            raise NotWaiting(
                f"{execution} has ended, so the event was not sent. If it failed, resume it and send again."
            )
        assert workflow
        if (await lookup.read_memo(workflow)).store not in (None, await self.run.journal.identity()):
            raise HardwonError(f"{execution} is not in the journal here. Set HARDWON_STORE as the workers have it.")
        await self.add_event(await inbox.checked(self.run, name, value, _sender(by)))

    async def add_event(self, event: SentEvent, *, may_be_there: bool = False) -> None:
        """Put an event in the run's inbox. With `may_be_there`, an earlier attempt's entry is looked for first."""
        found = await inbox.find(self.run, event) if may_be_there else None
        await self.wake(found or await inbox.add(self.run, event))

    async def wake(self, position: Position) -> None:
        """Signal the decision on a request, or an event in the inbox, if the journal has it.

        The signal names the request, so a repeated signal cannot answer the next request.
        """
        fields: dict[str, str | None]
        if position.kind is Kind.INBOX:
            if (event := await self.run.get(position, SentEvent)) is None:
                return
            name, fields = "wake", {"event": event.name}
        else:
            if (decision := await self.run.get(position.decision, Decision)) is None:
                return
            # A frame keeps one `approve` or `reject`, so a late one for its first request could hide one for its next.
            plain = {} if position.kind is Kind.REPEATED_REQUEST else {"approved": "approve", "rejected": "reject"}
            name, fields = plain.get(decision.status, "wake"), {"call": position, "by": decision.by}
        await lookup.signal(self.temporal, self.workflow_id, self.run.execution, name, fields)
        await waits.signal_sent(self.run, position)

    async def _decision(self, ask: Ask, reply: Reply, by: str, now: float) -> Decision:
        """Return the entry for a reply. Raises UsageError if the reply's value does not fit the request."""
        given = corrected = None
        if reply.status == "answered":
            given = await self.run.keep_value(await values.typed_answer(ask.value_schema, values.as_json(reply.value)))
        elif reply.status == "resolved":
            given = await self.run.keep_value(values.as_json(reply.value))
        elif reply.value is not None:
            corrected = await self._corrected(ask, reply.value)
        return Decision(
            time=now,
            wants=ask.wants,
            status=reply.status,
            by=by,
            reason=well_formed(reply.reason),
            value=given,
            arguments=corrected,
            key=reply.key,
        )

    async def _corrected(self, ask: Ask, arguments: Any) -> Text | None:
        """Check and store the arguments that came with an approval. Return None if they are those that were shown."""
        if values.is_same(arguments, await self.run.value(ask.arguments)):
            return None
        if ask.value_schema is None:
            raise UsageError("Only the arguments of a tool's call can be corrected. Approve or reject this as it is.")
        if problem := await values.misfit(ask.value_schema, arguments := values.as_json(arguments)):
            raise UsageError(f"These are not arguments for {ask.tool}, so the call still waits. Give all. {problem}")
        return await self.run.keep_value(arguments)

    async def _only_request(self, reply: Reply) -> Position:
        """Return the one open request that a reply fits. Raise an error if there is none, or several."""
        execution, waiting = self.run.execution, await waits.waiting(self.run, at=reply.seen)
        fitting = [wait for wait in waiting if reply.fits(wait.kind, wait.in_doubt)]
        if len(fitting) > 1:
            lines = "".join(f"\n  {wait.describe(80)}" for wait in fitting[:20])
            raise UsageError(f"{len(fitting)} calls of {execution} wait. Name one with --call:{lines}")
        if fitting:
            return Position(fitting[0].call)
        nothing = f"Nothing in {execution} waits for {_WAITED_FOR.get(reply.status, 'approval')}."
        if waiting:
            raise NotWaiting(f"{nothing} It waits for {waiting[0].describe(80)}\n  {waiting[0].command(execution)}")
        decisions = await _decisions(self.run)
        if last := max(decisions, key=lambda call: decisions[call].time, default=None):
            await self.wake(last)  # the earlier answer may have crashed before its signal
            raise AlreadyDecided(f"{nothing} The last request: {decisions[last].said}")
        raise NotWaiting(f"{nothing} `hardwon list --status waiting` shows what does.")


async def offer_answer(temporal: Client, run: RunJournal, text: str, *, key: str, sent: float | None = None) -> bool:
    """Answer the first open question of a run that takes a text, and return whether the text is now an answer.

    A text that is offered again with the same `key` answers no second question. A text that was `sent` at some time
    answers no question that was asked after that.
    """
    if (start := await run.get(RUN_START, RunStart, fresh=True)) is None:
        return False
    recipient = Recipient(temporal, run, start.workflow_id)
    # The questions are listed first. Otherwise another sender of this key could answer one and bring on the next.
    questions = [wait for wait in await waits.waiting(run, at=sent) if wait.kind == "question"]
    for call, decision in (await _decisions(run)).items():
        if decision.key == key:
            await recipient.wake(call)
            return True
    for question in questions:
        with suppress(UsageError, AlreadyDecided, NotWaiting):
            await recipient.reply(Reply("answered", text, key=key), question.call)
            return True
    return False


async def _decisions(run: RunJournal) -> dict[Position, Decision]:
    """Return a run's decisions by their requests."""
    decided = [position for position in await run.positions() if position.kind is Kind.DECISION]
    return {position.parent: await run.need(position, Decision) for position in decided}


def _reply_content(decision: Decision) -> tuple[object, ...]:
    """Return what must be equal for a second reply to count as a repeat of the first."""
    return decision.status, decision.value, decision.arguments, decision.key


def _sender(by: str | None) -> str:
    """Return who an input is from, which is the user's login name unless one is given."""
    if len(by or "") > limits.NAME:
        raise UsageError(f"A name takes {limits.NAME} characters. Shorten it.")
    with suppress(KeyError, OSError):
        return well_formed(by or getpass.getuser())
    return "unknown"
