"""Restores from the journal what Neo4j or Temporal has lost."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from hardwon.core import ids
from hardwon.core.payloads import Pruned
from hardwon.core.position import RUN_END, RUN_START, Kind, Position
from hardwon.core.records import Mark, RunEnd, RunStart
from hardwon.core.teachings import LessonEdit, Teaching
from hardwon.errors import HardwonError, UsageError
from hardwon.graph import deletion
from hardwon.graph.graph import KINDS, Graph
from hardwon.journal.journal import Journal, JournalDamaged, RunJournal
from hardwon.journal.locks import RunLocks
from hardwon.journal.teachings import TeachingStore, batches
from hardwon.learning import teachings
from hardwon.learning.index import Index
from hardwon.learning.redaction import Redactor
from hardwon.learning.rewrite import rewrite_lessons
from hardwon.sinks import graph as graph_sink
from hardwon.temporal import lost_runs
from hardwon.util.concurrency import map_in_batches
from hardwon.worker.services import Services
from hardwon.worker.wiring import all_tools, project_tools

if TYPE_CHECKING:
    from hardwon.client.client import Client

Progress = Callable[[int, int], None]
"""A function that is told how many runs and records are done, and how many there are."""


@dataclass
class Rebuilt:
    """What `rebuild` wrote to the graph."""

    runs: int = 0
    teachings: int = 0
    """How many records there were of feedback, examples, and lessons that people added, edited or withdrew."""
    problems: list[str] = field(default_factory=list)
    """A message for each run whose journal is damaged."""


@dataclass
class Recovered:
    """What `recover` gave back to Temporal."""

    runs: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    """A message for each lost run that could not be started again."""


async def rebuild(services: Services, progress: Progress = lambda done, total: None) -> Rebuilt:
    """Write the journal's runs, and what people taught, to the graph. What only the graph has is kept."""
    settings, journal, graph = services.settings, services.open_journal(), services.open_graph()
    if graph is None or (memory := services.open_memory(graph)) is None:
        raise UsageError("This project keeps no graph, so there is none to rebuild. Set graph = true in hardwon.toml.")
    index, toolbox, rebuilt = memory.index, project_tools(settings), Rebuilt()
    try:
        await journal.identity()
        await graph.connection.prepare()
        index.redactor = Redactor(await all_tools(settings, toolbox))  # lessons are worded as a worker words them
        await teachings.adopt(graph, journal)
        history = await _history(journal)
        for done, id in enumerate(history, 1):
            try:
                if ids.is_execution_id(id):
                    await _project_run(index, journal.run(id))
                    rebuilt.runs += 1
                else:
                    await teachings.project(index, journal, [id])
            except JournalDamaged as error:
                rebuilt.problems.append(str(error))
            progress(done, len(history))
        rebuilt.teachings = await teachings.project_all(index, journal)
    finally:
        await toolbox.close()
        if index.embedder:
            await index.embedder.close()
        await graph.connection.close()
    return rebuilt


async def recover(client: Client) -> Recovered:
    """Start a new workflow for each unfinished run that Temporal has lost, oldest first."""
    journal, locks, recovered = client.journal, RunLocks(client.services.settings), Recovered()

    async def restart(execution: str) -> str | None:
        run = journal.run(execution)
        try:
            start = await lost_runs.find(client.temporal, run)
            if start and await lost_runs.restart(client.temporal, run, start, locks):
                return execution
        except HardwonError as error:
            recovered.problems.append(str(error))
        return None

    await journal.identity()
    unfinished = sorted(await journal.open_executions(), key=ids.started_ms)
    recovered.runs = [execution async for execution in map_in_batches(restart, unfinished) if execution]
    return recovered


async def _history(journal: Journal) -> list[str]:
    """Return the ids of the runs, and of the records of people's lessons, in the order in which the graph got them.

    The order matters to a lesson's counts: they start when the lesson is added, and again when it is cured or edited.
    """

    async def with_end_time(execution: str) -> tuple[float, str]:
        with suppress(JournalDamaged):
            if end := await journal.run(execution).get(RUN_END, RunEnd):
                return end.time, execution
        return math.inf, execution

    timed = [pair async for pair in map_in_batches(with_end_time, await journal.executions())]
    store = TeachingStore(journal)
    for batch in batches(await store.ids()):
        for id, record in (await store.get_many(batch)).items():
            if isinstance(record, LessonEdit):
                timed.append((record.worded_at or record.time, id))
            elif isinstance(record, Teaching) and record.patterns:
                timed.append((record.time, id))
    return [id for _, id in sorted(timed)]


async def _project_run(index: Index, run: RunJournal) -> None:
    """Write a run to the graph, with a model's stored wording of its lessons and without those that were erased."""
    graph, start = index.graph, await run.get(RUN_START, RunStart)
    # Release 0.1 did not record what `forget` erased. A lesson that the graph lacks beside its run was erased.
    node = await graph.get_node(run.execution) if start and start.format == 1 else None
    had = await _lessons_of(graph, run) if node and node.get("endTime") else None
    await graph_sink.project(index, run, None)
    if had is not None:
        # A failure that is now worded differently has a new id, and keeps its time.
        times = {time for id, time in had.items() if id.startswith("failure-")}
        now = await _lessons_of(graph, run)
        erased = [id for id, time in now.items() if id not in had and not (id.startswith("failure-") and time in times)]
        for id in erased:
            await run.claim(Position.erased_lesson(id), Mark())
        await deletion.delete_patterns(graph, "patterns_by_id", Pruned(), ids=erased)
    if any(position.kind is Kind.LESSON for position in await run.positions()):
        await rewrite_lessons(graph, run, None)


async def _lessons_of(graph: Graph, run: RunJournal) -> dict[str, str]:
    """Return the times, by id, of the failures and approaches that the graph has from a run and not from feedback."""
    query = ["patterns_of_runs", "AND n.teaching IS NULL RETURN n.id AS id, n.timestamp AS time"]
    return {row["id"]: row["time"] for kind in KINDS for row in await graph.run_parts(query, kind, ids=[run.execution])}
