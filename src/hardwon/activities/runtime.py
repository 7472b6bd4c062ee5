"""What a worker's activities work with."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeVar

from hardwon.core.position import Position
from hardwon.core.records import Failure, RunStart
from hardwon.graph.connection import GraphUnavailable
from hardwon.graph.graph import Graph
from hardwon.journal.journal import Journal, RunJournal
from hardwon.journal.rate_limit import Pacer
from hardwon.learning.recall import Memory
from hardwon.llm.endpoints import Endpoints
from hardwon.settings.loading import Settings
from hardwon.tools.definition import AnyTool

T = TypeVar("T")

RECALL_DEADLINE = 20.0
"""A Neo4j that has just started takes seconds to plan the queries. One that hangs is noticed much sooner."""
CURRENT_RUN: ContextVar[str | None] = ContextVar("hardwon_run", default=None)
"""The execution that this task works for, which marks its log lines."""

log = logging.getLogger("hardwon")


@dataclass(frozen=True)
class Projection:
    queue: str
    project: Callable[[RunJournal, Sequence[Position] | None], Awaitable[None]]
    """Raises HardwonError while its sink is away."""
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
    closing: bool = False
    """Set while a cancelled run is served only so that it can end: no call may start."""

    async def remembered(self, start: RunStart, ask: Callable[[Memory], Awaitable[T]]) -> T | None:
        """Ask the memory, if this run may. A run never fails, or waits long, for want of a lesson."""
        if start.lessons and self.memory:
            try:
                with suppress(GraphUnavailable):  # the sink says so, once
                    return await asyncio.wait_for(ask(self.memory), RECALL_DEADLINE)
            except TimeoutError:
                log.warning("Recall took over %g s, so a step goes on without lessons.", RECALL_DEADLINE)
        return None

    def scrubbed(self, failure: Failure) -> Failure:
        scrub = self.journal.scrub.error
        message = scrub(failure.message[:100_000])[:10_000]
        return failure.model_copy(update={"message": message, "stack": scrub(failure.stack)})
