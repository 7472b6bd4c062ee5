"""A project's lessons, examples and trends, for the SDK and the command line."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, date, datetime, timedelta
from typing import Any

from hardwon import limits
from hardwon.core.records import DEFAULT_SCOPE
from hardwon.core.teachings import SHARED
from hardwon.errors import UsageError
from hardwon.graph.graph import stats
from hardwon.journal.journal import Journal
from hardwon.learning import curation, imports, withdrawal
from hardwon.learning.examples import request_keys
from hardwon.learning.gains import gains
from hardwon.learning.recall import Memory, Recalled
from hardwon.util.text import iso_moment

NO_GRAPH = "This project keeps no graph. Set graph = true in hardwon.toml."


class ProjectMemory:
    """Reads and edits a project's lessons and examples. Secrets are scrubbed from the text that a caller passes in."""

    def __init__(self, memory: Memory, journal: Journal, project_scope: str | None) -> None:
        self._project_scope = project_scope
        self._memory = memory
        self._index = memory.index
        self._graph = memory.index.graph
        self._journal = journal
        self._scrub = journal.scrub

    async def recall(self, request: str, *, scope: str | None = None, tools: Sequence[str] | None = None) -> Recalled:
        """Return the lessons and examples that a step with these tools would get. Without `tools`, all tools count."""
        named = bool(scope or self._project_scope)
        request, scope = self._scrub(request[: limits.HEAD]), self._scope(scope)
        examples = await self._memory.examples(request, scope, tools, None, named=named)
        return await self._memory.recall(request, scope, tools, named=named, examples=examples)

    async def has_example(self, request: str, *, scope: str | None = None) -> bool:
        """Return whether a scope can be shown an example for this very request. Case and spacing are ignored."""
        request = self._scrub(request[: limits.HEAD])
        keys = [key for name in (self._scope(scope), SHARED) for key in request_keys(name, request)]
        return bool((await self._graph.run("has_example", keys=keys))[0]["found"])

    async def failures(
        self, *, scope: str | None = None, since: datetime | None = None, limit: int = 20
    ) -> list[curation.Cluster]:
        """Return the project's failures, grouped into clusters of the same error."""
        if not 0 < limit < 2**31:
            raise UsageError("The limit must be 1 or more.")
        return await curation.clusters(self._graph, scope and self._scrub(scope), iso_moment(since), limit)

    async def add(
        self, lesson: str, *, request: str, scope: str | None = None, tool: str | None = None, share: bool = False
    ) -> str:
        """Add a lesson for requests like `request`, and return its id. With `share`, every scope may be given it."""
        lesson, request, tool = self._scrub(lesson), self._scrub(request), tool and self._scrub(tool)
        return await curation.add(self._index, self._journal, lesson, request, self._scope(scope), tool, share)

    async def teach(
        self,
        examples: Iterable[Mapping[str, Any]],
        *,
        source: str | None = None,
        scope: str | None = None,
        share: bool = False,
        chain: str | None = None,
        step: str | None = None,
    ) -> imports.Imported:
        """Import verified examples. Each has a `request` and an `answer`, and may have `calls`, `inputs` and a `scope`.

        They go to the step that gives a run's answer, unless `step` names another. `withdraw` takes the `source`.
        """
        scope, chain, step = (name and self._scrub(name) for name in (scope or self._project_scope, chain, step))
        destination = imports.Destination(scope, share, chain, step)
        return await imports.store(self._index, self._journal, examples, source and self._scrub(source), destination)

    async def edit(self, id: str, lesson: str) -> None:
        """Replace the text of a lesson."""
        await curation.edit(self._index, self._journal, self._scrub(id), self._scrub(lesson))

    async def retire(self, id: str) -> None:
        """Stop giving a lesson, until it is edited."""
        await curation.retire(self._index, self._journal, self._scrub(id))

    async def withdraw(
        self, *, source: str | None = None, day: date | None = None, scope: str | None = None, dry_run: bool = False
    ) -> withdrawal.Withdrawn:
        """Stop giving what one data set taught, or what was learnt on one day in UTC."""
        source, scope = (name and self._scrub(name) for name in (source, scope))
        return await withdrawal.withdraw(self._index, self._journal, source, day, scope, dry_run)

    async def stats(self, *, scope: str | None = None, since: datetime | None = None) -> dict[str, Any]:
        """Return statistics on the project's runs and on what learning gains, by default for the last 30 days."""
        scope, earliest = scope and self._scrub(scope), iso_moment(since or datetime.now(UTC) - timedelta(days=30))
        return await stats(self._graph, scope, earliest) | {"learning": await gains(self._graph, scope, earliest)}

    def _scope(self, scope: str | None) -> str:
        return self._scrub(scope or self._project_scope or DEFAULT_SCOPE)
