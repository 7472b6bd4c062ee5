"""Approves or rejects a call that is waiting for approval."""

from __future__ import annotations

import getpass
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from hardwon import limits
from hardwon.core.position import RUN_END, RUN_START, Kind, Position
from hardwon.core.records import Ask, Decision, Record, RunEnd, RunStart
from hardwon.errors import HardwonError, UsageError
from hardwon.journal import approvals
from hardwon.journal.journal import Listener, RunJournal
from hardwon.util.text import printable, shorten

Signal = Callable[[str, Decision], Awaitable[None]]


class AlreadyDecided(HardwonError):
    """The approval request already has a different decision, and the first decision is final."""


async def answer(run: RunJournal, signal: Signal, approved: bool, name: str | None, by: str | None, reason: str) -> str:
    """Approve or reject the call `name`, or the only waiting call, and return the call's position.

    The decision is first written to the journal, which accepts only one and needs no worker. A signal then wakes the
    run.
    """
    if len(reason) > limits.REASON or len(by or "") > limits.NAME:
        raise UsageError(f"A reason takes {limits.REASON:,} characters and a name {limits.NAME}. Shorten it.")
    if await run.get(RUN_START, RunStart, fresh=True) is None:
        raise HardwonError(
            f"{run.execution} is not in the journal here, so it waits for nothing that can be seen. "
            "Wait for a worker to begin it, or set HARDWON_STORE as the workers have it."
        )
    call = Position.parse(name) if name else await _only_waiting_call(run, signal)
    if call is None or not call.can_be_asked or (ask := await run.get(call.ask, Ask)) is None:
        raise UsageError(
            f"{run.execution} has no request {shorten(name or '', 60)!r}. `hardwon show {run.execution}` lists them."
        )
    if not await run.get(call.decision, Decision) and await run.get(RUN_END, RunEnd):
        raise HardwonError(f"{run.execution} has ended, so {call} can no longer be answered. Resume it or run it anew.")
    decision = Decision(
        time=time.time(), status="approved" if approved else "rejected", by=by or _user(), reason=reason
    )
    expired = decision.time >= ask.until
    await approvals.expect_signal(run, call)
    stored = await run.put(call.decision, Decision(time=decision.time, status="timed out") if expired else decision)
    await signal(call, stored)
    await approvals.signal_sent(run, call)
    if stored.status != decision.status:
        raise AlreadyDecided(f"It is too late for {call} of {run.execution}: {stored.said}")
    return str(call)


def approval_reporter(report: Callable[[str], None]) -> Listener:
    """Return a journal listener that reports the command with which to answer each approval request.

    It is for runs that have no terminal to prompt at.
    """

    def listener(execution: str, position: Position, entry: Record) -> None:
        if isinstance(entry, Ask):
            what = shorten(f"{entry.tool or entry.step} {entry.arguments.head}", 500)
            command = f"hardwon approve {execution} --call {position.parent}"
            report(printable(f"Waiting for approval of {what}. Answer with: {command}   (or reject)"))

    return listener


async def _only_waiting_call(run: RunJournal, signal: Signal) -> Position:
    """Return the one call that waits for approval. Raise an error if none or several do."""
    waiting = await approvals.waiting(run)
    if len(waiting) > 1:
        lines = "".join(
            f"\n  {one.call}  {one.tool or one.step} {shorten(str(one.arguments), 80)}" for one in waiting[:20]
        )
        raise UsageError(f"{len(waiting)} calls of {run.execution} wait. Name one with --call:{lines}")
    if waiting:
        return Position(waiting[0].call)
    decided = [position.parent for position in await run.positions() if position.kind is Kind.DECISION]
    decisions = {call: await run.need(call.decision, Decision) for call in decided}
    if last := max(decisions, key=lambda call: decisions[call].time, default=None):
        await signal(last, decisions[last])  # the earlier answer may have crashed before its signal
        raise AlreadyDecided(f"Nothing in {run.execution} waits for approval. The last request: {decisions[last].said}")
    raise HardwonError(
        f"Nothing in {run.execution} waits for approval. `hardwon list --status waiting` shows what does."
    )


def _user() -> str:
    with suppress(KeyError, OSError):
        return getpass.getuser()
    return "unknown"
