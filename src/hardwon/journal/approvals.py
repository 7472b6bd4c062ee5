"""The requests for approval that a run has open, and the answers that it has yet to hear of."""

from __future__ import annotations

import time
from dataclasses import dataclass
from typing import Any

from hardwon.core import ids
from hardwon.core.position import RUN_END, Kind, Position, in_order
from hardwon.core.records import Ask
from hardwon.journal.journal import Journal, RunJournal
from hardwon.util.text import iso


@dataclass(frozen=True)
class Approval:
    call: str
    """What names it to `approve` and `reject`."""
    step: str
    tool: str | None
    """None if the step as a whole waits."""
    arguments: dict[str, Any]
    expires: str
    warning: str


async def waiting(run: RunJournal) -> list[Approval]:
    names = await run.positions()
    asked = [name.parent for name in names if name.kind is Kind.ASK and RUN_END not in names]
    found = []
    for call in in_order(asked):
        if call.decision not in names and (ask := await run.need(call.ask, Ask)).until > time.time():
            found.append(
                Approval(call, ask.step, ask.tool, await run.value(ask.arguments), iso(ask.until), ask.warning)
            )
    return found


async def expect_signal(run: RunJournal, request: Position) -> None:
    """Note that an answer is about to be written. Workers deliver its signal if its sender is killed first."""
    await run.journal.store.create(f"{_unsignalled(run.journal)}/{run.execution}.{request}", b"")


async def signal_sent(run: RunJournal, request: Position) -> None:
    await run.journal.store.delete(f"{_unsignalled(run.journal)}/{run.execution}.{request}")


async def unsignalled(journal: Journal) -> list[tuple[RunJournal, Position]]:
    """Return the runs and requests whose answers may not have been signalled."""
    names = [name.partition(".") for name in await journal.store.names(_unsignalled(journal))]
    requests = [(execution, Position.parse(request)) for execution, _, request in names]
    return [(journal.run(run), request) for run, request in requests if request and ids.is_execution_id(run)]


def _unsignalled(journal: Journal) -> str:
    return f"{journal.project}/unsignalled"
