"""Saves what people and scorers teach in the journal, and projects it to the graph."""

from __future__ import annotations

import logging
import time
from collections.abc import Mapping, Sequence
from datetime import datetime

from hardwon.core.teachings import GOOD, SHARED, LessonEdit, Pattern, Taught, Teaching, Withdrawal
from hardwon.graph.connection import GraphUnavailable, Row
from hardwon.graph.graph import Graph
from hardwon.journal.journal import Journal
from hardwon.journal.teachings import TeachingStore, batches
from hardwon.learning import examples
from hardwon.learning.index import TASK, Index
from hardwon.util.text import iso

log = logging.getLogger("hardwon")


async def save(
    index: Index | None, journal: Journal, changes: Mapping[str, Taught | None], *, strict: bool = False
) -> None:
    """Store records by id, delete those that are None, and project the change.

    If Neo4j is down, the journal still takes the change, and a worker projects it later. With `strict`,
    GraphUnavailable is raised then.
    """
    store = TeachingStore(journal)
    for batch in batches(list(changes)):
        marker = await store.write({id: changes[id] for id in batch})
        if index is None:
            continue
        try:
            await project(index, journal, batch)
        except GraphUnavailable as error:
            if strict:
                raise
            log.warning("%s The journal has the change, and a worker adds it to the graph later.", error)
            index = None
        else:
            await store.clear(marker)


async def project_all(index: Index, journal: Journal) -> int:
    """Write everything that was taught to the graph again, and return the number of records.

    Call it after the runs are projected, because edits and withdrawals apply to the runs' lessons.
    """
    await adopt(index.graph, journal)
    # An edit may be of a lesson that another record creates, so the edits come last.
    ids = sorted(await TeachingStore(journal).ids(), key=lambda id: id.startswith("cluster-"))
    for batch in batches(ids):
        await project(index, journal, batch)
    await catch_up(index, journal, older_than=0)
    return len(ids)


async def catch_up(index: Index, journal: Journal, older_than: float = 15) -> None:
    """Project the changes that their writers could not. A recent change is left to its writer."""
    store = TeachingStore(journal)
    async for marker, ids in store.unprojected(older_than):
        await project(index, journal, ids)
        await store.clear(marker)


async def project(index: Index, journal: Journal, ids: Sequence[str]) -> None:
    """Make the graph agree with the journal on some records. What the journal lacks is deleted from the graph."""
    store = TeachingStore(journal)
    records = await store.get_many(ids)
    while records:
        await _write(index, records)
        # Another process may have changed a record meanwhile, and this write may have undone its projection.
        latest = await store.get_many(list(records))
        records = {id: record for id, record in latest.items() if record != records[id]}


async def adopt(graph: Graph, journal: Journal) -> None:
    """Copy to the journal the lessons that people added, edited or retired with 0.1, which only the graph has."""
    store = TeachingStore(journal)
    lessons, edits = await graph.run("unjournaled_lessons"), await graph.run("unjournaled_edits")
    for row in lessons:
        written = datetime.fromisoformat(row.pop("timestamp")).timestamp()
        await store.create(Teaching(id=row["id"], time=written, scopes=[row["scope"]], patterns=[Pattern(**row)]))
    for row in edits:
        await store.create(LessonEdit(time=time.time(), **row))
    if lessons or edits:
        await graph.run("mark_journaled", ids=[row["id"] for row in (*lessons, *edits)])


async def drop_edits_of_deleted_lessons(graph: Graph, journal: Journal) -> None:
    """Delete the edits whose clusters were deleted by `forget` or retention.

    The graph notes each such cluster as it deletes it. A cluster that is merely missing may be in a graph that was
    lost, so its edit is kept.
    """
    store = TeachingStore(journal)
    for batch in batches([row["id"] for row in await graph.run("deleted_clusters")]):
        await store.clear(await store.write(dict.fromkeys(batch)))
        await graph.run("clear_deleted_clusters", ids=list(batch))


async def _write(index: Index, records: Mapping[str, Taught | None]) -> None:
    graph = index.graph
    taught = [record for record in records.values() if isinstance(record, Teaching)]
    failures = [_failure_row(index, record, pattern) for record in taught for pattern in record.patterns]
    stored = [examples.graph_row(index, record, example) for record in taught for example in record.examples]
    feedback = [_feedback_row(record) for record in taught if record.feedback]
    nodes = [*(row["fields"] for row in failures), *stored]
    kept = [row["id"] for row in (*nodes, *feedback)]
    await graph.run_parts(["replaced_lessons", "delete_patterns"], "failure", ids=list(records), kept=kept, limit=2**30)
    await graph.run("teach", ids=list(records), kept=kept, failures=failures, examples=stored, feedback=feedback)
    await index.embed_rows([row | {"request": row["taskDescription"]} for row in nodes if row["terms"]])
    for record in records.values():
        if isinstance(record, LessonEdit):
            worded_at = record.worded_at and iso(record.worded_at)
            await graph.run(
                "apply_edit", id=record.id, lesson=record.lesson, worded_at=worded_at, retired=record.retired or None
            )
        elif isinstance(record, Withdrawal):
            await graph.run("withdraw_runs", ids=record.executions)


def _feedback_row(record: Teaching) -> Row:
    assert record.feedback
    given = record.feedback
    return {
        "id": record.id,
        "teaching": record.id,
        "executionId": given.execution,
        "scope": record.scopes[0],
        "score": given.score,
        "bad": given.score < GOOD,
        "comment": given.comment or None,
        "correction": given.correction,
        "reason": given.reason or None,
        "by": given.by,
        "source": record.source,
        "timestamp": iso(record.time),
        "runTime": iso(given.run_time),
        "holdout": given.holdout,
        "counted": given.is_counted,
        "wrongAnswer": given.wrong_answer,
        "wrongSharedAnswer": given.wrong_shared_answer,
    }


def _failure_row(index: Index, record: Teaching, pattern: Pattern) -> Row:
    teaches = bool(pattern.lesson)
    fields = {
        "id": pattern.id,
        "teaching": record.id,
        "source": record.source,
        "clusterId": pattern.cluster,
        "project": index.graph.project,
        "scope": pattern.scope,
        "executionId": record.feedback.execution if record.feedback else "",
        "taskDescription": pattern.request[:TASK],
        "agentName": pattern.agent,
        "errorType": pattern.type,
        "errorMessage": pattern.message,
        "lessons": pattern.lesson or pattern.message,
        "tool": pattern.tool,
        "needs": [pattern.tool] if pattern.tool else [],
        "timestamp": iso(record.time),
        "teaches": teaches,
        "pinned": record.feedback is None or pattern.scope == SHARED or None,
        # A node can be recalled only while it has these properties.
        "terms": index.terms(pattern.scope, pattern.request) if teaches else None,
        "embeddingModel": "" if teaches else None,
        "embedding": None,
        "space": None,
    }
    return {"fields": fields, "signature": pattern.signature}
