"""Removing what retention no longer keeps, one bounded batch at a time."""

from __future__ import annotations

import asyncio
import time
from dataclasses import replace

from hardwon.core import ids
from hardwon.core.records import RunEnd
from hardwon.core.state import Pruned, Pruning
from hardwon.core.text import iso
from hardwon.graph import deleting
from hardwon.graph.graph import Graph
from hardwon.journal import evals
from hardwon.journal.family import prune_families
from hardwon.journal.journal import Journal

EXECUTIONS_AT_ONCE = 500

_SECONDS_A_BATCH = 10
_UPLOAD_PATIENCE = 30 * 86400
"""An upload is the input of a run that waits for a worker, so a short retention must not take it."""


async def batch(journal: Journal, graph: Graph | None, progress: Pruning) -> Pruning:
    """Prune for a few seconds. Any batch can be repeated, as it deletes only what is still there."""
    retention, counts = progress.retention, replace(progress.counts)
    before = max(0.0, progress.now - retention.executions)
    failures_before = iso(max(0.0, progress.now - retention.failures))
    if retention.dry_run:
        counts = await deleting.count_old(graph, iso(before), failures_before) if graph else Pruned()
        counts.journals = len(await _old_journals(journal, graph, before))
        return replace(progress, counts=counts, done=True)

    began = time.monotonic()
    journals = [name for name in await _old_journals(journal, graph, before) if name > progress.last_journal]
    # Every batch lists the runs again, so it works for several times as long as that takes.
    deadline = time.monotonic() + max(_SECONDS_A_BATCH, 5 * (time.monotonic() - began))
    while time.monotonic() < deadline:
        # Journals go first, or a late sync could write a deleted run into the graph again.
        if journals:
            some, journals = journals[:EXECUTIONS_AT_ONCE], journals[EXECUTIONS_AT_ONCE:]
            await asyncio.gather(*map(journal.erase, some))
            counts.journals += len(some)
            progress = replace(progress, last_journal=some[-1])
        elif graph and (old := await graph.run("old_executions", before=iso(before), limit=EXECUTIONS_AT_ONCE)):
            await deleting.delete_executions(graph, [row["id"] for row in old], counts)
        elif graph and await deleting.delete_some_patterns(graph, "old_patterns", counts, before=failures_before):
            continue
        else:
            for execution in await journal.uploads():
                if ids.started_ms(execution) / 1000 < min(before, progress.now - _UPLOAD_PATIENCE):
                    await journal.discard_upload(execution)
            await evals.prune(journal, before, progress.now)
            await prune_families(journal)
            await journal.store.sweep()
            return replace(progress, counts=counts, done=True)
    return replace(progress, counts=counts)


async def _old_journals(journal: Journal, graph: Graph | None, before: float) -> list[str]:
    old = [execution for execution in await journal.executions() if ids.started_ms(execution) < int(before * 1000)]
    # A run that the graph still has as running needs its journal, to be synced.
    unfinished = {row["id"] for row in await graph.run("old_running", before=iso(before))} if graph else set()
    for execution in set(old) & set(await journal.open_executions()):
        if not await journal.run(execution).get(ids.RUN_END, RunEnd, fresh=True):
            unfinished.add(execution)
    return sorted(set(old) - unfinished)
