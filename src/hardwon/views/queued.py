"""Finds the runs that wait for a worker to begin them. Only Temporal knows of those."""

from __future__ import annotations

import json
from collections.abc import AsyncIterator
from contextlib import suppress
from datetime import timedelta
from typing import Any

from temporalio.client import Client, WorkflowExecution, WorkflowExecutionStatus

from hardwon.core import ids, queues
from hardwon.core.inputs import DEFAULT_CHAIN, UPLOADED, VERBATIM
from hardwon.core.memo import Memo
from hardwon.core.position import RUN_START
from hardwon.core.records import DEFAULT_SCOPE, RunStart
from hardwon.graph.connection import Row
from hardwon.graph.graph import metadata_index
from hardwon.journal.journal import Journal, JournalDamaged
from hardwon.sinks.graph import execution_fields
from hardwon.temporal import lookup
from hardwon.util.text import iso, map_strings, well_formed

_REQUEST = 500
_LIST_TIMEOUT = timedelta(seconds=10)


async def queued_rows(temporal: Client, journal: Journal) -> AsyncIterator[Row]:
    """Yield the project's queued runs as the rows that the graph would have, newest first.

    Temporal's list of workflows lags, so a run that has just been started may be missing.
    """
    async for workflow in temporal.list_workflows(lookup.RUNNING_CHAINS, rpc_timeout=_LIST_TIMEOUT):
        memo = await lookup.read_memo(workflow)
        is_ours = (memo.project or workflow.task_queue) == journal.project and ids.is_execution_id(memo.execution)
        if not is_ours or memo.store or memo.sealed or queues.is_private(journal.project, workflow.task_queue):
            continue
        if await journal.run(memo.execution).stored(RUN_START):
            continue
        current = await lookup.describe(temporal, workflow.id, workflow.run_id)
        if current and current.status == WorkflowExecutionStatus.RUNNING:
            yield await _row(journal, workflow, memo, await _input(temporal, journal, workflow, memo.execution))


async def _row(journal: Journal, workflow: WorkflowExecution, memo: Memo, given: dict[str, Any]) -> Row:
    """Describe a run from its input. No worker has checked that input, so any part of it may have any type."""

    def text(value: object) -> str:
        return journal.scrub(well_formed(value[: 2 * _REQUEST]))[:_REQUEST] if isinstance(value, str) else ""

    row: Row = {"chain": DEFAULT_CHAIN, "scope": DEFAULT_SCOPE}
    origin = text(given.get("retry") or given.get("fork") or given.get("continues"))
    with suppress(JournalDamaged):
        if ids.is_execution_id(origin) and (start := await journal.run(origin).get(RUN_START, RunStart, fresh=True)):
            row = execution_fields(start)
    chain, metadata = given.get("chain"), given.get("metadata")
    if "request" in given:
        metadata = map_strings(metadata, text) if isinstance(metadata, dict) else {}
        row |= {"metadata": json.dumps(metadata), "metadataIndex": metadata_index(metadata)}
    named = {
        "userRequest": text(given.get("request")),
        "chain": text(chain.get("name", "chain") if isinstance(chain, dict) else chain),
        "thread": text(given.get("thread")),
        "scope": memo.scope or text(given.get("scope")),
    }
    known = {"id": memo.execution, "workflowId": workflow.id, "startTime": iso(workflow.start_time.timestamp())}
    return row | {key: value for key, value in named.items() if value} | known | {"status": "queued"}


async def _input(temporal: Client, journal: Journal, workflow: WorkflowExecution, execution: str) -> dict[str, Any]:
    """Return a run's input, or nothing if it cannot be read."""
    with suppress(ValueError, TypeError, RecursionError):
        given = await lookup.first_input(temporal, workflow)
        if isinstance(given, dict) and UPLOADED in given:
            given = json.loads(await journal.uploaded(execution) or b"{}")
        elif isinstance(given, dict) and VERBATIM in given:
            given = json.loads(given[VERBATIM])
        return given if isinstance(given, dict) else {"request": given}
    return {}
