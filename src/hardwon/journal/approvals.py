"""The requests for approval that a run has open, and the answers that it has yet to hear of."""

from __future__ import annotations

import time
from dataclasses import dataclass
from typing import Any

from hardwon.core import ids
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
    names = set(await run.names())
    asked = [name.removesuffix(".ask") for name in names if name.endswith(".ask") and ids.RUN_END not in names]
    found = []
    for call in sorted(asked, key=ids.in_order):
        if ids.decision(call) not in names and (ask := await run.need(ids.ask(call), Ask)).until > time.time():
            found.append(
                Approval(call, ask.step, ask.tool, await run.value(ask.arguments), iso(ask.until), ask.warning)
            )
    return found


async def expect_signal(run: RunJournal, request: str) -> None:
    """Note that an answer is about to be written. Workers deliver its signal if its sender is killed first."""
    await run.journal.store.create(f"{_unsignalled(run.journal)}/{run.execution}.{request}", b"")


async def signal_sent(run: RunJournal, request: str) -> None:
    await run.journal.store.delete(f"{_unsignalled(run.journal)}/{run.execution}.{request}")


async def unsignalled(journal: Journal) -> list[tuple[RunJournal, str]]:
    """Return the runs and requests whose answers may not have been signalled."""
    names = [name.partition(".") for name in await journal.store.names(_unsignalled(journal))]
    return [(journal.run(execution), request) for execution, _, request in names if ids.is_execution_id(execution)]


def _unsignalled(journal: Journal) -> str:
    return f"{journal.project}/unsignalled"
