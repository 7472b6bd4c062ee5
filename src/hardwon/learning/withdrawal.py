"""Withdraws what one data set or one day taught."""

from __future__ import annotations

import time
import uuid
from dataclasses import dataclass
from datetime import UTC, date, datetime

from hardwon.core.teachings import Taught, Teaching, Withdrawal
from hardwon.errors import UsageError
from hardwon.journal.journal import Journal
from hardwon.journal.teachings import TeachingStore, batches
from hardwon.learning import teachings
from hardwon.learning.index import Index
from hardwon.util.text import iso, shorten

_DAY = 86400


@dataclass
class Withdrawn:
    """Counts of what later runs are no longer given."""

    examples: int = 0
    lessons: int = 0
    approaches: int = 0


async def withdraw(
    index: Index, journal: Journal, source: str | None, day: date | None, scope: str | None, dry_run: bool
) -> Withdrawn:
    """Stop giving the examples, lessons and approaches that match every filter. Runs and their scores are kept."""
    if source is None and day is None:
        raise UsageError("Say what to withdraw: a data set with --source, or a day with --day.")
    since = datetime(day.year, day.month, day.day, tzinfo=UTC).timestamp() if day else 0
    until = since + _DAY if day else float("inf")
    await teachings.adopt(index.graph, journal)
    records, sources = [], set()
    async for record in TeachingStore(journal).all():
        if isinstance(record, Teaching):
            sources.add(record.source)
            if source in (None, record.source) and since <= record.time < until and scope in (None, *record.scopes):
                records.append(record)
    if source is not None and source not in sources:
        known = shorten(", ".join(sorted(map(repr, filter(None, sources)))), 300) or "none"
        raise UsageError(f"Nothing that is stored came from {shorten(source, 80)!r}. The sources are: {known}.")

    # Runs also teach by themselves, through their errors and their approaches.
    scored = [record.feedback.execution for record in records if record.feedback and source is not None]
    period = {"since": iso(since), "until": iso(until)} if source is None else {"since": "", "until": ""}
    runs = await index.graph.run("runs_that_taught", ids=scored, scope=scope, **period)
    changes: dict[str, Taught | None] = {r.id: r.withdrawn() for r in records if r.withdrawn() != r}
    for batch in batches([row["execution"] for row in runs]):
        withdrawal = Withdrawal(id=f"withdrawal-{uuid.uuid4().hex}", time=time.time(), executions=list(batch))
        changes[withdrawal.id] = withdrawal
    if not dry_run:
        await teachings.save(index, journal, changes)
    written = sum(bool(pattern.lesson) for record in records for pattern in record.patterns)
    return Withdrawn(
        examples=sum(len(record.examples) for record in records),
        lessons=written + sum(row["lessons"] for row in runs),
        approaches=sum(row["approaches"] for row in runs),
    )
