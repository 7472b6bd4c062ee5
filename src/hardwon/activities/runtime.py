"""Runtime: the settings, journal, tools and connections that a worker's activities share."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar

from hardwon.activities.alerts import Alerts
from hardwon.activities.functions.live import LiveFunctions
from hardwon.core.position import Position
from hardwon.core.records import Failure, RunStart
from hardwon.graph.connection import GraphUnavailable
from hardwon.graph.graph import Graph
from hardwon.journal.journal import Journal, RunJournal
from hardwon.journal.rate_limit import Pacer
from hardwon.journal.workers import WorkerInfo
from hardwon.learning.index import Index
from hardwon.learning.recall import Memory
from hardwon.llm.endpoints import Endpoints
from hardwon.settings.loading import Settings
from hardwon.tools.definition import AnyTool

T = TypeVar("T")

RECALL_DEADLINE = 20.0
"""Seconds. A Neo4j that has just started is slow to plan queries. A Neo4j that hangs is noticed much sooner."""
CURRENT_RUN: ContextVar[str | None] = ContextVar("hardwon_run", default=None)
"""The id of the run that the current asyncio task works for. Log lines are marked with it."""

log = logging.getLogger("hardwon")


@dataclass(frozen=True)
class Projection:
    """How a worker writes runs to one sink. `payloads.Sink` describes `queue`, `live` and `awaited`."""

    queue: str
    project: Callable[[RunJournal, Sequence[Position] | None], Awaitable[None]]
    """Writes some positions of a run, or with None the whole run. Raises HardwonError while the sink is down."""
    live: bool = True
    awaited: bool = True


@dataclass
class Runtime:
    settings: Settings
    owner: str
    """This worker's name in the journal."""
    temporal: str
    journal: Journal
    graph: Graph | None
    memory: Memory | None
    projections: Mapping[str, Projection]
    housekeeping_queue: str
    endpoints: Endpoints
    pacer: Pacer
    tools: Mapping[str, AnyTool]
    around_tool: Callable[[str, Position], AbstractContextManager[object]] = lambda execution, position: nullcontext()
    deps: Any = None
    functions: LiveFunctions = field(default_factory=LiveFunctions)
    alerts: Alerts | None = None
    closing: bool = False
    """Whether the worker serves a cancelled run only so that the run can end. No call may start then."""
    listed_as: WorkerInfo | None = None
    """This worker's entry in the list of workers, or None if the process serves only its own runs."""
    on_local_stack: bool = False
    search_attributes: Sequence[str] = ()
    """The names of the search attributes that runs may set in this namespace."""

    @property
    def index(self) -> Index | None:
        return self.memory.index if self.memory else None

    async def ask_memory(self, start: RunStart, ask: Callable[[Memory], Awaitable[T]]) -> T | None:
        """Query the memory of lessons. Return None if the run uses no lessons, or the graph is down or slow.

        A run never fails, or waits long, because it cannot get a lesson.
        """
        if start.lessons and self.memory:
            try:
                with suppress(GraphUnavailable):  # the graph's sink logs the outage, once
                    return await asyncio.wait_for(ask(self.memory), RECALL_DEADLINE)
            except TimeoutError:
                log.warning("Recall took over %g s, so a step goes on without lessons.", RECALL_DEADLINE)
        return None

    def scrubbed(self, failure: Failure) -> Failure:
        """Return a failure without secrets, and with its message cut to a length that is fit to store."""
        scrub = self.journal.scrub.error
        message = scrub(failure.message[:100_000])[:10_000]
        return failure.model_copy(update={"message": message, "stack": scrub(failure.stack)})
