"""Finds a run's open requests for approval, and tracks the answers whose Temporal signal may not have been sent."""

from __future__ import annotations

import time
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from hardwon.core import ids
from hardwon.core.memo import approval_wait_reason
from hardwon.core.position import RUN_END, Kind, Position, in_order
from hardwon.core.records import Ask
from hardwon.journal.journal import Journal, RunJournal
from hardwon.util.text import iso


@dataclass(frozen=True)
class Approval:
    """An open request for a person to approve a step or a tool call."""

    call: str
    """The request's name, which `approve` and `reject` take."""
    step: str
    tool: str | None
    """The tool that would be called, or None if the request is for a whole step."""
    arguments: dict[str, Any]
    expires: str
    warning: str


async def waiting(run: RunJournal, stored: Collection[Position] | None = None) -> list[Approval]:
    """Return the requests that are neither answered nor expired. `stored` is the run's positions, if they are known."""
    if stored is None:
        stored = await run.positions()
    if RUN_END in stored:
        return []
    found = []
    for request in _requests(stored):
        if request.decision in stored:
            continue
        ask = await run.need(request.ask, Ask)
        if ask.until > time.time():
            arguments = await run.value(ask.arguments)
            found.append(Approval(request, ask.step, ask.tool, arguments, iso(ask.until), ask.warning))
    return found


async def memo_reasons(run: RunJournal) -> set[str]:
    """Return the entries that the run's requests for approval, open or not, make in its memo's `waiting` list."""
    return {approval_wait_reason(request) for request in _requests(await run.positions())}


def _requests(stored: Collection[Position]) -> list[Position]:
    return in_order(position.parent for position in stored if position.kind is Kind.ASK)


async def expect_signal(run: RunJournal, request: Position) -> None:
    """Mark that an answer is about to be written, so that a worker sends its signal if the sender dies first."""
    await run.journal.store.create(f"{_unsignalled(run.journal)}/{run.execution}.{request}", b"")


async def signal_sent(run: RunJournal, request: Position) -> None:
    """Remove the mark that `expect_signal` made."""
    await run.journal.store.delete(f"{_unsignalled(run.journal)}/{run.execution}.{request}")


async def unsignalled(journal: Journal) -> list[tuple[RunJournal, Position]]:
    """Return the runs and requests whose answers may not have been signalled."""
    names = [name.partition(".") for name in await journal.store.names(_unsignalled(journal))]
    requests = [(execution, Position.parse(request)) for execution, _, request in names]
    return [(journal.run(run), request) for run, request in requests if request and ids.is_execution_id(run)]


def _unsignalled(journal: Journal) -> str:
    return f"{journal.project}/unsignalled"
