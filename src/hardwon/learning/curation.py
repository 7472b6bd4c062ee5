"""Lets people list the failure clusters, and add, edit or retire lessons."""

from __future__ import annotations

import time
import uuid
from dataclasses import dataclass
from typing import Any

from hardwon.core.failures import FailureKind
from hardwon.errors import HardwonError, UsageError
from hardwon.graph.connection import Row
from hardwon.graph.graph import Graph
from hardwon.learning.clusters import Evidence
from hardwon.learning.index import TASK, Index
from hardwon.learning.lesson_text import LONGEST, mask
from hardwon.util.text import iso


@dataclass(frozen=True)
class Cluster:
    """A failure cluster with its lesson and counts, as `hardwon failures` shows it."""

    id: str
    scope: str
    error_type: str
    tool: str | None
    signature: str
    count: int
    first_seen: str
    last_seen: str
    examples: list[dict[str, Any]]
    lesson: str
    status: str
    """`active`, `retired`, or `not taught` for failures that give no lesson, such as outages."""
    given: int
    tested: int
    recurred: int


async def clusters(graph: Graph, scope: str | None, since: str, limit: int) -> list[Cluster]:
    """Return the failure clusters, the most frequent first."""
    found = []
    for row in await graph.run("clusters", scope=scope, since=since, limit=limit):
        shown = {name: value for name, value in row.items() if name not in ("teaches", "withdrawn")}
        found.append(Cluster(status=status(row), **shown))
    return found


def status(cluster: Row) -> str:
    """Return whether a cluster's lesson is `active`, `retired` or `not taught`."""
    if not cluster["teaches"]:
        return "not taught"
    evidence = Evidence(cluster["tested"], cluster["recurred"], bool(cluster["withdrawn"]))
    return "retired" if evidence.retired else "active"


async def add(index: Index, text: str, request: str, scope: str, tool: str | None) -> str:
    """Store a person's lesson for requests like `request`, and return its id. Retention never deletes it."""
    if not request.strip():
        raise UsageError("Say which requests the lesson is for, by an example of one.")
    now, name, lesson = time.time(), uuid.uuid4().hex, _checked(text)
    fields = {
        "id": f"failure-{int(now * 1000)}-{name[:12]}",
        "clusterId": f"cluster-{name[16:]}",
        "project": index.graph.project,
        "scope": scope,
        "executionId": "",
        "taskDescription": request[:TASK],
        "errorType": FailureKind.TAUGHT,
        "errorMessage": lesson,
        "lessons": lesson,
        "tool": tool,
        "needs": [tool] if tool else [],
        "timestamp": iso(now),
        "teaches": True,
        "pinned": True,
        "terms": index.terms(scope, request),
        "embeddingModel": "",
    }
    await index.graph.run("add_lesson", fields=fields)
    if embedding := await index.embed_request(scope, request):
        await index.graph.run("embed", rows=[{"id": fields["id"], **embedding}])
    return str(fields["id"])


async def edit(graph: Graph, id: str, text: str) -> None:
    """Replace the lesson of a failure's cluster. Its counts are reset, so a retired lesson is given again."""
    if not await graph.run("edit_lesson", id=id, lesson=_checked(text)):
        raise HardwonError(f"This project has no lesson {id[:80]!r}. `hardwon failures` lists them.")


async def retire(graph: Graph, id: str) -> None:
    """Stop giving the lesson of a failure's cluster, until it is edited. Its failures are still counted."""
    if not await graph.run("retire_lesson", id=id):
        raise HardwonError(f"This project has no lesson {id[:80]!r}. `hardwon failures` lists them.")


def _checked(text: str) -> str:
    if not text.strip() or len(text) > LONGEST:
        raise UsageError(f"A lesson has 1 to {LONGEST} characters, and this has {len(text.strip())}. Reword it.")
    return mask(text, LONGEST)
