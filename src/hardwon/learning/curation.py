"""Lets people list the failure clusters, and add, edit or retire lessons."""

from __future__ import annotations

import time
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from hardwon.core.failures import FailureKind
from hardwon.core.records import Lesson
from hardwon.core.teachings import SHARED, LessonEdit, Pattern, Teaching
from hardwon.errors import HardwonError, UsageError
from hardwon.graph.connection import Row
from hardwon.graph.graph import Graph
from hardwon.journal.journal import Journal
from hardwon.learning import teachings
from hardwon.learning.clusters import WRITTEN_BY_A_PERSON, Evidence
from hardwon.learning.index import TASK, Index
from hardwon.learning.lesson_text import LONGEST, mask
from hardwon.util.text import shorten

MASKED = "The lesson held what looks like an e-mail address, a card number or a key, so that part was masked."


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


async def retired(graph: Graph, lessons: Sequence[Lesson]) -> set[str]:
    """Return the clusters of those lessons that have been retired since they were given."""
    rows = await graph.run("cluster_evidence", ids=[lesson.cluster for lesson in lessons]) if lessons else []
    return {row["cluster"]["id"] for row in rows if status(row["cluster"]) == "retired"}


def is_masked(text: str) -> bool:
    """Return whether some of a lesson's text, such as an e-mail address, is masked when the lesson is stored."""
    return mask(text, LONGEST) != shorten(text, LONGEST)


async def add(
    index: Index, journal: Journal, text: str, request: str, scope: str, tool: str | None, share: bool
) -> str:
    """Store a person's lesson for requests like `request`, and return its id. Retention never deletes it."""
    if not request.strip():
        raise UsageError("Say which requests the lesson is for, by an example of one.")
    now, name, lesson = time.time(), uuid.uuid4().hex, _checked(text)
    pattern = Pattern(
        id=f"failure-{int(now * 1000)}-{name[:12]}",
        cluster=f"cluster-{name[16:]}",
        scope=SHARED if share else scope,
        type=FailureKind.TAUGHT,
        message=lesson,
        signature=WRITTEN_BY_A_PERSON,
        request=request[:TASK],
        lesson=lesson,
        tool=tool,
    )
    record = Teaching(id=pattern.id, time=now, scopes=[scope], was_shared=share, patterns=[pattern])
    await teachings.save(index, journal, {record.id: record})
    return record.id


async def edit(index: Index, journal: Journal, id: str, text: str) -> None:
    """Replace the lesson of a failure's cluster. Its counts are reset, so a retired lesson is given again."""
    await _change(index, journal, id, lesson=_checked(text), worded_at=time.time())


async def retire(index: Index, journal: Journal, id: str) -> None:
    """Stop giving the lesson of a failure's cluster, until it is edited. Its failures are still counted."""
    await _change(index, journal, id, retired=True)


async def _change(index: Index, journal: Journal, id: str, **changes: Any) -> None:
    if not (found := await index.graph.run("cluster_of", id=id)):
        raise HardwonError(f"This project has no lesson {id[:80]!r}. `hardwon failures` lists them.")
    # An earlier cluster with this id may have been deleted, and the note of that must not delete this edit.
    await teachings.drop_edits_of_deleted_lessons(index.graph, journal)
    cluster = found[0]
    current = LessonEdit(id=cluster["id"], time=time.time(), scopes=[cluster["scope"]], lesson=cluster["lesson"])
    await teachings.save(index, journal, {current.id: current.model_copy(update=changes)})


def _checked(text: str) -> str:
    if not text.strip() or len(text) > LONGEST:
        raise UsageError(f"A lesson has 1 to {LONGEST} characters, and this has {len(text.strip())}. Reword it.")
    return mask(text, LONGEST)
