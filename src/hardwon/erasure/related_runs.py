"""Finds the runs that hold the text of a given run or scope, even if some records were pruned or are damaged."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field

from hardwon.core import ids
from hardwon.core.position import RUN_START, Kind
from hardwon.core.records import DEFAULT_SCOPE, RunStart, StepBegin, StepEnd
from hardwon.erasure.quotations import sets_scopes
from hardwon.journal.journal import Journal, JournalDamaged
from hardwon.journal.run_tree import read_starts, salvage
from hardwon.util.concurrency import NESTED_BATCH, gather_in_batches


@dataclass
class RelatedRuns:
    """An index of a project's runs by scope, and by the runs whose text they copied."""

    journal: Journal
    workflow_ids: dict[str, str] = field(default_factory=dict)
    """The workflow id of each run whose start entry can be read."""
    by_scope: defaultdict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    copies: defaultdict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    """For each run, the runs that hold a copy of its text."""
    unplaced: set[str] = field(default_factory=set)
    """The damaged runs whose scope cannot be read."""

    @staticmethod
    async def read(journal: Journal) -> RelatedRuns:
        """Build the index from the journal's runs, its notes on deleted runs, and its uploaded inputs."""
        related, stored = RelatedRuns(journal), set(await journal.executions())
        to_read_whole = []
        async for execution, start in read_starts(journal):
            if start:
                related._add_start(start)
            if start is None or sets_scopes(start) or (start.derived_from and start.derived_from not in stored):
                to_read_whole.append(execution)
        await gather_in_batches(related._add_entries, to_read_whole, NESTED_BATCH)
        for execution, derived in (await journal.noted_derived_runs()).items():
            related.copies[execution].update(derived)
        for execution in await journal.uploads():
            related._add_upload(execution, await journal.uploaded(execution) or b"")
        return related

    async def with_copies(self, executions: Iterable[str]) -> set[str]:
        """Return the given runs and every run that must be erased with them.

        Those are their retries, forks and follow-ups, the runs that they retried, and the runs that they detached.
        """
        found: set[str] = set()
        new = set(executions)
        while new:
            found |= new
            copies = await gather_in_batches(self._direct_copies, new, NESTED_BATCH)
            new = {other for others in copies for other in others if ids.is_execution_id(other)} - found
        return found

    async def _direct_copies(self, execution: str) -> set[str]:
        derived = await self.journal.run(execution).derived_runs()
        return {*self.copies.get(execution, ()), *derived, *await self._detached(execution)}

    def _add_start(self, start: RunStart) -> None:
        self.workflow_ids[start.execution] = start.workflow_id
        self.by_scope[start.scope].add(start.execution)
        if start.derived_from:
            self.copies[start.derived_from].add(start.execution)
            if start.derivation == "retry":
                self.copies[start.execution].add(start.derived_from)
        if isinstance(parent := start.metadata.get("started_by"), str):
            self.copies[parent].add(start.execution)

    async def _add_entries(self, execution: str) -> None:
        """Index a run by all its entries.

        A step can set its own scope, and a copied entry names the run it came from.
        """
        entries, damaged = await salvage(self.journal.run(execution))
        for entry in entries.values():
            if isinstance(entry, StepBegin):
                self.by_scope[entry.scope].add(execution)
            if author := getattr(entry, "reused_from", None):
                self.copies[author].add(execution)
        if RUN_START in damaged and not any(isinstance(entry, StepBegin) for entry in entries.values()):
            self.unplaced.add(execution)

    def _add_upload(self, execution: str, data: bytes) -> None:
        try:
            given = json.loads(data)
        except ValueError:
            self.unplaced.add(execution)
            return
        if origin := given.get("continues") or given.get("fork") or given.get("retry"):
            self.copies[origin].add(execution)
        elif given.get("scope") or not given.get("thread"):  # the memo has the scope that a message inherits
            self.by_scope[given.get("scope") or DEFAULT_SCOPE].add(execution)

    async def _detached(self, execution: str) -> set[str]:
        """Return the runs that a run detached.

        They are read from the parent's steps, because a detached run that still waits for a worker has no start entry.
        """
        run, found = self.journal.run(execution), set()
        with suppress(JournalDamaged):
            start = await run.get(RUN_START, RunStart)
            if start and not start.has_functions and not any(step.detach for step in start.all_steps):
                return set()
        entries, _ = await salvage(run)
        for frame in [position.frame for position in entries if position.kind is Kind.BEGIN]:
            begin, end = entries[frame.begin], entries.get(frame.end)
            detaches = isinstance(begin, StepBegin) and begin.step.shape == "detach" and not begin.reused_from
            if detaches and isinstance(end, StepEnd) and end.output:
                child = await run.value(end.output)
                if child["started"]:
                    found.add(child["id"])
        return found
