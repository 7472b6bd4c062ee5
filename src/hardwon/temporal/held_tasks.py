"""Makes Temporal reschedule the tasks of a process that has stopped, without waiting for them to time out."""

from __future__ import annotations

from contextlib import suppress

from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.enums.v1 import PendingActivityState
from temporalio.api.workflowservice.v1 import ResetStickyTaskQueueRequest
from temporalio.client import Client, WorkflowExecutionDescription
from temporalio.exceptions import ApplicationError
from temporalio.service import RPCError

from hardwon.core.failures import FailureKind


async def release(client: Client, run: WorkflowExecutionDescription, *, held_by: str | None = None) -> None:
    """Release the tasks of a run: all of them, or those of the worker with one Temporal identity.

    A task that is released by mistake loses nothing, as the next attempt attaches to the same call.
    """
    held = [
        pending
        for pending in run.raw_description.pending_activities
        if pending.state != PendingActivityState.PENDING_ACTIVITY_STATE_SCHEDULED
        and held_by in (None, pending.last_worker_identity)
    ]
    if held or held_by is None:
        execution = WorkflowExecution(workflow_id=run.id, run_id=run.run_id)
        with suppress(RPCError):
            request = ResetStickyTaskQueueRequest(namespace=client.namespace, execution=execution)
            await client.workflow_service.reset_sticky_task_queue(request)
    for pending in held:
        activity = client.get_async_activity_handle(
            workflow_id=run.id, run_id=run.run_id, activity_id=pending.activity_id
        )
        with suppress(RPCError):
            await activity.fail(ApplicationError("The process that had this task stopped.", type=FailureKind.PAUSED))
