"""Finds the requests that a run waits on, and tracks the answers whose Temporal signal may not have been sent."""

from __future__ import annotations

import json
import shlex
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, get_args

from hardwon.core import ids
from hardwon.core.memo import wait_reason
from hardwon.core.position import RUN_END, Kind, Position, in_order
from hardwon.core.records import Ask, Record, Wants
from hardwon.journal.journal import Journal, Listener, RunJournal
from hardwon.util.durations import LONGEST_WAIT
from hardwon.util.text import iso, printable, shorten


@dataclass(frozen=True)
class Wait:
    """An open request: for approval of a step or a tool call, for the answer to a question, or for an event."""

    call: str
    """The request's name, which `approve`, `reject`, `answer` and `resolve` take."""
    step: str
    tool: str | None
    """The tool that would be called, or None if the request is not for approval of a tool call."""
    arguments: dict[str, Any]
    expires: str | None
    """When the request times out, or None if it has no timeout."""
    warning: str
    kind: Wants = "approval"
    question: str | None = None
    event: str | None = None
    schema: dict[str, Any] | None = None
    """The JSON Schema of the answer, of the event's value, or of the arguments if they can be corrected."""
    in_doubt: bool = False
    """Whether the call may already have had its effect, so that `resolve` can give its result."""

    @staticmethod
    def of(call: str, ask: Ask, arguments: dict[str, Any], question: str | None) -> Wait:
        expires = iso(ask.until) if ask.until - ask.time < LONGEST_WAIT - 86400 else None
        return Wait(
            call=call,
            step=ask.step,
            tool=ask.tool,
            arguments=arguments,
            expires=expires,
            warning=ask.warning,
            kind=ask.wants,
            question=question,
            event=ask.event,
            schema=ask.value_schema,
            in_doubt=ask.in_doubt,
        )

    def describe(self, width: int | None = None) -> str:
        """Return what is waited for, with any warning. The arguments or the question are cut to `width`."""
        if self.kind == "event":
            return f"the event {self.event} at {self.call}"
        what = self.question or f"{self.tool or 'step ' + self.step} {json.dumps(self.arguments, ensure_ascii=False)}"
        return f"{wait_reason(self.call, self.kind)}: {shorten(what, width) if width else what} {self.warning}".rstrip()

    def command(self, execution: str) -> str:
        """Return the command with which a person ends the wait."""
        if self.event:
            return f"hardwon send {execution} {shlex.quote(self.event)} [JSON]"
        named = f"{execution} --call {self.call}"
        if self.kind == "question":
            return f"hardwon answer {named} {'JSON' if self.schema else 'TEXT'}"
        if self.in_doubt:
            return f"hardwon resolve {named} --result TEXT   (or approve, to make the call, or reject)"
        return f"hardwon approve {named}   (or reject)"


Approval = Wait
"""A wait whose kind is "approval"."""


async def waiting(run: RunJournal, stored: Collection[Position] | None = None, at: float | None = None) -> list[Wait]:
    """Return the requests that are neither answered nor expired. `stored` is the run's positions, if they are known.

    With `at`, return only those that were open at that time.
    """
    if stored is None:
        stored = await run.positions()
    if RUN_END in stored:
        return []
    found = []
    for request in _requests(stored):
        if request.decision in stored:
            continue
        ask = await run.need(request.ask, Ask)
        if ask.time <= at < ask.until if at else time.time() < ask.until:
            question = await run.text(ask.question) if ask.question else None
            found.append(Wait.of(request, ask, await run.value(ask.arguments), question))
    return found


def approvals_among(waits: Collection[Wait]) -> list[Wait]:
    return [wait for wait in waits if wait.kind == "approval"]


async def memo_reasons(run: RunJournal) -> set[str]:
    """Return the entries that the run's requests, open or not, can make in its memo's `waiting` list."""
    return {wait_reason(request, wants) for request in _requests(await run.positions()) for wants in get_args(Wants)}


def announcer(report: Callable[[str], None]) -> Listener:
    """Return a journal listener that reports the command that ends each wait, for runs with no terminal."""

    def listener(execution: str, position: Position, entry: Record) -> None:
        if isinstance(entry, Ask) and not entry.reused_from:
            arguments = {"start": entry.arguments.head} if entry.arguments.blob else json.loads(entry.arguments.head)
            wait = Wait.of(position.parent, entry, arguments, entry.question.head if entry.question else None)
            report(printable(f"Waiting for {wait.describe(500)}\n  Answer with: {wait.command(execution)}"))

    return listener


def _requests(stored: Collection[Position]) -> list[Position]:
    return in_order(position.parent for position in stored if position.kind is Kind.ASK)


async def expect_signal(run: RunJournal, request: Position) -> None:
    """Mark that an answer or an event is about to be written, so that a worker signals it if the sender dies first."""
    await run.journal.store.create(f"{_unsignalled(run.journal)}/{run.execution}.{request}", b"")


async def signal_sent(run: RunJournal, request: Position) -> None:
    """Remove the mark that `expect_signal` made."""
    await run.journal.store.delete(f"{_unsignalled(run.journal)}/{run.execution}.{request}")


async def unsignalled(journal: Journal) -> list[tuple[RunJournal, Position]]:
    """Return the runs with the requests whose answers, and the events, that may not have been signalled."""
    names = [name.partition(".") for name in await journal.store.names(_unsignalled(journal))]
    requests = [(execution, Position.parse(request)) for execution, _, request in names]
    return [(journal.run(run), request) for run, request in requests if request and ids.is_execution_id(run)]


def _unsignalled(journal: Journal) -> str:
    return f"{journal.project}/unsignalled"
