"""Markers that tell every worker to stop a run's calls.

Temporal tells an activity of a cancellation only in reply to a heartbeat, and calls send those rarely.
"""

from __future__ import annotations

import time
from collections.abc import Iterable

from hardwon.core import ids
from hardwon.journal.journal import Journal

_KEPT = 60
"""Seconds for which a marker is kept. By then every call has sent a heartbeat."""


async def add(journal: Journal, execution: str) -> None:
    await journal.store.create(f"{_folder(journal)}/{int(time.time())}-{ids.digest(execution)}", b"")


async def among(journal: Journal, executions: Iterable[str]) -> list[str]:
    """Return those of some runs that were interrupted lately, and delete the older markers."""
    digests = set()
    for name in await journal.store.names(_folder(journal)):
        written, _, digest = name.partition("-")
        digests.add(digest)
        if written.isdigit() and int(written) < time.time() - _KEPT:
            await journal.store.delete(f"{_folder(journal)}/{name}")
    return [execution for execution in executions if ids.digest(execution) in digests] if digests else []


def _folder(journal: Journal) -> str:
    return f"{journal.project}/interrupted"
