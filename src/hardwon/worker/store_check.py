"""Keeps a worker with the wrong journal store off a project's queue.

Such a worker would begin runs that the project's other workers cannot continue.
"""

from __future__ import annotations

import uuid
from datetime import timedelta

from temporalio.client import Client, WorkflowFailureError

from hardwon.activities.runtime import Runtime
from hardwon.core import payloads, queues
from hardwon.errors import UsageError
from hardwon.temporal import lookup, schedules

_PING = timedelta(seconds=3)


async def check_store(client: Client, runtime: Runtime, queue: str) -> None:
    """Raise UsageError if the project's running workflows or its other workers use a different store.

    A project may move to another store once nothing uses the old one.
    """
    journal = runtime.journal
    store, reason = await journal.identity(), None
    if (schedule := await schedules.describe(client, queues.cleanup_schedule(journal.project))) is None:
        return
    # The schedule uses the housekeeping queue of the last worker that started. That queue's name contains its store.
    schedule_queue = getattr(schedule.schedule.action, "task_queue", "")
    if schedule_queue.startswith(queues.housekeeping_prefix(store)):
        return
    async for run in client.list_workflows(lookup.RUNNING_CHAINS):
        memo = await lookup.read_memo(run)
        if run.task_queue == queue and memo.store not in (None, store):
            reason = f"{memo.execution} is under way in another store. Let it end, or terminate it in Temporal."
            break
    if reason is None and await _is_served(client, schedule_queue):
        reason = "its other workers use another store. To move the project, stop them first."
    if reason:
        raise UsageError(
            f"This worker's journal ({journal.store.location}) is not that of project {journal.project}: {reason}\n"
            "Give all of a project's workers and clients the same HARDWON_STORE."
        )


async def _is_served(client: Client, queue: str) -> bool:
    """Return whether any worker serves a queue, by running a workflow on it that does nothing."""
    try:
        await client.execute_workflow(
            payloads.PING_WORKFLOW, id=f"hardwon-ping-{uuid.uuid4()}", task_queue=queue, execution_timeout=_PING
        )
    except WorkflowFailureError:
        return False
    return True
