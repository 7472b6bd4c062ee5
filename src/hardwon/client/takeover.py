"""Taking over a paused run from the process that served it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress

from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.enums.v1 import PendingActivityState
from temporalio.api.workflowservice.v1 import ResetStickyTaskQueueRequest
from temporalio.client import Client as TemporalClient, WorkflowExecutionDescription
from temporalio.exceptions import ApplicationError
from temporalio.service import RPCError

from hardwon.core import schemas
from hardwon.core.errors import UsageError
from hardwon.core.records import RunStart
from hardwon.settings import models
from hardwon.settings.loading import Settings
from hardwon.tools.definition import AnyTool


def check_same(start: RunStart, settings: Settings, tools: Mapping[str, AnyTool]) -> None:
    """Refuse to go on with another endpoint, or other tools, than the run began with."""
    chains = (start.chain, *start.chains.values())
    schemas.require_validators(step.output_schema for chain in chains for step in chain.steps)
    if found := list(_differences(start, settings, tools)):
        lines = "".join(f"  - {line}\n" for line in found)
        raise UsageError(
            f"Run {start.execution} began under other settings:\n{lines}"
            f"Restore them and resume again, or end the run with `hardwon cancel {start.execution}`."
        )


async def release_tasks(client: TemporalClient, run: WorkflowExecutionDescription) -> None:
    """Take back what the last process held. Its lock was free, so there is no need to wait for timeouts."""
    execution = WorkflowExecution(workflow_id=run.id, run_id=run.run_id)
    with suppress(RPCError):
        request = ResetStickyTaskQueueRequest(namespace=client.namespace, execution=execution)
        await client.workflow_service.reset_sticky_task_queue(request)
    for pending in run.raw_description.pending_activities:
        if pending.state != PendingActivityState.PENDING_ACTIVITY_STATE_SCHEDULED:
            activity = client.get_async_activity_handle(
                workflow_id=run.id, run_id=run.run_id, activity_id=pending.activity_id
            )
            with suppress(RPCError):
                await activity.fail(ApplicationError("The run was paused.", type="Paused"))


def _differences(start: RunStart, settings: Settings, tools: Mapping[str, AnyTool]) -> Iterator[str]:
    for model in models.with_fallbacks(start.models.values()):
        try:
            endpoint = models.resolve(settings, model.alias, with_fallback=False).endpoint
        except UsageError as error:
            endpoint = f"nowhere ({str(error).split('.')[0]})"
        if endpoint != model.endpoint:
            yield f"model {model.alias} was at {model.endpoint}, and here it is at {endpoint}"
    for name, spec in start.tools.items():
        if spec.chain:
            continue
        if name not in tools:
            yield f"tool {name} is not defined here"
        elif (now := tools[name].spec).parameters != spec.parameters:
            yield f"tool {name} takes other parameters here"
        elif now.idempotent != spec.idempotent:
            yield f"tool {name} is {'' if now.idempotent else 'not '}idempotent here"
