"""Frees the calls that a dead or silent worker held, long before Temporal would miss their heartbeats.

The listed workers form a ring, in the order of their names. Each watches the next one's presence in the journal.
"""

from __future__ import annotations

import asyncio
import logging
import time

from temporalio.client import Client
from temporalio.service import RPCError

from hardwon.activities.runtime import Runtime
from hardwon.core import ids, queues
from hardwon.core.position import RUN_END, RUN_START
from hardwon.core.records import RunStart
from hardwon.errors import HardwonError
from hardwon.journal import workers
from hardwon.journal.journal import Journal, JournalDamaged
from hardwon.journal.stores.base import BEAT
from hardwon.temporal import held_tasks, lookup

_OPEN_POLLS = {"dead": 1.5, "silent": 70.0}
"""Seconds for which Temporal may go on giving tasks to a failed worker. A silent one's connection is still open."""
_AT_ONCE = 8

log = logging.getLogger("hardwon")


async def keep_watching(client: Client, runtime: Runtime) -> None:
    """Free the calls of the workers that fail, until cancelled."""
    failed_since: dict[str, float] = {}
    while True:
        try:
            failed_since = await _watch(client, runtime, failed_since)
        except (RPCError, HardwonError) as error:
            log.debug("The other workers will be checked again: %s", error)
        await asyncio.sleep(BEAT)


async def _watch(client: Client, runtime: Runtime, failed_since: dict[str, float]) -> dict[str, float]:
    """Check the ring up to the next live worker. Return since when each failed one has been so."""
    journal, owner, still_listed = runtime.journal, runtime.owner, {}
    listed = await workers.owners(journal)
    if owner not in listed and runtime.listed_as:  # this worker was frozen, and another took it off the list
        await workers.add(journal, owner, runtime.listed_as)
    for other in sorted(set(listed) - {owner}, key=lambda name: (name < owner, name)):
        if (liveness := await journal.store.liveness(other)) == "alive":
            break
        since = failed_since.get(other, time.monotonic())
        if worker := await workers.read(journal, other):
            # A restarted container may have its predecessor's identity, and must not lose its calls again and again.
            is_reused = any(each.identity == worker.identity for each in await workers.live(journal))
            if not (is_reused and other in failed_since):
                await _release_calls(client, journal, worker.identity)
        if time.monotonic() - since > _OPEN_POLLS[liveness]:
            await workers.remove(journal, other)
        else:
            still_listed[other] = since
    return still_listed


async def _release_calls(client: Client, journal: Journal, identity: str) -> None:
    """Release the tasks that one worker holds in any open run. The newest runs are the likeliest, so they go first."""
    executions = iter(sorted(await journal.open_executions(), key=ids.started_ms, reverse=True))

    async def release_some() -> None:
        for execution in executions:
            run = journal.run(execution)
            try:
                start = await run.get(RUN_START, RunStart)
            except JournalDamaged:
                continue
            if start is None or queues.is_private(journal.project, start.queue) or await run.stored(RUN_END):
                continue
            if workflow := await lookup.describe(client, start.workflow_id):
                await held_tasks.release(client, workflow, held_by=identity)

    await asyncio.gather(*(release_some() for _ in range(_AT_ONCE)))
