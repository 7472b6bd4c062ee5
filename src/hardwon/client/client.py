"""The client that services use to start runs and read their record."""

from __future__ import annotations

import asyncio
import builtins
import time
from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime, timedelta
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self, Unpack

from temporalio.client import Client as TemporalClient, WorkflowExecution

from hardwon.chains import versions
from hardwon.client import recovery, retries
from hardwon.client.handle import RunHandle
from hardwon.client.inputs import ForkOptions, RunOptions, build_fork, build_input, check_id
from hardwon.client.memory import NO_GRAPH, ProjectMemory
from hardwon.client.threads import Thread, open_thread
from hardwon.core import ids
from hardwon.core.inputs import AnyInput, ForkInput, RetryInput, RunInput, read_input
from hardwon.core.payloads import CHAIN_WORKFLOW
from hardwon.core.records import RunStart
from hardwon.embeddings import Embedder
from hardwon.errors import RunNotFound, UsageError
from hardwon.graph.graph import Graph
from hardwon.journal import workers
from hardwon.journal.locks import RunLocks
from hardwon.journal.threads import ThreadRecord, require_scope
from hardwon.learning.feedback import FeedbackOptions, FeedbackResult
from hardwon.learning.index import Index
from hardwon.learning.recall import Memory
from hardwon.settings.loading import load_settings
from hardwon.temporal import lookup
from hardwon.temporal.launch import find_expired_run, initial_memo, launch, new_execution_id, was_refused
from hardwon.temporal.thread_answers import answer_question
from hardwon.tracing.context import current_traceparent
from hardwon.util.text import well_formed
from hardwon.views import listing
from hardwon.views.schedules import ScheduleSummary, list_schedules
from hardwon.worker.services import Services

_LISTING_LAG = 5
"""Seconds after its start for which a run may be missing from Temporal's list of workflows."""
_SEARCH_WINDOWS = (0.25, 2, 60)
"""Seconds around the time in a run's id within which Temporal is searched, in turn. The last allows for clock skew."""


async def connect(folder: str | Path | None = None, *, temporal: TemporalClient | None = None) -> Client:
    """Connect with the settings of the project in a folder, by default the current one. Nothing is started.

    Pass a `temporal` client of your own to keep its data converter, codec and interceptors.
    """
    services = Services(load_settings(Path(folder) if folder else None))
    return Client(services, temporal or await services.connect_temporal())


class Client:
    """A connection to one project's Temporal, journal and graph. `connect` makes one."""

    def __init__(self, services: Services, temporal: TemporalClient) -> None:
        self.services = services
        self.temporal = temporal
        self.project = services.settings.project
        self.journal = services.open_journal()
        self._graph = services.open_graph()
        self._embedder: Embedder | None = None
        self.keeps_graph = self._graph is not None

    @property
    def graph(self) -> Graph:
        if self._graph is None:
            raise UsageError(NO_GRAPH)
        return self._graph

    @cached_property
    def memory(self) -> ProjectMemory:
        """The project's lessons and statistics. Raises UsageError if the project keeps no graph."""
        if self._memory is None:
            raise UsageError(NO_GRAPH)
        return ProjectMemory(self._memory, self.journal, self.services.settings.file.scope)

    @cached_property
    def _memory(self) -> Memory | None:
        memory = self.services.open_memory(self._graph)
        self._embedder = memory.index.embedder if memory else None
        return memory

    def index(self) -> Index | None:
        """Return the graph's index of lessons and examples, or None if the project keeps no graph."""
        return self._memory.index if self._memory else None

    async def start(
        self, request: str, *, id: str | None = None, task_queue: str | None = None, **options: Unpack[RunOptions]
    ) -> RunHandle:
        """Start a run on the project's queue. Repeating a request with the same `id` returns the first run."""
        return await self.submit(build_input(request, options), new_execution_id(), id, task_queue or self.project)

    async def get(self, id: str) -> RunHandle:
        """Find a run by its execution id, or the newest run of a workflow id."""
        id = well_formed(id)
        workflow = await lookup.describe(self.temporal, id) if id else None
        if workflow and workflow.workflow_type == CHAIN_WORKFLOW and await self._is_ours(workflow):
            memo = await lookup.read_memo(workflow)
            if memo.execution == id or not (ids.is_execution_id(id) or memo.sealed):
                return await self._handle(workflow)
        if start := await listing.find_start(self._graph, self.journal, id):
            if run := await lookup.newest_run(self.temporal, start.workflow_id, start.execution):
                return replace(await self._handle(run), id=start.execution)
            return RunHandle(start.execution, start.workflow_id, "", self.temporal, self.journal, None, self.index)
        if ids.is_execution_id(id) and (found := await self._search(id)):
            return await self._handle(found)
        raise RunNotFound(id)

    def thread(self, id: str) -> Thread:
        """Return the conversation with an id, or the one that an execution id belongs to."""
        return open_thread(self.services, id, self.journal)

    async def list(
        self,
        *,
        status: str | None = None,
        scope: str | None = None,
        since: datetime | None = None,
        metadata: Mapping[str, Any] | None = None,
        limit: int = 50,
    ) -> builtins.list[listing.RunSummary]:
        """Return the project's newest runs that match every filter."""
        filters = listing.Filters(status, scope, since, metadata or {}, limit)
        return await listing.list_runs(
            self._graph, self.journal, filters, RunLocks(self.services.settings), self.temporal
        )

    async def schedules(self) -> builtins.list[ScheduleSummary]:
        """Return the schedules of hardwon.toml, each with its last and its next run."""
        return await list_schedules(self.temporal, self.journal, self.services.settings)

    async def workers(self) -> builtins.list[workers.WorkerInfo]:
        """Return the live workers that serve the project."""
        return await workers.live(self.journal)

    async def fork(
        self, id: str, step: str, *, task_queue: str | None = None, **options: Unpack[ForkOptions]
    ) -> RunHandle:
        """Start a copy of an ended run from one of its steps or turns, with changes. The earlier work is reused."""
        given = build_fork((await self.get(id)).id, step, options)
        return await self.submit(given, new_execution_id(), None, task_queue or self.project)

    async def retry(
        self,
        *ids: str,
        since: datetime | None = None,
        error: str | None = None,
        chain: str | None = None,
        scope: str | None = None,
        model: str | None = None,
        dry_run: bool = False,
    ) -> builtins.list[retries.Retry]:
        """Queue a retry of each matching run that failed or has failed items. Give `ids`, or `since` for their end."""
        return await retries.retry(self, retries.Selection(ids, since, error, chain, scope), model, dry_run=dry_run)

    async def feedback(self, id: str, score: float, **options: Unpack[FeedbackOptions]) -> FeedbackResult:
        """Give feedback on a run that has ended. See `RunHandle.feedback`."""
        return await (await self.get(id)).feedback(score, **options)

    async def rebuild(self) -> recovery.Rebuilt:
        """Write the graph again from the journal. This imports the project's tools, to word lessons as workers do."""
        return await recovery.rebuild(self.services)

    async def recover(self) -> recovery.Recovered:
        """Start a new workflow for each unfinished run that Temporal has lost."""
        return await recovery.recover(self)

    async def submit(self, given: AnyInput, execution: str, id: str | None, queue: str) -> RunHandle:
        """Start a workflow. If its id is taken by the same request, return a handle on that run."""
        check_id(id)
        given = await self.pinned(given)
        memo = initial_memo(given, self.services.settings.file.scope)
        thread = await ThreadRecord.of_input(self.journal, given) if isinstance(given, RunInput) else None
        if thread and isinstance(given, RunInput):
            require_scope(given, latest := await thread.latest())
            memo["scope"] = latest.scope if latest else memo["scope"]
            if latest and (asker := await self._as_answer(thread, latest, given, execution, id, queue)):
                return await self.get(asker.execution)
        if caller := current_traceparent() or self.services.settings.env.get("TRACEPARENT"):
            memo["traceparent"] = caller
        if id and isinstance(given, RetryInput):
            if origin := await lookup.describe(self.temporal, id):
                memo["digest"] = await self._digest(origin)
            elif began := await self.journal.run_with_id(id):
                memo["digest"] = began.digest
        memo["version"] = versions.of_project(self.services.settings)
        digest = memo.get("digest")
        start = partial(launch, self.temporal, self.journal, given, execution, id or execution, queue, memo)
        if id and isinstance(given, RunInput) and (old := await find_expired_run(self.temporal, self.journal, id)):
            if old.digest == digest:
                return await self.get(id)
        elif (run := await start()) or (
            id and await was_refused(self.temporal, self.journal, id) and (run := await start(after_refusal=True))
        ):
            if thread:  # this fixes the message's place before the caller can send another
                await thread.enqueue(execution, id or execution)
            return RunHandle(execution, id or execution, queue, self.temporal, self.journal, run, self.index)
        else:
            first = await self.temporal.get_workflow_handle(id or execution).describe()
            if not await self._is_ours(first):
                raise UsageError(
                    f"The id {id!r} is taken outside this project. "
                    "All projects in a Temporal namespace share its workflow ids, so choose another id."
                )
            if await self._digest(first) == digest:
                return await self._handle(first)
        raise UsageError(f"The id {id!r} is taken by a different request. Choose another id.")

    async def _as_answer(
        self, thread: ThreadRecord, latest: RunStart, given: RunInput, execution: str, id: str | None, queue: str
    ) -> RunStart | None:
        """Answer the thread's open question with a message, if there is one, and return the start of the asking run."""
        if id and (asker := await thread.answered_by(id, given.digest())):
            return asker
        if id and (await self.journal.run_with_id(id) or await lookup.describe(self.temporal, id)):
            return None  # the message was sent before, and has a run
        # Only a foreground process goes on with a paused run. For any other sender, that run is abandoned.
        locks = RunLocks(self.services.settings)
        if locks.is_paused(latest.execution) and queue != locks.queue(execution):
            return None
        run = self.journal.run(latest.execution)
        return latest if await answer_question(self.temporal, run, thread, given, id or execution) else None

    async def pinned(self, given: AnyInput) -> AnyInput:
        """Replace a workflow id in a follow-up's or a fork's input with an execution id, which the workflow needs."""
        if isinstance(given, RunInput) and given.continues and not ids.is_execution_id(given.continues):
            return given.model_copy(update={"continues": (await self.get(given.continues)).id})
        if isinstance(given, ForkInput) and not ids.is_execution_id(given.fork):
            return given.model_copy(update={"fork": (await self.get(given.fork)).id})
        return given

    async def close(self) -> None:
        if self._embedder:
            await self._embedder.close()
        if self._graph:
            await self._graph.connection.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.close()

    async def _handle(self, run: WorkflowExecution) -> RunHandle:
        execution = (await lookup.read_memo(run)).execution
        return RunHandle(execution, run.id, run.task_queue, self.temporal, self.journal, run.run_id, self.index)

    async def _is_ours(self, run: WorkflowExecution) -> bool:
        """Return whether a workflow run belongs to this client's project."""
        return ((await lookup.read_memo(run)).project or run.task_queue) == self.project

    async def _search(self, execution: str) -> WorkflowExecution | None:
        """Search Temporal for a run that is not in this journal, because it has not begun or uses another store."""
        began = datetime.fromtimestamp(ids.started_ms(execution) / 1000).astimezone()
        while True:
            may_be_unlisted = 0 <= time.time() - began.timestamp() < _LISTING_LAG
            for seconds in _SEARCH_WINDOWS:
                first, last = ((began + timedelta(seconds=shift)).isoformat() for shift in (-seconds, seconds))
                query = f"{lookup.CHAINS} AND StartTime BETWEEN '{first}' AND '{last}'"
                async for run in self.temporal.list_workflows(query):
                    if (await lookup.read_memo(run)).execution == execution and await self._is_ours(run):
                        return await lookup.newest_run(self.temporal, run.id, execution)
            if not may_be_unlisted or await self.journal.is_erased(execution):
                return None
            await asyncio.sleep(0.1)

    async def _digest(self, run: WorkflowExecution) -> str:
        """Return the digest of a run's request.

        A run that a plain Temporal client started has no digest in its memo, so its input is read from its history.
        """
        if digest := (await lookup.read_memo(run)).digest:
            return digest
        try:
            given = read_input(await lookup.first_input(self.temporal, run))
        except UsageError:
            return ""
        return given.digest() if isinstance(given, RunInput) else ""
