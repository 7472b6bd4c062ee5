"""Carrying out a `forget`. What it is to erase is written down first, so that any process can finish it."""

from __future__ import annotations

import logging
import time
from contextlib import suppress
from dataclasses import dataclass, field

from temporalio.client import Client

from hardwon.core.payloads import Pruned
from hardwon.core.position import RUN_END, RUN_START
from hardwon.core.records import Record, RunStart
from hardwon.erasure.quotations import Redaction, Sources
from hardwon.graph import deletion
from hardwon.graph.graph import Graph
from hardwon.journal.encoding import JournalDamaged, decode, encode
from hardwon.journal.family import prune_families
from hardwon.journal.journal import Journal, RunErased
from hardwon.journal.run_tree import read_starts, salvage
from hardwon.temporal import lookup

_ABANDONED_AFTER = 30
"""Seconds for which housekeeping leaves an erasure to the command that began it."""

log = logging.getLogger("hardwon")


@dataclass
class Forgotten(Pruned):
    histories: int = 0
    redacted: list[str] = field(default_factory=list)
    """The other runs from whose records a quotation was taken."""


class Erasure(Record):
    id: str
    time: float
    scope: str | None
    runs: dict[str, str]
    """Executions, with their workflow ids where those are known."""
    histories: list[tuple[str, str]]
    """Temporal's workflow ids and run ids."""
    sources: Sources
    quoting: list[str] | None = None
    """Once the runs themselves are gone: the others that still quote them."""


@dataclass
class Eraser:
    temporal: Client
    journal: Journal
    graph: Graph | None
    counts: Forgotten = field(default_factory=Forgotten)
    left: dict[str, str] = field(default_factory=dict)
    """The runs that still hold text, each with a sentence on why and on what removes it."""

    async def begin(self, erasure: Erasure) -> None:
        await self.journal.store.create(self._key(erasure.id), encode(erasure.id, erasure.model_dump()))

    async def unfinished(self) -> list[Erasure]:
        found = []
        for name in await self.journal.store.names(f"{self.journal.project}/erasing"):
            if (data := await self.journal.store.read(self._key(name))) is None:
                continue
            try:
                found.append(decode(name, name, data, Erasure.model_validate_json))
            except JournalDamaged:
                log.warning("The record of an unfinished `hardwon forget` was damaged. Run that command again.")
                await self.journal.store.delete(self._key(name))
        return found

    async def finish_abandoned(self) -> None:
        for erasure in await self.unfinished():
            if erasure.quoting is not None or time.time() - erasure.time > _ABANDONED_AFTER:
                await self.finish(erasure)

    async def finish(self, erasure: Erasure) -> None:
        """Erase what can be erased now. Each part can be repeated."""
        if erasure.quoting is None:
            await self._erase_runs(erasure)
        # The lessons are gone by now, so no run is given them after this search.
        quoting = await self._redact_all(erasure.sources, erasure.quoting)
        if not quoting:
            await self.journal.store.delete(self._key(erasure.id))
        elif quoting != erasure.quoting:
            rest = erasure.model_copy(update={"quoting": quoting})
            await self.journal.store.replace(self._key(erasure.id), encode(erasure.id, rest.model_dump()))

    async def _erase_runs(self, erasure: Erasure) -> None:
        journal, counts = self.journal, self.counts
        for execution in erasure.runs:
            await journal.mark_erased(execution)
        for workflow_id, run_id in erasure.histories:
            if history := await lookup.describe(self.temporal, workflow_id, run_id):
                counts.histories += await lookup.delete(self.temporal, history)
        stored = set(await journal.executions())
        for execution in erasure.runs:
            for late in set(await journal.run(execution).derived_runs()) - erasure.runs.keys():
                await journal.note_heirs(execution)
                self.left[late] = f"{late} began with a copy meanwhile. Once it has ended, run `hardwon forget {late}`."
            await journal.erase(execution)
            await journal.discard_upload(execution)
            await journal.mark_reconciled(execution)
            counts.journals += execution in stored
        await prune_families(journal)
        if self.graph:
            await deletion.erase_executions(self.graph, list(erasure.runs), counts)
            if erasure.scope:
                await deletion.delete_patterns(self.graph, "patterns_of_scope", counts, scope=erasure.scope)

    async def _redact_all(self, sources: Sources, known: list[str] | None) -> list[str]:
        """Return the runs that still quote the sources. With `known`, only those and their copies are searched."""
        if not sources.executions:
            return []
        if known is None:
            suspects = [
                execution
                async for execution, start in read_starts(self.journal)
                if start is None or start.redactions % 2 or sources.may_be_quoted_in(start)
            ]
        else:
            suspects = list(known)
            for execution in suspects:
                suspects += set(await self.journal.run(execution).derived_runs()) - set(suspects)
        quoting = []
        for execution in suspects:
            with suppress(RunErased):
                if obstacle := await self._redact(execution, sources):
                    self.left[execution] = f"{execution} was given a quotation, and {obstacle}"
                    quoting.append(execution)
        return quoting

    async def _redact(self, execution: str, sources: Sources) -> str | None:
        """Take the quotations out of one run, or return what stands in the way."""
        run = self.journal.run(execution)
        entries, damaged = await salvage(run)
        start, redaction = entries.get(RUN_START), Redaction(run, sources, entries)
        is_damaged = f"its journal is damaged. Erase it with `hardwon forget {execution}`."
        try:
            found = await redaction.find() or (isinstance(start, RunStart) and start.redactions % 2 == 1)
            for position in damaged:
                data = await run.stored(position) or b""
                found = found or any(source.encode() in data for source in sources.executions)
            if not found:
                return None
            if not damaged and RUN_END not in entries and execution in await self.journal.open_executions():
                return f"has not ended. Wait for it or run `hardwon cancel {execution}`, and then this command again."
            if damaged or not isinstance(start, RunStart) or RUN_END not in entries:
                return is_damaged
            if await redaction.changes_result():
                for history in await lookup.runs_of(self.temporal, start.workflow_id, execution):
                    self.counts.histories += await lookup.delete(self.temporal, history)
            await redaction.apply(self.graph, start)
        except JournalDamaged:
            return is_damaged
        if await self.journal.is_erased(execution):  # by another `forget`, while it was rewritten
            await self.journal.erase(execution)
        self.counts.redacted.append(execution)
        return None

    def _key(self, id: str) -> str:
        return f"{self.journal.project}/erasing/{id}"
