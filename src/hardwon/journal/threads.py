"""The record of a thread: which runs are its messages, and which messages wait for their turn. It holds no message.

<project>/threads/<digest>/messages/<number>    the execution that began as this message
<project>/threads/<digest>/queue/<execution>    the workflow id of a message that has not begun
<project>/threads/<digest>/dropped/<execution>  a message that never began, whose input Temporal may still hold
<project>/threads/<digest>/answers/<digest>     for a workflow id, the run whose question that message answered

A message begins by creating the next number, after the run with the last number has ended. So only one runs at a time.
Each run names the message before it in `RunStart.previous`.
"""

from __future__ import annotations

import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import suppress

from hardwon.core import ids
from hardwon.core.inputs import RunInput
from hardwon.core.position import RETRIED, RUN_START
from hardwon.core.records import Retried, RunStart
from hardwon.errors import UsageError
from hardwon.journal.journal import Journal, JournalDamaged
from hardwon.util.concurrency import gather_in_batches

_KEEP_QUEUED_FOR = 30 * 86400
"""Seconds for which a queued message keeps its thread from being deleted."""


class ThreadRecord:
    """Reads and writes one thread's record."""

    def __init__(self, journal: Journal, digest: str, id: str = "") -> None:
        self.id = id
        self._journal = journal
        self._store = journal.store
        self._prefix = f"{journal.project}/threads/{digest}"
        self.first: str | None = None
        """A run that had no thread when it began. It is this thread's first message if none is recorded yet."""

    @staticmethod
    async def named(journal: Journal, id: str) -> ThreadRecord:
        """Return the thread with an id. The id of a run names that run's thread."""
        id = journal.scrub(id)
        start = await read_start(journal, id)
        if start:
            id = start.thread or await _first_attempt(journal, start)
        thread = ThreadRecord(journal, ids.digest(id), id)
        thread.first = start.execution if start and not start.thread else None
        return thread

    @staticmethod
    async def of_input(journal: Journal, given: RunInput) -> ThreadRecord | None:
        """Return the thread that an input is a message to, if it is one."""
        id = given.thread or given.continues
        return await ThreadRecord.named(journal, id) if id else None

    @staticmethod
    async def all(journal: Journal) -> list[ThreadRecord]:
        return [ThreadRecord(journal, name) for name in await journal.store.names(f"{journal.project}/threads")]

    async def adopt(self, execution: str) -> None:
        """Make a run the first message, unless the thread has one."""
        await self.claim(0, execution)

    async def numbers(self) -> list[int]:
        """Return the numbers of the messages that have begun, newest first."""
        names = await self._store.names(f"{self._prefix}/messages")
        return sorted((int(name) for name in names if name.isdecimal()), reverse=True)

    async def execution_at(self, number: int) -> str:
        """Return the execution with a number, or "" if its record is gone or damaged."""
        execution = await self._read(f"messages/{number}")
        return execution if ids.is_execution_id(execution) else ""

    async def claim(self, number: int, execution: str) -> bool:
        """Take a number for a run, and return whether the run has it."""
        return await self._create(f"messages/{number}", execution) or await self.execution_at(number) == execution

    async def latest(self) -> RunStart | None:
        """Return the start of the newest message that is stored, or that of its newest retry."""
        start = None
        for number in await self.numbers():
            if start := await read_start(self._journal, await self.execution_at(number)):
                break
        start = start or await read_start(self._journal, self.first)
        while start and (retry := await read_start(self._journal, await retry_of(self._journal, start.execution))):
            start = retry
        return start

    async def newest_starts(self, count: int | None) -> dict[str, RunStart]:
        """Read the starts of the newest `count` messages, or of all, together. Damaged ones are left out."""

        async def read(number: int) -> RunStart | None:
            with suppress(JournalDamaged):
                return await read_start(self._journal, await self.execution_at(number))
            return None

        starts = await gather_in_batches(read, (await self.numbers())[:count])
        return {start.execution: start for start in starts if start}

    async def enqueue(self, execution: str, workflow_id: str) -> bool:
        """Add a message to the queue, and return False if it was there already."""
        key = f"queue/{execution}"
        return not await self._read(key) and await self._create(key, self._journal.scrub(workflow_id))

    async def dequeue(self, execution: str) -> None:
        await self._store.delete(f"{self._prefix}/queue/{execution}")

    async def drop(self, execution: str) -> None:
        """Take a message that will not begin out of the queue, and note it for `forget`."""
        await self._create(f"dropped/{execution}", "")
        await self.dequeue(execution)

    async def dropped(self) -> list[str]:
        return await self._store.names(f"{self._prefix}/dropped")

    async def queue(self) -> list[str]:
        """Return the executions in the queue, in the order in which they were sent."""
        queued = filter(ids.is_execution_id, await self._store.names(f"{self._prefix}/queue"))
        return sorted(queued, key=lambda execution: (ids.started_ms(execution), execution))

    async def queued_workflow(self, execution: str) -> str:
        """Return the workflow id of a queued message, or "" if it is not in the queue."""
        return await self._read(f"queue/{execution}")

    async def note_answer(self, workflow_id: str, execution: str, digest: str) -> None:
        """Record that the message with a workflow id and a digest was the answer to a run's question."""
        await self._create(f"answers/{ids.digest(workflow_id)}", f"{execution} {digest}")

    async def answered_by(self, workflow_id: str, digest: str) -> RunStart | None:
        """Return the start of the run whose question a message answered, if it did.

        Raises UsageError if another message with the same workflow id did.
        """
        execution, _, first = (await self._read(f"answers/{ids.digest(workflow_id)}")).partition(" ")
        if (start := await read_start(self._journal, execution)) and first != digest:
            raise UsageError(f"The id {workflow_id!r} is taken by a different request. Choose another id.")
        return start

    async def has_queued_messages(self) -> bool:
        """Return whether a message waits, judging by the journal alone."""
        for execution in await self.queue():
            if await self._journal.is_erased(execution) or await self._journal.run(execution).stored(RUN_START):
                await self.dequeue(execution)
            elif time.time() - ids.started_ms(execution) / 1000 < _KEEP_QUEUED_FOR:
                return True
        return False

    async def delete(self) -> None:
        await self._store.delete_under(self._prefix)

    async def _read(self, key: str) -> str:
        return (await self._store.read(f"{self._prefix}/{key}") or b"").decode(errors="replace")

    async def _create(self, key: str, text: str) -> bool:
        return await self._journal.retry_outages(lambda: self._store.create(f"{self._prefix}/{key}", text.encode()))


async def read_start(journal: Journal, execution: str | None) -> RunStart | None:
    """Return the start of a run, or None if no such run is stored now."""
    if execution and ids.is_execution_id(execution):
        return await journal.run(execution).get(RUN_START, RunStart, fresh=True)
    return None


async def retry_of(journal: Journal, execution: str) -> str | None:
    """Return the execution that retried a failed run, if one did."""
    retried = await journal.run(execution).get(RETRIED, Retried, fresh=True)
    return retried.execution if retried and not retried.superseded else None


async def previous_message(journal: Journal, start: RunStart) -> str | None:
    """Return the execution of the message before a run's. Release 0.1 recorded only what a run was derived from."""
    run: RunStart | None = start
    while run and not run.previous and run.lineage is None and run.derivation in ("retry", "fork"):
        run = await read_start(journal, run.derived_from)
    if run is None:
        return None
    return run.previous or (run.derived_from if run.derivation == "follow-up" else None)


async def messages_from(
    journal: Journal, execution: str | None, known: Mapping[str, RunStart] | None = None
) -> AsyncIterator[RunStart]:
    """Yield the start of a message and those of the messages before it, newest first, as far as they are stored.

    `known` has starts that the caller has just read.
    """
    while start := (known or {}).get(execution or "") or await read_start(journal, execution):
        yield start
        execution = await previous_message(journal, start)


def require_scope(given: RunInput, latest: RunStart | None) -> None:
    """Raise UsageError if a message names a scope other than its thread's."""
    if latest and given.scope not in (None, latest.scope):
        if given.continues:
            raise UsageError(f"{given.continues} is not a run of the scope {given.scope!r}. Follow up one that is.")
        raise UsageError(f"The thread {given.thread!r} is not of the scope {given.scope!r}. Choose another id.")


async def runs_to_keep(journal: Journal, is_old: Callable[[str], Awaitable[bool]]) -> set[str]:
    """Return the runs of the threads that live on, because their newest run is not old or a message is queued."""
    kept: set[str] = set()
    for thread in await ThreadRecord.all(journal):
        pending: list[str | None] = []
        with suppress(JournalDamaged):
            latest = await thread.latest()
            if latest and (not await is_old(latest.execution) or await thread.has_queued_messages()):
                pending.append(latest.execution)
        while pending:
            if (execution := pending.pop()) and execution not in kept:
                kept.add(execution)
                with suppress(JournalDamaged):
                    if start := await read_start(journal, execution):
                        pending += [start.previous, start.derived_from]
    return kept


async def prune_threads(journal: Journal) -> None:
    """Delete the records of threads that have no stored run and no queued message."""

    async def prune(thread: ThreadRecord) -> None:
        with suppress(JournalDamaged):
            # A message leaves the queue after its start is written, so the queue is read first.
            if not await thread.has_queued_messages() and await thread.latest() is None:
                await thread.delete()

    await gather_in_batches(prune, await ThreadRecord.all(journal))


async def _first_attempt(journal: Journal, start: RunStart) -> str:
    """Return the run that a retry goes back to, through any number of retries. Any other run is its own."""
    run: RunStart | None = start
    execution = start.execution
    while run and run.derivation == "retry" and run.derived_from:
        execution, run = run.derived_from, await read_start(journal, run.derived_from)
    return execution
