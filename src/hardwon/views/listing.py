"""Lists a project's runs, and finds one by its id. The graph answers if it can, and otherwise the journal does."""

from __future__ import annotations

import json
import logging
import time
from collections.abc import AsyncIterator, Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from datetime import datetime
from functools import partial
from typing import Any

from pydantic.alias_generators import to_camel
from temporalio.client import Client as TemporalClient
from temporalio.service import RPCError

from hardwon.core import ids
from hardwon.core.position import RETRIED, RUN_END, RUN_START
from hardwon.core.records import RunEnd, RunStart
from hardwon.core.result import ErrorInfo, Tokens
from hardwon.errors import RunNotFound, UsageError, suggest
from hardwon.graph.connection import GraphTooNew, GraphUnavailable, Row
from hardwon.graph.graph import Graph, metadata_index
from hardwon.journal.journal import Journal, JournalDamaged, RunJournal
from hardwon.journal.locks import RunLocks
from hardwon.journal.run_tree import RunTree, read_tree
from hardwon.journal.waits import Wait, approvals_among
from hardwon.sinks.graph import execution_ending, execution_fields
from hardwon.util.concurrency import map_in_batches
from hardwon.util.text import iso, iso_moment, well_formed
from hardwon.views.queued import queued_rows
from hardwon.views.status import RunState, RunStatus, read_state

STATUSES: tuple[RunStatus, ...] = ("running", "waiting", "paused", "completed", "failed", "recovered", "cancelled")
"""The statuses that a list can be filtered by, besides "queued", which needs Temporal."""
NO_LIMIT = 2**31 - 1

DEFAULT_FIELDS: Row = {
    "userRequest": "",
    "scope": "",
    "chain": "",
    "metadata": "{}",
    "metadataIndex": [],
    "totalTokens": 0,
    **dict.fromkeys(("duration", "cost", "derivation", "errorType", "errorMessage", "thread", "failedItems")),
}
"""What a row holds for the fields that a run has not set yet, or that cannot be read."""

log = logging.getLogger("hardwon")


@dataclass(frozen=True)
class RunSummary:
    """One run in a list."""

    id: str
    workflow_id: str
    status: RunStatus
    request: str
    """The first 500 characters of the request."""
    chain: str
    scope: str
    metadata: dict[str, Any]
    start_time: str
    duration_ms: int | None
    usage: Tokens
    error: ErrorInfo | None
    cost: float | None = None
    approvals: list[Wait] = field(default_factory=list)
    waits: list[Wait] = field(default_factory=list)
    paused: bool = False
    """Whether the run needs `hardwon resume`. A run whose status is "waiting" can be paused too."""
    retried_by: str | None = None
    """The run that retried this run, or its failed items."""


@dataclass(frozen=True)
class Filters:
    """Which runs to list. A run must match every filter that is set."""

    status: str | None = None
    scope: str | None = None
    since: datetime | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict)
    limit: int = 50
    with_recovered: bool = False
    """Whether the status "failed" also takes the failed runs that were retried."""

    def __post_init__(self) -> None:
        if self.status is not None and self.status not in (known := ("queued", *STATUSES)):
            raise UsageError(f"Unknown status {self.status!r}. {suggest(self.status, known)}")
        if not 0 < self.limit <= NO_LIMIT:
            raise UsageError("The limit must be 1 or more.")

    def match(self, row: Row) -> bool:
        """Return whether a row has the wanted scope, start time and metadata."""
        has_metadata = set(metadata_index(self.metadata)) <= set(row["metadataIndex"])
        return has_metadata and self.scope in (None, row["scope"]) and row["startTime"] >= iso_moment(self.since)


async def list_runs(
    graph: Graph | None,
    journal: Journal,
    filters: Filters,
    locks: RunLocks | None = None,
    temporal: TemporalClient | None = None,
) -> list[RunSummary]:
    """Return the newest runs that match every filter. Paused runs need `locks`, and queued runs `temporal`."""
    # The queue is read first, so that a run which begins in the meantime is not missed.
    queued = await _queued_runs(temporal, journal, filters) if temporal and filters.status in (None, "queued") else []
    begun = [] if filters.status == "queued" else await _begun_runs(graph, journal, filters, locks)
    runs = {run.id: run for run in (*queued, *begun)}.values()
    return sorted(runs, key=lambda run: run.start_time, reverse=True)[: filters.limit]


async def _queued_runs(temporal: TemporalClient, journal: Journal, filters: Filters) -> list[RunSummary]:
    """Return the runs that no worker has begun. An outage of Temporal must not keep the others from being listed."""
    found = []
    try:
        async for row in queued_rows(temporal, journal):
            if filters.match(row := DEFAULT_FIELDS | row):
                found.append(_summary(row))
            if len(found) == filters.limit:
                break
    except RPCError as error:
        log.warning("Queued runs are left out, because Temporal failed a request: %s", error.message)
    return found


async def _begun_runs(
    graph: Graph | None, journal: Journal, filters: Filters, locks: RunLocks | None
) -> list[RunSummary]:
    if filters.status == "paused" and locks is None:
        raise UsageError("Paused runs cannot be selected here. `hardwon list --status paused` lists them.")
    found: list[RunSummary] = []
    # A row can turn out to have another status than the stored one. If that leaves too few, read all rows.
    for limit in (filters.limit, NO_LIMIT):
        rows = await _stored_rows(graph, journal, replace(filters, limit=limit))
        found = []
        async for row in map_in_batches(partial(current_row, journal, locks), rows):
            if has_status(row, filters.status) or (filters.with_recovered and row["status"] == "recovered"):
                found.append(_summary(row))
            if len(found) == filters.limit:
                return found
        if len(rows) < limit:
            break
    return found


async def count_unlisted(journal: Journal, listed: Iterable[RunSummary]) -> int:
    """Count the runs that a full list lacks, apart from those of the last minute, which the graph may yet get."""
    others = set(await journal.executions()) - {run.id for run in listed}
    return sum(ids.started_ms(execution) / 1000 < time.time() - 60 for execution in others)


def stored_status(wanted: str | None) -> str | None:
    """Return the status under which the graph stores the runs that a status filter asks for."""
    return {"waiting": "running", "paused": "running", "recovered": "failed"}.get(wanted or "", wanted)


def has_status(row: Row, wanted: str | None) -> bool:
    """Return whether a row from `current_row` passes a status filter. "running" takes every run that has not ended."""
    if wanted == "paused":
        return bool(row.get("paused"))
    if wanted == "running":
        return stored_status(row.get("status")) == wanted
    return wanted in (None, row.get("status"))


async def current_row(journal: Journal, locks: RunLocks | None, row: Row) -> Row:
    """Bring a row up to date, and add the run's `waits`, whether it is `paused`, and what it was `retriedBy`.

    The graph lags behind the journal, and does not know what a run waits for.
    """
    if row.get("status") == "running":
        row = await _read_row(journal, row["id"]) or row
    if not ids.is_execution_id(row["id"]):
        return row
    run, is_open = journal.run(row["id"]), row.get("status") == "running"
    try:
        if not (is_open or await run.stored(RETRIED)):
            return row
        state = await read_state(run, None if is_open else await run.need(RUN_END, RunEnd), locks)
    except JournalDamaged as error:  # one damaged run must not keep the others from being listed
        log.warning("%s", error)
        if not is_open:
            return row
        state = RunState(None, paused=locks is not None and locks.is_paused(row["id"]))
    current = {"waits": list(state.waits), "paused": state.paused, "retriedBy": state.retried_by}
    return row | {"status": state.status} | current


async def journal_rows(journal: Journal, since: str, before: str | None = None) -> AsyncIterator[Row]:
    """Yield the journal's runs as the rows that the graph would have, newest first.

    The rows go back to the ISO time `since`. With `before`, an execution id, only runs older than that one are read.
    """
    await journal.identity()
    executions = sorted(await journal.executions(), key=start_order, reverse=True)
    older = (execution for execution in executions if not before or start_order(execution) < start_order(before))
    async for row in map_in_batches(partial(_read_row, journal), older):
        if row is None:
            continue
        if row["startTime"] < since:
            break
        yield row


def start_order(execution: str) -> tuple[int, str]:
    """Return the key that sorts executions from the oldest to the newest."""
    return ids.started_ms(execution), execution


async def _stored_rows(graph: Graph | None, journal: Journal, filters: Filters) -> list[Row]:
    """Return the matching rows from the graph, which has indexes, or from the journal if the graph is unavailable."""
    since = iso_moment(filters.since)
    wanted, status = metadata_index(filters.metadata), stored_status(filters.status)
    if graph:
        try:
            rows = await graph.run(
                "executions",
                status=status,
                unretried=filters.status == "failed" and not filters.with_recovered,
                scope=filters.scope,
                since=since,
                metadata=wanted,
                limit=filters.limit,
            )
            recorded = [row["execution"] for row in rows]
            unrecorded = await _unrecorded_rows(graph, journal, filters) if status in (None, "running") else []
            by_id = {row["id"]: row for row in (*unrecorded, *recorded)}
            return sorted(by_id.values(), key=lambda row: row["startTime"], reverse=True)[: filters.limit]
        except GraphTooNew:
            raise
        except GraphUnavailable:
            pass
    found: list[Row] = []
    async for row in journal_rows(journal, since):
        if row["status"] == "damaged":
            log.warning("%s", row["errorMessage"])
        if status in (None, row["status"]) and filters.match(row):
            found.append(row)
        if len(found) == filters.limit:
            break
    return found


async def _unrecorded_rows(graph: Graph, journal: Journal, filters: Filters) -> list[Row]:
    """Return the matching open runs that the graph lacks, such as one whose process was killed at its very start."""
    lacking = await graph.run("unrecorded_executions", ids=await journal.open_executions())
    rows = [await _read_row(journal, each["id"]) for each in lacking]
    return [row for row in rows if row and row["status"] == "running" and filters.match(row)]


async def _read_row(journal: Journal, execution: str) -> Row | None:
    """Return a run's row from its journal. If its start or end cannot be read, the row's status is "damaged"."""
    run = journal.run(execution)
    row: Row = {"id": execution, "startTime": iso(ids.started_ms(execution) / 1000), **DEFAULT_FIELDS}
    try:
        if (start := await run.get(RUN_START, RunStart, fresh=True)) is None:
            return None
        row |= execution_fields(start)
        return row | execution_ending(RunTree(start, await run.get(RUN_END, RunEnd), []))
    except JournalDamaged as error:
        return row | {"status": "damaged", "errorType": type(error).__name__, "errorMessage": str(error)}


async def find_start(graph: Graph | None, journal: Journal, id: str) -> RunStart | None:
    """Find a run in the journal by its execution id, or the newest run of a workflow id."""
    await journal.identity()
    if ids.is_execution_id(id):
        # A retry may have taken the id over as its workflow id. Otherwise its run is queued or gone.
        return await journal.run(id).get(RUN_START, RunStart, fresh=True) or await journal.run_with_id(id)
    known = None
    if graph:
        try:
            known = next((row["id"] for row in await graph.run("newest_execution", workflow=id)), None)
        except GraphUnavailable:
            known = None
    # The graph can lag, so the runs that are still open are candidates too.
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
    return await journal.run_with_id(id)  # raises JournalDamaged if the id belongs to a damaged run


async def need_start(graph: Graph | None, journal: Journal, id: str) -> RunStart:
    """Find a run as `find_start` does, or raise RunNotFound."""
    if (start := await find_start(graph, journal, well_formed(id))) is None:
        raise RunNotFound(id)
    return start


async def need_tree(run: RunJournal) -> RunTree:
    """Read a whole run, or raise RunNotFound."""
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
        approvals=approvals_among(row.get("waits", [])),
        waits=row.get("waits", []),
        paused=row.get("paused", False),
        retried_by=row.get("retriedBy"),
    )
