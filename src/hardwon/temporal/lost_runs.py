"""Starts a new workflow for a run that the journal has and Temporal has lost.

The run keeps its id and its journal. Its workflow begins at the top, and every activity returns the entry that the
journal already has, so nothing that had finished is done again.
"""

from __future__ import annotations

from temporalio.client import Client
from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError

from hardwon.core.inputs import UPLOADED
from hardwon.core.memo import MemoFields
from hardwon.core.payloads import CHAIN_WORKFLOW, MEMO, WORKFLOW_TASK_TIMEOUT
from hardwon.core.position import CANCELLED, RUN_END, RUN_START
from hardwon.core.records import RunEnd, RunStart
from hardwon.errors import HardwonError
from hardwon.journal.finalize import close_run
from hardwon.journal.journal import RunJournal
from hardwon.journal.locks import RunLocks
from hardwon.temporal import lookup


async def find(client: Client, run: RunJournal) -> RunStart | None:
    """Return a run's start if the run has not ended and Temporal has no workflow for it."""
    start = await run.get(RUN_START, RunStart, fresh=True)
    if start is None or await run.get(RUN_END, RunEnd):
        return None
    return None if await lookup.newest_run(client, start.workflow_id, run.execution) else start


async def restart(client: Client, run: RunJournal, start: RunStart, locks: RunLocks) -> bool:
    """Put a lost run back on the task queue that it began on. If it was being cancelled, end it and return False."""
    if await run.stored(CANCELLED):
        await close_run(run, cancelled=True)
        locks.forget(run.execution)
        return False
    # Release 0.1 did not record the queue. Only a foreground run has a lock file.
    queue = start.queue or (locks.queue(run.execution) if locks.is_paused(run.execution) else start.project)
    if queue == locks.queue(run.execution):
        with locks.hold(run.execution):  # a lock file that no process holds marks the run as paused on this machine
            pass
    memo: MemoFields = {
        "execution": run.execution,
        "project": start.project,
        "scope": start.scope,
        "digest": start.digest,
        "store": await run.journal.identity(),
    }
    try:
        await client.start_workflow(
            CHAIN_WORKFLOW,
            {UPLOADED: True},  # the input is in the journal, so a worker with another journal hands the run back
            id=start.workflow_id,
            task_queue=queue,
            task_timeout=WORKFLOW_TASK_TIMEOUT,
            id_reuse_policy=WorkflowIDReusePolicy.ALLOW_DUPLICATE,
            memo={MEMO: memo},
        )
    except WorkflowAlreadyStartedError:
        if await find(client, run):
            raise HardwonError(
                f"Another workflow is running under the id of {run.execution}, {start.workflow_id!r}. "
                f"Try again when it has ended, or run `hardwon cancel {run.execution}`."
            ) from None
    return True
