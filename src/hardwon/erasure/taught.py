"""Erases and prunes what was taught: feedback, examples, and lessons that people wrote."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping

from hardwon.core import ids, teachings
from hardwon.core.position import RUN_START
from hardwon.core.teachings import LessonEdit, Taught, Teaching
from hardwon.erasure.quotations import Sources
from hardwon.journal.journal import Journal
from hardwon.journal.teachings import TeachingStore, batches
from hardwon.learning.index import Index
from hardwon.learning.teachings import drop_edits_of_deleted_lessons, save


async def of_runs(journal: Journal, executions: Iterable[str]) -> list[str]:
    """Return the ids of the records of feedback on some runs."""
    return sorted(set(map(teachings.feedback_id, executions)) & set(await TeachingStore(journal).ids()))


async def of_scope(journal: Journal, scope: str) -> list[str]:
    """Return the ids of the records whose text came from a scope, including those that were shared."""
    return [record.id async for record in TeachingStore(journal).all() if scope in record.scopes]


async def of_item(index: Index | None, journal: Journal, id: str) -> dict[str, str]:
    """Return the records that hold an example, a lesson or a cluster, each with the id of what it holds."""
    found = {row["record"]: row["id"] for row in await index.graph.run("teachings_of", id=id)} if index else {}
    return found | ({id: id} if id in await TeachingStore(journal).ids() else {})


async def with_quotations(sources: Sources, journal: Journal, records: Mapping[str, str]) -> Sources:
    """Add to `sources` what other runs may have been shown of some records, each with the id of what is erased."""
    if not records:
        return sources
    found = await TeachingStore(journal).get_many(list(records))
    taught = [record for record in found.values() if isinstance(record, Teaching)]
    # A record that is damaged may have been shared.
    reaches_all = len(found) < len(records) or any(record.was_shared for record in taught)
    scopes = {scope for record in found.values() if record for scope in record.scopes}
    update: dict[str, object] = {
        "may_have_taught": True,
        "scopes": None if reaches_all or sources.scopes is None else sources.scopes | scopes,
        "items": sources.items | set(records.values()),
    }
    return sources.model_copy(update=update)


async def erase(index: Index | None, journal: Journal, records: Collection[str], items: Collection[str]) -> int:
    """Remove some items from some records. An item may be a whole record. Return how many examples were removed."""
    found = await TeachingStore(journal).get_many(list(records))
    changes: dict[str, Taught | None] = dict.fromkeys(records)
    removed = 0
    for id, record in found.items():
        if isinstance(record, Teaching):
            changes[id] = rest = record.without(items)
            removed += len(record.examples) - len(rest.examples if rest else ())
    await save(index, journal, changes, strict=True)
    return removed


async def prune(index: Index | None, journal: Journal, before: float) -> None:
    """Delete what runs taught before a time. What a person wrote, imported or shared stays.

    A score stays for as long as its run does.
    """
    store = TeachingStore(journal)
    for batch in batches([id for id in await store.ids() if _may_be_old(id, before)]):
        changes: dict[str, Taught | None] = {}
        for id, record in (await store.get_many(batch)).items():
            if record is None or record.time >= before or isinstance(record, LessonEdit):
                continue
            if not isinstance(record, Teaching):
                if not set(record.executions).intersection(await journal.executions()):
                    changes[id] = None
            elif record.feedback and not record.stays:
                has_run = await journal.run(record.feedback.execution).stored(RUN_START)
                rest = record.model_copy(update={"examples": [], "patterns": []}) if has_run else None
                if rest != record:
                    changes[id] = rest
        await save(index, journal, changes, strict=True)
    if index:
        await drop_edits_of_deleted_lessons(index.graph, journal)


def _may_be_old(id: str, before: float) -> bool:
    """Return whether a record can have expired, judging by its id, so that most records need not be read."""
    if execution := teachings.execution_of(id):
        return ids.is_execution_id(execution) and ids.started_ms(execution) < before * 1000
    return id.startswith("withdrawal-")
