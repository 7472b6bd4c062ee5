"""Writes the end of a run whose workflow ended without doing so, and ends runs that no process will serve again."""

from __future__ import annotations

import asyncio
import time

from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.client import Client, WorkflowExecution, WorkflowExecutionDescription, WorkflowExecutionStatus as Status
from temporalio.service import RPCError, RPCStatusCode

from hardwon.core import queues
from hardwon.core.failures import FailureKind
from hardwon.core.position import CANCELLED, RUN_START
from hardwon.core.records import Failure
from hardwon.journal import interruptions
from hardwon.journal.finalize import close_run
from hardwon.journal.journal import RunJournal
from hardwon.journal.locks import RunLocks

_UNSERVED_AFTER = 120
"""Seconds without a poll after which a task queue counts as unserved. A worker's poll lasts a minute."""
_RECONNECT = 15
"""Seconds in which a live worker polls again. Temporal knows of no polls just after it has restarted."""
_FAILURE_BY_STATUS = {
    Status.TERMINATED: (FailureKind.TERMINATED, "The workflow was terminated in Temporal."),
    Status.TIMED_OUT: (FailureKind.TIMED_OUT, "The workflow timed out in Temporal."),
}
_ABANDONED = "The process that served this message had stopped, and the next message of its thread was waiting."


async def close_as_its_workflow_ended(run: RunJournal, workflow: WorkflowExecution | None) -> None:
    """Write a run's end from the status of its workflow, which has ended or is unknown to Temporal."""
    status = workflow.status if workflow else None
    if status in _FAILURE_BY_STATUS:
        await interruptions.add(run.journal, run.execution)
    kind, message = _FAILURE_BY_STATUS.get(
        status or Status.FAILED, (FailureKind.LOST, "The workflow ended before its last write.")
    )
    # An eval cancels its runs by terminating them, which needs no worker.
    of_eval = workflow is not None and queues.is_eval_runs(run.journal.project, workflow.task_queue)
    was_lost_while_cancelled = workflow is None and await run.stored(CANCELLED)
    if status == Status.CANCELED or (status == Status.TERMINATED and of_eval) or was_lost_while_cancelled:
        await close_run(run, cancelled=True)
    else:
        await close_run(run, failure=Failure(type=kind, message=message, teaches=False))


async def end_if_abandoned(
    client: Client, locks: RunLocks, run: RunJournal, workflow: WorkflowExecutionDescription
) -> bool:
    """End a run that is abandoned, and return whether it was.

    That is a foreground run whose process has stopped, or a cancelled run that no worker comes to end. On a foreground
    run's own machine its lock shows that at once. Otherwise only the silence on its task queue does.
    """
    is_foreground = workflow.task_queue == locks.queue(run.execution)
    if is_foreground and locks.is_paused(run.execution):
        with locks.hold(run.execution) as is_free:  # this keeps `hardwon resume` from taking the run over meanwhile
            return is_free and await _terminate(client, locks, run, workflow)
    if not (is_foreground or is_cancelled(workflow)) or await _is_served(client, workflow):
        return False
    await asyncio.sleep(_RECONNECT)
    return not await _is_served(client, workflow) and await _terminate(client, locks, run, workflow)


def is_cancelled(workflow: WorkflowExecutionDescription) -> bool:
    """Return whether someone has asked a workflow to stop."""
    return workflow.raw_description.workflow_extended_info.cancel_requested


async def _terminate(client: Client, locks: RunLocks, run: RunJournal, workflow: WorkflowExecutionDescription) -> bool:
    """Terminate an abandoned run and write its end. Return False if its workflow has moved on meanwhile."""
    try:
        await client.get_workflow_handle(workflow.id, run_id=workflow.run_id).terminate(reason=_ABANDONED)
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise
        return False
    if await run.stored(RUN_START):
        failure = Failure(type=FailureKind.ABANDONED, message=_ABANDONED, teaches=False)
        await close_run(run, cancelled=is_cancelled(workflow), failure=None if is_cancelled(workflow) else failure)
    locks.forget(run.execution)
    return True


async def _is_served(client: Client, workflow: WorkflowExecution) -> bool:
    """Return whether a workflow is new, or a process has polled its task queue lately."""
    since = time.time() - _UNSERVED_AFTER
    if workflow.start_time.timestamp() > since:
        return True
    for kind in (TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW, TaskQueueType.TASK_QUEUE_TYPE_ACTIVITY):
        queue = TaskQueue(name=workflow.task_queue)
        request = DescribeTaskQueueRequest(namespace=client.namespace, task_queue=queue, task_queue_type=kind)
        pollers = (await client.workflow_service.describe_task_queue(request)).pollers
        if any(poller.last_access_time.ToSeconds() >= since for poller in pollers):
            return True
    return False
