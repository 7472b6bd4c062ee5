"""Thread, through which a caller reads a conversation."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from hardwon.client.inputs import check_id
from hardwon.core.position import RUN_END, Kind, in_order
from hardwon.core.records import Ask, Decision, RunEnd, RunStart
from hardwon.errors import UsageError
from hardwon.journal.journal import Journal, RunJournal
from hardwon.journal.locks import RunLocks
from hardwon.journal.threads import ThreadRecord, messages_from
from hardwon.util.concurrency import gather_in_batches
from hardwon.util.text import iso, well_formed
from hardwon.views.status import RunStatus, read_state
from hardwon.worker.services import Services

Role = Literal["user", "assistant"]


@dataclass(frozen=True)
class ThreadMessage:
    """What the user or the assistant said in a thread."""

    role: Role
    content: str
    run: str | None = None
    """The execution id of the run that handled the message, or None if it was imported."""
    status: RunStatus | None = None
    """That run's status."""
    time: str | None = None
    files: tuple[str, ...] = ()
    """The names of the files that came with the message."""


@dataclass(frozen=True)
class Thread:
    """A reference to one conversation. `Client.thread` returns one."""

    id: str
    _journal: Journal
    _locks: RunLocks

    async def messages(self, *, limit: int | None = None, scope: str | None = None) -> list[ThreadMessage]:
        """Return the messages, oldest first, or only the newest `limit` of them. A queued message is not among them.

        With `scope`, a thread of any other scope has no messages.
        """
        if limit is not None and limit < 1:
            raise UsageError("The limit must be at least 1. Leave it out to get every message.")
        await self._journal.identity()
        thread = await ThreadRecord.named(self._journal, self.id)
        latest = await thread.latest()
        if latest is None or scope not in (None, latest.scope):
            return []
        newest_first: list[ThreadMessage] = []
        unread: list[RunStart] = []

        async def read() -> None:
            for messages in await gather_in_batches(self._messages_of, unread):
                newest_first.extend(reversed(messages))
            unread.clear()

        # A run usually has two messages, so the runs that should fill the limit are read together.
        known = await thread.newest_starts(limit and (limit + 1) // 2)
        async for start in messages_from(self._journal, latest.execution, known):
            unread.append(start)
            if limit and len(newest_first) + 2 * len(unread) >= limit:
                await read()
                if len(newest_first) >= limit:
                    break
        await read()
        return newest_first[:limit][::-1]

    async def _messages_of(self, start: RunStart) -> list[ThreadMessage]:
        run = self._journal.run(start.execution)
        end = await run.get(RUN_END, RunEnd)
        status = (await read_state(run, end, self._locks)).status
        found = [ThreadMessage(**imported) for imported in (await run.value(start.history) if start.history else ())]
        files = tuple(file.name for file in start.files if file.blob not in start.file_runs)
        found.append(
            ThreadMessage("user", await run.text(start.request), run.execution, status, iso(start.time), files)
        )
        for role, text, moment in await _questions_and_answers(run):
            found.append(ThreadMessage(role, text, run.execution, status, iso(moment)))
        if end and end.answer:
            found.append(ThreadMessage("assistant", await run.text(end.answer), run.execution, status, iso(end.time)))
        return found


async def _questions_and_answers(run: RunJournal) -> list[tuple[Role, str, float]]:
    """Return the questions that a run asked and the answers that it got, each with its time, in the order of asking."""
    found: list[tuple[Role, str, float]] = []
    asks = {at.parent: await run.need(at, Ask) for at in in_order(await run.positions()) if at.kind is Kind.ASK}
    for request, ask in sorted(asks.items(), key=lambda item: item[1].time):
        if ask.question:
            found.append(("assistant", await run.text(ask.question), ask.time))
            if (decision := await run.get(request.decision, Decision)) and decision.value:
                answer = await run.value(decision.value)
                found.append(
                    ("user", answer if isinstance(answer, str) else await run.text(decision.value), decision.time)
                )
    return found


def open_thread(services: Services, id: str, journal: Journal | None = None) -> Thread:
    """Return a project's thread. Reading it needs only the journal."""
    check_id(id)
    return Thread(well_formed(id), journal or services.open_journal(), RunLocks(services.settings))
