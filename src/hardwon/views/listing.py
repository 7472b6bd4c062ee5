"""Listing a project's runs."""

from __future__ import annotations

import json
import logging
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from datetime import datetime
from typing import Any

from pydantic.alias_generators import to_camel

from hardwon.core import ids
from hardwon.core.position import RUN_END, RUN_START
from hardwon.core.records import RunEnd, RunStart
from hardwon.core.result import ErrorInfo, Tokens
from hardwon.errors import RunNotFound, UsageError, suggest
from hardwon.graph.connection import GraphTooNew, GraphUnavailable, Row
from hardwon.graph.graph import Graph, metadata_index
from hardwon.journal import approvals
from hardwon.journal.approvals import Approval
from hardwon.journal.journal import Journal, JournalDamaged, RunJournal
from hardwon.journal.run_tree import RunTree, read_tree
from hardwon.sinks.graph import execution_ending, execution_fields
from hardwon.util.text import iso, iso_moment, well_formed

STATUSES = ("running", "waiting", "completed", "failed", "cancelled")
DAMAGED = "damaged"
"""The status shown for a run whose start or end cannot be read."""

_UNREAD: Row = {"userRequest": "", "scope": "", "chain": "", "metadata": "{}", "metadataIndex": [], "totalTokens": 0}

log = logging.getLogger("hardwon")


@dataclass(frozen=True)
class RunSummary:
    id: str
    workflow_id: str
    status: str
    request: str
    """The first 500 characters."""
    chain: str
    scope: str
    metadata: dict[str, Any]
    start_time: str
    duration_ms: int | None
    usage: Tokens
    error: ErrorInfo | None
    cost: float | None = None
    approvals: list[Approval] = field(default_factory=list)


@dataclass(frozen=True)
class Filters:
    status: str | None = None
    scope: str | None = None
    since: datetime | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict)
    limit: int = 50

    def __post_init__(self) -> None:
        if self.status is not None and self.status not in STATUSES:
            raise UsageError(f"Unknown status {self.status!r}. {suggest(self.status, STATUSES)}")
        if not 0 < self.limit < 2**31:
            raise UsageError("The limit must be 1 or more.")


async def list_runs(graph: Graph | None, journal: Journal, filters: Filters) -> list[RunSummary]:
    """Return the newest runs that match. `waiting` picks those of the running that wait for approval."""
    only_waiting = filters.status == "waiting"
    asked = replace(filters, status="running", limit=2**31 - 1) if only_waiting else filters
    found: list[RunSummary] = []
    for run in await _matching(graph, journal, asked):
        waiting = await open_approvals(journal, run.id) if run.status == "running" else []
        found += [replace(run, approvals=waiting)] if waiting or not only_waiting else []
        if len(found) == filters.limit:
            break
    return found


async def _matching(graph: Graph | None, journal: Journal, filters: Filters) -> list[RunSummary]:
    """Ask the graph, which has indexes, or failing that the journal."""
    since = iso_moment(filters.since)
    wanted = metadata_index(filters.metadata)
    if graph:
        try:
            rows = await graph.run(
                "executions",
                status=filters.status,
                scope=filters.scope,
                since=since,
                metadata=wanted,
                limit=filters.limit,
            )
            return [_summary(row["execution"]) for row in rows]
        except GraphTooNew:
            raise
        except GraphUnavailable:
            pass
    found: list[RunSummary] = []
    await journal.identity()
    for execution in await journal.executions():
        if (row := await read_row(journal, execution)) is None:
            continue
        if len(found) == filters.limit or row["startTime"] < since:
            break
        if row["status"] == DAMAGED:
            log.warning("%s", row["errorMessage"])
        matches = filters.status in (None, row["status"]) and filters.scope in (None, row["scope"])
        if matches and set(wanted) <= set(row["metadataIndex"]):
            found.append(_summary(row))
    return found


async def open_approvals(journal: Journal, execution: str) -> list[Approval]:
    """Return what a run waits for. Damage is logged, so that it does not keep other runs from being listed."""
    try:
        return await approvals.waiting(journal.run(execution))
    except JournalDamaged as error:
        log.warning("%s", error)
        return []


async def read_row(journal: Journal, execution: str) -> Row | None:
    """Return what the graph has of a run once it has caught up with the journal, or a row that says it is damaged."""
    run = journal.run(execution)
    row: Row = {"id": execution, "startTime": iso(ids.started_ms(execution) / 1000), **_UNREAD}
    try:
        if (start := await run.get(RUN_START, RunStart, fresh=True)) is None:
            return None
        row |= execution_fields(start)
        return row | execution_ending(RunTree(start, await run.get(RUN_END, RunEnd), []))
    except JournalDamaged as error:
        return row | {"status": DAMAGED, "errorType": type(error).__name__, "errorMessage": str(error)}


def standing(waiting: object, paused: bool) -> str:
    """Return the status that people are shown for a run that has not ended."""
    return "waiting" if waiting else "paused" if paused else "running"


async def find_start(graph: Graph | None, journal: Journal, id: str) -> RunStart | None:
    """Find a run in the journal by its execution id, or the newest run of a workflow id."""
    await journal.identity()
    if ids.is_execution_id(id) and (start := await journal.run(id).get(RUN_START, RunStart, fresh=True)):
        return start
    known = None
    if graph:
        try:
            known = next((row["id"] for row in await graph.run("newest_execution", workflow=id)), None)
        except GraphUnavailable:
            known = None
    # The graph can lag, so the runs that have not settled are looked at too.
    candidates = [known, *await journal.open_executions()] if known else await journal.executions()
    for execution in sorted(candidates, key=ids.started_ms, reverse=True):
        try:
            start = await journal.run(execution).get(RUN_START, RunStart, fresh=True)
        except JournalDamaged:
            if execution == known:
                raise
            continue
        if start and start.workflow_id == id:
            return start
    return await journal.run_with_id(id)  # which raises if the id is that of a damaged run


async def need_start(graph: Graph | None, journal: Journal, id: str) -> RunStart:
    if (start := await find_start(graph, journal, well_formed(id))) is None:
        raise RunNotFound(id)
    return start


async def need_tree(run: RunJournal) -> RunTree:
    if (tree := await read_tree(run)) is None:
        raise RunNotFound(run.execution)
    return tree


def _summary(row: Row) -> RunSummary:
    return RunSummary(
        id=row["id"],
        workflow_id=row.get("workflowId", ""),
        status=row.get("status", ""),
        request=(row.get("userRequest") or "")[:500],
        chain=row.get("chain", ""),
        scope=row.get("scope", ""),
        metadata=json.loads(row.get("metadata", "{}")),
        start_time=row["startTime"],
        duration_ms=row.get("duration"),
        usage=Tokens(**{kind.name: row.get(to_camel(kind.name), 0) for kind in fields(Tokens)}),
        error=ErrorInfo(row["errorType"], row["errorMessage"]) if row.get("errorType") else None,
        cost=row.get("cost"),
    )
