"""A project's lessons and trends, for the SDK and the command line."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from hardwon import limits
from hardwon.core.records import DEFAULT_SCOPE
from hardwon.errors import UsageError
from hardwon.graph.graph import stats
from hardwon.learning import curation
from hardwon.learning.recall import Memory, Recalled
from hardwon.util.secrets import Scrubber
from hardwon.util.text import iso_moment


class ProjectMemory:
    """Reads and edits a project's lessons. Secrets are scrubbed from the text that a caller passes in."""

    def __init__(self, memory: Memory, scrub: Scrubber, project_scope: str | None) -> None:
        self._project_scope = project_scope
        self._memory = memory
        self._graph = memory.index.graph
        self._scrub = scrub

    async def recall(self, request: str, *, scope: str | None = None, tools: Sequence[str] | None = None) -> Recalled:
        """Return the lessons that a step with these tools would get. Without `tools`, lessons for any tool count."""
        named = scope or self._project_scope
        request, scope = self._scrub(request[: limits.HEAD]), self._scrub(named or DEFAULT_SCOPE)
        return await self._memory.recall(request, scope, tools, named=bool(named))

    async def failures(
        self, *, scope: str | None = None, since: datetime | None = None, limit: int = 20
    ) -> list[curation.Cluster]:
        """Return the project's failures, grouped into clusters of the same error."""
        if not 0 < limit < 2**31:
            raise UsageError("The limit must be 1 or more.")
        return await curation.clusters(self._graph, scope and self._scrub(scope), iso_moment(since), limit)

    async def add(self, lesson: str, *, request: str, scope: str | None = None, tool: str | None = None) -> str:
        """Add a lesson for requests like `request`, and return its id."""
        lesson, request, scope = map(self._scrub, (lesson, request, scope or self._project_scope or DEFAULT_SCOPE))
        return await curation.add(self._memory.index, lesson, request, scope, tool and self._scrub(tool))

    async def edit(self, id: str, lesson: str) -> None:
        """Replace the text of a lesson."""
        await curation.edit(self._graph, self._scrub(id), self._scrub(lesson))

    async def stats(self, *, scope: str | None = None, since: datetime | None = None) -> dict[str, Any]:
        """Return statistics on the project's runs, by default for the last 30 days."""
        return await stats(
            self._graph, scope and self._scrub(scope), iso_moment(since or datetime.now(UTC) - timedelta(days=30))
        )
