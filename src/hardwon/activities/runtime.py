"""What a worker's activities work with."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from hardwon.core.records import Failure
from hardwon.graph.graph import Graph
from hardwon.journal.journal import Journal, RunJournal
from hardwon.llm.endpoints import Endpoints
from hardwon.settings.loading import Settings
from hardwon.tools.definition import AnyTool


@dataclass(frozen=True)
class Projection:
    queue: str
    project: Callable[[RunJournal, Sequence[str] | None], Awaitable[None]]
    """Raises HardwonError while its sink is away."""


@dataclass
class Runtime:
    settings: Settings
    owner: str
    """This worker's name in the journal."""
    temporal: str
    journal: Journal
    graph: Graph | None
    projections: Mapping[str, Projection]
    housekeeping_queue: str
    endpoints: Endpoints
    tools: Mapping[str, AnyTool]
    deps: Any = None
    closing: bool = False
    """Set while a cancelled run is served only so that it can end: no call may start."""

    def scrubbed(self, failure: Failure) -> Failure:
        scrub = self.journal.scrub.error
        message = scrub(failure.message[:100_000])[:10_000]
        return failure.model_copy(update={"message": message, "stack": scrub(failure.stack)})
