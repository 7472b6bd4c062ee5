"""Deletes the runs and lessons that are past their retention period, in batches of limited duration."""

from __future__ import annotations

import asyncio
import time
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import compress

from hardwon.core import ids
from hardwon.core.payloads import Pruned, Pruning
from hardwon.core.position import RUN_END
from hardwon.core.records import RunEnd
from hardwon.erasure import taught
from hardwon.graph import deletion
from hardwon.graph.deletion import EXECUTIONS_AT_ONCE
from hardwon.graph.graph import Graph
from hardwon.journal import evals
from hardwon.journal.family import prune_families
from hardwon.journal.journal import Journal, JournalDamaged
from hardwon.journal.threads import prune_threads, runs_to_keep
from hardwon.learning.index import Index
from hardwon.util.concurrency import gather_in_batches
from hardwon.util.text import iso

_SECONDS_A_BATCH = 10
_KEEP_UPLOADS_FOR = 30 * 86400
"""Seconds to keep an upload, however short the retention. It is the input of a run that still waits for a worker."""
_KEEP_TOMBSTONES_FOR = 30 * 86400
"""Seconds to keep an erased run's tombstone. Until then, a frozen worker that wakes cannot write to the run."""


async def batch(journal: Journal, index: Index | None, progress: Pruning) -> Pruning:
    """Prune for a few seconds. Any batch can be repeated, as it deletes only what is still there."""
    retention, counts, graph = progress.retention, replace(progress.counts), index.graph if index else None
    before = max(0.0, progress.now - retention.executions)
    failures_before = iso(max(0.0, progress.now - retention.failures))
    began = time.monotonic()
    is_old = partial(_is_old, journal, before, set(await journal.open_executions()))
    kept = await runs_to_keep(journal, is_old)
    if retention.dry_run:
        counts = await deletion.count_old(graph, iso(before), failures_before, kept) if graph else Pruned()
        counts.journals = len(await _old_journals(journal, graph, before, kept))
        return replace(progress, counts=counts, done=True)

    journals = await _old_journals(journal, graph, before, kept, progress.last_journal)
    # Every batch lists the runs again. Working five times as long as the listing took keeps that overhead small.
    deadline = time.monotonic() + max(_SECONDS_A_BATCH, 5 * (time.monotonic() - began))
    kept_ids = dict.fromkeys(kept, True)
    while time.monotonic() < deadline:
        # Journals are deleted first. Otherwise a late sync could write a deleted run into the graph again.
        if journals:
            chunk, journals = journals[:EXECUTIONS_AT_ONCE], journals[EXECUTIONS_AT_ONCE:]
            await asyncio.gather(*map(journal.note_derived_runs, chunk))
            await asyncio.gather(*map(journal.erase, chunk))
            counts.journals += len(chunk)
            progress = replace(progress, last_journal=chunk[-1])
        elif graph and (
            old := await graph.run("old_executions", before=iso(before), kept=kept_ids, limit=EXECUTIONS_AT_ONCE)
        ):
            await deletion.delete_executions(graph, [row["id"] for row in old], counts)
        elif graph and await deletion.delete_some_patterns(graph, "old_patterns", counts, before=failures_before):
            continue
        else:
            for execution in await journal.uploads():
                if ids.started_ms(execution) / 1000 < min(before, progress.now - _KEEP_UPLOADS_FOR):
                    await journal.discard_upload(execution)
            await evals.prune(journal, before, progress.now)
            await taught.prune(index, journal, progress.now - retention.failures)
            await prune_families(journal)
            await prune_threads(journal)
            await _sweep_erased(journal, graph, progress.now)
            await _prune_derived_run_notes(journal)
            await journal.store.sweep()
            return replace(progress, counts=counts, done=True)
    return replace(progress, counts=counts)


async def _old_journals(
    journal: Journal, graph: Graph | None, before: float, kept: set[str], after: str = ""
) -> list[str]:
    """Return the runs, other than `kept`, that ended before a time, sorted by id and starting after the id `after`."""
    # A run that the graph still shows as running keeps its journal, which is needed to sync its end.
    unsynced = {row["id"] for row in await graph.run("old_running", before=iso(before))} if graph else set()
    begun = sorted(
        execution
        for execution in set(await journal.executions()) - kept
        if execution > after and ids.started_ms(execution) < int(before * 1000) and execution not in unsynced
    )
    is_old = partial(_is_old, journal, before, set(await journal.open_executions()))
    return list(compress(begun, await gather_in_batches(is_old, begun, EXECUTIONS_AT_ONCE)))


async def _is_old(journal: Journal, before: float, still_open: set[str], execution: str) -> bool:
    with suppress(JournalDamaged):
        if end := await journal.run(execution).get(RUN_END, RunEnd, fresh=True):
            return end.time < before
    return execution not in still_open and ids.started_ms(execution) < before * 1000


async def _sweep_erased(journal: Journal, graph: Graph | None, now: float) -> None:
    """Delete late writes to erased runs, and then the old tombstones.

    A worker undoes such a write itself, unless it dies first.
    """
    tombstones = await journal.tombstones()
    for execution in tombstones.keys() & set(await journal.executions()):
        await journal.erase(execution)
    if graph:
        await deletion.erase_executions(graph, list(tombstones), Pruned())
    for execution, erased in tombstones.items():
        if erased < now - _KEEP_TOMBSTONES_FOR:
            await journal.remove_tombstone(execution)


async def _prune_derived_run_notes(journal: Journal) -> None:
    """Delete the notes on a deleted run's derived runs, once they no longer lead to any stored run."""
    noted, needed = await journal.noted_derived_runs(), set(await journal.executions())
    while more := {run for run, derived in noted.items() if run not in needed and needed.intersection(derived)}:
        needed |= more
    for execution in noted.keys() - needed:
        await journal.discard_derived_runs(execution)
