"""The services and helpers that all of the dashboard's pages share."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import quote

from starlette.requests import Request
from starlette.responses import HTMLResponse

from hardwon.core import ids
from hardwon.core.position import RUN_START
from hardwon.core.records import Lesson, RunStart
from hardwon.errors import RunNotFound, UsageError
from hardwon.graph.connection import GraphUnavailable
from hardwon.graph.graph import Graph
from hardwon.journal.journal import RunJournal
from hardwon.journal.locks import RunLocks
from hardwon.journal.workers import WorkerInfo, live as live_workers
from hardwon.learning import curation
from hardwon.learning.index import Index
from hardwon.ui.actions import RunActions
from hardwon.ui.cache import BackgroundCache
from hardwon.ui.rendering import templates
from hardwon.util.text import iso
from hardwon.views import listing
from hardwon.worker.services import Services

_GRAPH_TIMEOUT = 5.0


class Site:
    """One project's dashboard. Pages read the journal and the graph, and actions on runs go through Temporal."""

    def __init__(self, services: Services, temporal_ui: str | None) -> None:
        self.project = services.settings.project
        self.journal = services.open_journal()
        self.graph = services.open_graph()
        memory = services.open_memory(self.graph)
        self.index = memory.index if memory else None
        self.locks = RunLocks(services.settings)
        self.actions = RunActions(services)
        self.cache = BackgroundCache()
        self._retention = services.settings.file.retention.executions
        self._templates = templates()
        local = services.stack.temporal() if services.temporal_is_local else None
        self._temporal_ui = temporal_ui or (local.ui if local else None)
        self._namespace = services.temporal_options().get("namespace") or "default"

    def render(self, request: Request, template: str, status_code: int = 200, /, **values: Any) -> HTMLResponse:
        page = self._templates.get_template(f"{template}.html")
        return HTMLResponse(page.render(request=request, project=self.project, **values), status_code)

    def need_graph(self) -> Graph:
        return self.need_index().graph

    def need_index(self) -> Index:
        if self.index is None:
            raise UsageError("This page reads the graph, and the project keeps none. Set graph = true in hardwon.toml.")
        return self.index

    async def find(self, id: str) -> tuple[RunJournal, RunStart]:
        """Find a run by its execution id, or the newest run of a workflow id."""
        if ids.is_execution_id(id):
            start = await self.journal.run(id).get(RUN_START, RunStart, fresh=True)
        else:
            start = await listing.find_start(self.graph, self.journal, id)
        if start is None:
            raise RunNotFound(id)
        return self.journal.run(start.execution), start

    async def why_removed(self, id: str) -> str | None:
        """Return what became of a run that the journal lacks, if it was erased or is older than the retention."""
        if not ids.is_execution_id(id):
            return None
        if await self.journal.is_erased(id):
            return f"{id} was erased with `hardwon forget`, with all of its text."
        if (began := ids.started_ms(id) / 1000) < time.time() - self._retention:
            return (
                f"This project has no run {id}. Its id dates from {iso(began)[:10]}, which is before the time that "
                "`retention.executions` keeps runs for, so cleanup has probably deleted it. The lessons that it "
                "taught and the runs that were derived from it are kept."
            )
        return None

    async def workers(self) -> list[WorkerInfo]:
        return await live_workers(self.journal)

    async def temporal_outage(self) -> str | None:
        return await self.cache.get("temporal", self.actions.temporal_outage)

    async def retired(self, lessons: Sequence[Lesson]) -> set[str]:
        """Return the cluster of each lesson that has been retired. If the graph is slow or down, return none."""
        with suppress(GraphUnavailable, TimeoutError):
            async with asyncio.timeout(_GRAPH_TIMEOUT):
                return await curation.retired(self.graph, lessons) if self.graph else set()
        return set()

    def workflow_link(self, start: RunStart) -> str | None:
        """Return the run's address in Temporal's web UI, or None if that UI is not known."""
        path = f"namespaces/{quote(self._namespace, '')}/workflows/{quote(start.workflow_id, '')}"
        return self._temporal_ui and f"{self._temporal_ui.rstrip('/')}/{path}"
