"""Erases runs and lessons for `hardwon forget`, from Temporal, the journal and the graph.

The list of what to erase is stored first, so that any process can finish an erasure that was interrupted.
"""

from __future__ import annotations

import logging
import time
import uuid
from contextlib import suppress
from dataclasses import dataclass, field

from pydantic import Field
from temporalio.client import Client

from hardwon.core import ids, queues
from hardwon.core.payloads import Pruned
from hardwon.core.position import RUN_END, RUN_START, Kind, Position
from hardwon.core.records import Attempt, Mark, Record, RunStart
from hardwon.erasure import taught
from hardwon.erasure.quotations import NO_SOURCES, QuotationRemover, Sources, describe_lesson
from hardwon.graph import deletion
from hardwon.graph.graph import KINDS, Graph
from hardwon.journal import interruptions
from hardwon.journal.encoding import JournalDamaged, decode, encode
from hardwon.journal.family import prune_families
from hardwon.journal.journal import Journal, RunErased
from hardwon.journal.run_tree import read_starts, salvage
from hardwon.journal.teachings import TeachingStore
from hardwon.journal.threads import prune_threads
from hardwon.learning.index import Index
from hardwon.learning.teachings import drop_edits_of_deleted_lessons
from hardwon.temporal import lookup
from hardwon.util.concurrency import NESTED_BATCH, gather_in_batches

_ABANDONED_AFTER = 30
"""Seconds that housekeeping waits before it takes an erasure over from the command that began it."""

log = logging.getLogger("hardwon")


@dataclass
class Forgotten(Pruned):
    """Counts of what `forget` deleted."""

    histories: int = 0
    examples: int = 0
    redacted: list[str] = field(default_factory=list)
    """The other runs from which a quotation was removed."""


class Erasure(Record):
    """The stored plan of one `forget`. It stays in the journal until everything in it has been erased."""

    id: str
    time: float
    scope: str | None
    runs: dict[str, str]
    """The execution ids to erase, each with its workflow id if that is known."""
    histories: list[tuple[str, str]]
    """The workflow id and the run id of each Temporal history to delete."""
    sources: Sources
    lesson: str | None = None
    """The id of the lesson to erase, if this erasure is of a lesson and not of runs."""
    taught: dict[str, str] = Field(default={})
    """The records of what was taught, each with the id of what is erased from it. That may be the record's own id."""
    quoting: list[str] | None = None
    """The other runs that still quote the erased runs. It is None until the erased runs themselves are gone."""


@dataclass
class Eraser:
    """Carries out erasures, and counts what it deleted and what it could not."""

    temporal: Client
    journal: Journal
    index: Index | None
    counts: Forgotten = field(default_factory=Forgotten)
    left: dict[str, str] = field(default_factory=dict)
    """The runs that still hold erased text, each with a message that says why and how to remove the text."""

    @property
    def graph(self) -> Graph | None:
        return self.index.graph if self.index else None

    async def begin(self, erasure: Erasure) -> None:
        """Store an erasure's plan. Nothing is deleted yet."""
        await self.journal.store.create(self._key(erasure.id), encode(erasure.id, erasure.model_dump()))

    async def erase_lesson(self, id: str) -> bool:
        """Erase a lesson, an example or feedback, also from the runs that were given it. Return whether it exists."""
        erasures = [earlier for earlier in await self.unfinished() if earlier.lesson == id]
        records = await taught.of_item(self.index, self.journal, id)
        sources = await describe_lesson(self.graph, id) if self.graph else None
        if sources or records:
            erasure = Erasure(
                id=uuid.uuid4().hex,
                time=time.time(),
                scope=None,
                runs={},
                histories=[],
                sources=await taught.with_quotations(sources or NO_SOURCES, self.journal, records),
                lesson=id,
                taught=records,
            )
            await self.begin(erasure)
            erasures.insert(0, erasure)
        for erasure in erasures:
            await self.finish(erasure)
        return bool(erasures)

    async def unfinished(self) -> list[Erasure]:
        """Return the erasures that were begun and not finished. A damaged plan is logged and dropped."""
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
        """Continue the erasures that no command is working on any more."""
        for erasure in await self.unfinished():
            if erasure.quoting is not None or time.time() - erasure.time > _ABANDONED_AFTER:
                await self.finish(erasure)

    async def finish(self, erasure: Erasure) -> None:
        """Erase as much of an erasure as can be erased now. It is safe to call this again."""
        if erasure.quoting is None:
            await self._erase_runs(erasure)
        # The erased runs' lessons are gone by now, so no run can be given them after this search.
        quoting = await self._redact_all(erasure.sources, erasure.quoting)
        if not quoting:
            await self.journal.store.delete(self._key(erasure.id))
        elif quoting != erasure.quoting:
            rest = erasure.model_copy(update={"quoting": quoting})
            await self.journal.store.replace(self._key(erasure.id), encode(erasure.id, rest.model_dump()))

    async def _erase_runs(self, erasure: Erasure) -> None:
        journal, counts = self.journal, self.counts

        async def stop(execution: str) -> None:
            await journal.mark_erased(execution)
            if await journal.is_open(execution) and not await journal.run(execution).stored(RUN_END):
                await interruptions.add(journal, execution)  # it was terminated, and a call may still be running

        await gather_in_batches(stop, erasure.runs)
        for workflow_id, run_id in erasure.histories:
            if history := await lookup.describe(self.temporal, workflow_id, run_id):
                counts.histories += await lookup.delete(self.temporal, history)
        stored = set(await journal.executions())

        async def delete(execution: str) -> None:
            for late in set(await journal.run(execution).derived_runs()) - erasure.runs.keys():
                await journal.note_derived_runs(execution)
                self.left[late] = f"{late} copied the run meanwhile. Once it has ended, run `hardwon forget {late}`."
            await self._erase_activity_histories(execution)
            await journal.erase(execution)
            await journal.discard_upload(execution)
            await journal.mark_reconciled(execution)
            counts.journals += execution in stored

        await gather_in_batches(delete, erasure.runs, NESTED_BATCH)
        await prune_families(journal)
        await prune_threads(journal)
        # Feedback may have come since the plan was made. The tombstones refuse any that comes from now on.
        records = erasure.taught | {id: id for id in await taught.of_runs(journal, erasure.runs)}
        if self.graph:
            await deletion.erase_executions(self.graph, list(erasure.runs), counts)
            if erasure.lesson:
                await self._mark_erased_lesson(self.graph, erasure.lesson)
                await deletion.delete_patterns(self.graph, "patterns_of_lesson", counts, id=erasure.lesson)
            if erasure.scope:
                await deletion.delete_patterns(self.graph, "patterns_of_scope", counts, scope=erasure.scope)
        counts.examples += await taught.erase(self.index, journal, records, set(records.values()))
        if self.graph:
            await drop_edits_of_deleted_lessons(self.graph, journal)

    async def _erase_activity_histories(self, execution: str) -> None:
        """Delete the workflows in which a run called the user's activities. They hold the arguments and results."""
        run = self.journal.run(execution)
        attempts = [position for position in await run.positions() if position.kind is Kind.ATTEMPT]

        async def erase(position: Position) -> None:
            try:
                attempt = await run.get(position, Attempt)
                workflow = attempt.workflow if attempt else None
            except JournalDamaged:
                workflow = queues.activity_workflow(execution, position)
            history = await lookup.describe(self.temporal, workflow) if workflow else None
            if history and await lookup.delete(self.temporal, history):
                self.counts.histories += 1

        await gather_in_batches(erase, (attempt for attempt in attempts if attempt.parent.kind is Kind.TOOL_CALL))

    async def _mark_erased_lesson(self, graph: Graph, id: str) -> None:
        """Note in each run that taught a lesson that the lesson is erased, so that `rebuild` leaves it out."""
        query = ["patterns_of_lesson", "RETURN n.id AS id, n.executionId AS run"]
        for kind in KINDS:
            for row in await graph.run_parts(query, kind, id=id):
                run = self.journal.run(row["run"]) if ids.is_execution_id(row["run"] or "") else None
                if run and await run.stored(RUN_START):
                    with suppress(RunErased):
                        await run.claim(Position.erased_lesson(row["id"]), Mark())

    async def _redact_all(self, sources: Sources, known: list[str] | None) -> list[str]:
        """Remove the quotations from other runs, and return the runs that still hold some.

        With `known`, only those runs and their copies are searched.
        """
        if not sources.ids:
            return []
        if known is None:
            suspects = [
                execution
                async for execution, start in read_starts(self.journal)
                if start is None or _was_interrupted(start) or sources.may_be_quoted_in(start)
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
        """Remove the quotations from one run.

        Return None on success, and otherwise the reason why it cannot be done.
        """
        run = self.journal.run(execution)
        entries, damaged = await salvage(run)
        start, remover = entries.get(RUN_START), QuotationRemover(run, sources, entries)
        damage_advice = f"its journal is damaged. Erase it with `hardwon forget {execution}`."
        try:
            found = await remover.find() or (isinstance(start, RunStart) and _was_interrupted(start))
            for position in damaged:
                data = await run.stored(position) or b""
                found = found or any(source.encode() in data for source in sources.ids)
            if not found:
                return None
            if not damaged and RUN_END not in entries and execution in await self.journal.open_executions():
                return f"has not ended. Wait for it or run `hardwon cancel {execution}`, and then this command again."
            if damaged or not isinstance(start, RunStart) or RUN_END not in entries:
                return damage_advice
            if await remover.changes_result():
                for history in await lookup.runs_of(self.temporal, start.workflow_id, execution):
                    self.counts.histories += await lookup.delete(self.temporal, history)
            if (given := await TeachingStore(self.journal).feedback_on(execution)) and remover.is_quoted_in(given):
                items = {example.id for example in given.examples} | {pattern.id for pattern in given.patterns}
                await taught.erase(self.index, self.journal, [given.id], items)
            await remover.apply(self.graph, start)
        except JournalDamaged:
            return damage_advice
        if await self.journal.is_erased(execution):  # another `forget` erased this run during the rewrite
            await self.journal.erase(execution)
        self.counts.redacted.append(execution)
        return None

    def _key(self, id: str) -> str:
        return f"{self.journal.project}/erasing/{id}"


def _was_interrupted(start: RunStart) -> bool:
    """Return whether a removal of quotations from this run began and did not finish."""
    return start.redactions % 2 == 1
