"""A project's journal: its runs, and the markers that it keeps about them. `run_journal` has one run's entries.

The keys in the store are:

store.json                               the store's id and format
<project>/runs/<execution>/<position>    entries, as JSON; `blob.<hash>` holds long text or a file
<project>/open/<execution>               runs whose end housekeeping has not seen yet
<project>/ids/<digest>                   the run that has a workflow id, as Temporal may forget that sooner
<project>/uploads/<execution>            large inputs and those with files, until their run starts
<project>/heirs/<execution>/<derived>    the runs that hold copies of a run that has been deleted
<project>/interrupted/<time>-<digest>    runs whose calls every worker must stop
<project>/erasing/<id>                   the plan of a `forget`, until everything in it is erased
<project>/erased/<execution>             a tombstone, which holds when a run was erased and stops late writes
<project>/unsignalled/<execution>.<at>   an answer or an event whose Temporal signal may not have been sent
<project>/workers/<owner>                a long-running worker, with what it can run

The modules `evals`, `family`, `teachings` and `threads` list their own keys.
"""

from __future__ import annotations

import asyncio
import json
import logging
import time
import uuid
from collections.abc import Awaitable, Callable
from typing import TypeVar

from cachetools import TTLCache
from pydantic import BaseModel, ValidationError

from hardwon.core import ids
from hardwon.core.position import RUN_START, Position
from hardwon.core.records import FORMAT, Record, RunStart
from hardwon.errors import UsageError
from hardwon.journal.cache import Cache
from hardwon.journal.encoding import JournalDamaged as JournalDamaged
from hardwon.journal.run_journal import RunErased as RunErased, RunJournal as RunJournal
from hardwon.journal.stores.base import Store, StoreUnavailable
from hardwon.util.secrets import Scrubber

T = TypeVar("T")
Listener = Callable[[str, Position, Record], None]
"""A function that is called with the execution, the position and the entry after each write."""

log = logging.getLogger("hardwon")


class _StoreMarker(BaseModel, defer_build=True):
    format: int
    id: str


class Journal:
    """The runs of one project in a store."""

    def __init__(self, store: Store, project: str, scrub: Scrubber) -> None:
        self.store = store
        self.project = project
        self.scrub = scrub
        self.listeners: list[Listener] = []
        self.before_write: list[Callable[[RunJournal, Position, Record], Awaitable[None]]] = []
        """Functions that are awaited before each write. If one raises an error, the entry is not written."""
        self.patient = False
        """Whether writes are retried until the store is back. Workers set this, so as not to lose a paid call."""
        self._identity: str | None = None
        self.cache = Cache()
        self.redaction_counts: dict[str, int] = {}
        """The redaction count of each run that `forget` has rewritten, by prefix. It is part of the cache keys."""
        self.recently_not_erased: TTLCache[str, bool] = TTLCache(10_000, ttl=1)

    async def identity(self) -> str:
        """Return an id for this store and project. A store that is new is initialised first."""
        if self._identity is None:
            if (data := await self.store.read("store.json")) is None:
                await self.store.create("store.json", json.dumps({"format": FORMAT, "id": uuid.uuid4().hex}).encode())
                return await self.identity()
            try:
                marker = _StoreMarker.model_validate_json(data)
            except ValidationError:
                raise JournalDamaged(
                    f"store.json in the journal at {self.store.location} is damaged. Restore it from a backup, or "
                    "delete it: ended runs stay readable, but unfinished ones cannot go on."
                ) from None
            self.check_format(marker.format)
            self._identity = f"{marker.id[:12]}/{self.project}"
        return self._identity

    def run(self, execution: str) -> RunJournal:
        return RunJournal(self, self._key("runs", execution), execution)

    async def executions(self) -> list[str]:
        """Return every run's id, newest first."""
        return sorted(await self._listed("runs"), key=ids.started_ms, reverse=True)

    async def open_executions(self) -> list[str]:
        """Return the runs whose end housekeeping has not seen yet."""
        return await self._listed("open")

    async def is_open(self, execution: str) -> bool:
        return await self.store.read(self._key("open", execution)) is not None

    async def mark_open(self, execution: str) -> None:
        await self._create(self._key("open", execution), b"")

    async def mark_reconciled(self, execution: str) -> None:
        """Remove a run from the open runs, once housekeeping has seen its workflow end."""
        await self.store.delete(self._key("open", execution))

    async def note_id(self, start: RunStart) -> None:
        """Record which run has a workflow id.

        A retry takes over the id of the run that it retries, because the retry will be pruned later than that run.
        """
        if start.workflow_id != start.execution:
            if start.derivation == "retry":
                await self._release_id(start.workflow_id, start.derived_from or "")
            await self._create(self._id_key(start.workflow_id), start.execution.encode())

    async def run_with_id(self, workflow_id: str) -> RunStart | None:
        """Return the start entry of the run that has a workflow id, if there is such a run."""
        if (data := await self.store.read(key := self._id_key(self.scrub(workflow_id)))) is None:
            return None
        if not ids.is_execution_id(execution := data.decode(errors="replace")):
            raise JournalDamaged(
                f"{key} in the journal at {self.store.location} is damaged, so the run with the id {workflow_id!r} "
                "is not known. Restore it from a backup, or delete it to let that id start a new run."
            )
        return await self.run(execution).get(RUN_START, RunStart, fresh=True)

    async def upload(self, execution: str, data: bytes) -> None:
        """Store an input that is too large to send through Temporal."""
        await self.identity()
        await self._create(self._key("uploads", execution), data)

    async def uploaded(self, execution: str) -> bytes | None:
        return await self.store.read(self._key("uploads", execution))

    async def uploads(self) -> list[str]:
        return await self._listed("uploads")

    async def discard_upload(self, execution: str) -> None:
        await self.store.delete(self._key("uploads", execution))

    async def erase(self, execution: str) -> None:
        """Delete a run's entries, and free its workflow id."""
        run = self.run(execution)
        try:
            if (start := await run.get(RUN_START, RunStart)) and start.workflow_id != execution:
                await self._release_id(start.workflow_id, execution)
        except JournalDamaged:
            for name in await self.store.names(f"{self.project}/ids"):
                if await self.store.read(key := f"{self.project}/ids/{name}") == execution.encode():
                    await self.store.delete(key)
        await run.delete()

    async def mark_erased(self, execution: str) -> None:
        """Write a run's tombstone, after which writes to the run are refused."""
        await self._create(self._key("erased", execution), b"%d" % time.time())

    async def is_erased(self, execution: str) -> bool:
        return await self.store.read(self._key("erased", execution)) is not None

    async def tombstones(self) -> dict[str, int]:
        """Return when each erased run was erased. For a damaged tombstone, the run's start time is used."""
        found = {}
        for execution in await self._listed("erased"):
            data = await self.store.read(self._key("erased", execution))
            found[execution] = int(data) if data and data.isdigit() else ids.started_ms(execution) // 1000
        return found

    async def remove_tombstone(self, execution: str) -> None:
        await self.store.delete(self._key("erased", execution))

    async def note_derived_runs(self, execution: str) -> None:
        """Record which runs hold copies of a run, so that `forget` can find them after that run is deleted."""
        for derived in await self.run(execution).derived_runs():
            await self._create(f"{self._key('heirs', execution)}/{derived}", b"")

    async def noted_derived_runs(self) -> dict[str, list[str]]:
        """Return, for each deleted run, the runs that were recorded as holding copies of it."""
        return {run: await self._listed(f"heirs/{run}") for run in await self._listed("heirs")}

    async def discard_derived_runs(self, execution: str) -> None:
        await self.store.delete_under(self._key("heirs", execution))

    def _key(self, area: str, execution: str) -> str:
        if not ids.is_execution_id(execution):
            raise UsageError(f"{execution[:80]!r} is not an execution id. `hardwon list` shows them.")
        return f"{self.project}/{area}/{execution}"

    def _id_key(self, workflow_id: str) -> str:
        return f"{self.project}/ids/{ids.digest(workflow_id)}"

    async def _release_id(self, workflow_id: str, execution: str) -> None:
        """Free a workflow id if this execution has it, or if its record is damaged."""
        key = self._id_key(workflow_id)
        if (data := await self.store.read(key)) is None:
            return
        holder = data.decode(errors="replace")
        if holder == execution or not ids.is_execution_id(holder):
            await self.store.delete(key)

    async def _listed(self, area: str) -> list[str]:
        return [name for name in await self.store.names(f"{self.project}/{area}") if ids.is_execution_id(name)]

    async def _create(self, key: str, data: bytes) -> bool:
        return await self.retry_outages(lambda: self.store.create(key, data))

    async def retry_outages(self, work: Callable[[], Awaitable[T]]) -> T:
        """Await `work`. If this journal is `patient`, try again for as long as the store is unavailable."""
        while True:
            try:
                return await work()
            except StoreUnavailable as error:
                if not self.patient:
                    raise
                log.warning("%s Trying again.", error)
                await asyncio.sleep(2)

    def check_format(self, found: int) -> None:
        """Raise UsageError if the journal was written in a newer format than this release reads."""
        if found > FORMAT:
            raise UsageError(
                f"The journal at {self.store.location} has format {found}, and this hardwon reads up to "
                f"{FORMAT}. Upgrade hardwon."
            )
