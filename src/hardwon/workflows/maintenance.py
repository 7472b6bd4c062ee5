"""The workflows that look after a project: cleanup, and a ping that shows whether a queue has a worker."""

from __future__ import annotations

from temporalio import workflow

from hardwon.core import payloads
from hardwon.workflows import activity_options


@workflow.defn(name=payloads.CLEANUP_WORKFLOW, failure_exception_types=activity_options.UNDECODABLE)
class CleanupWorkflow:
    """Deletes the runs and failures that are past their retention, one batch for each activity."""

    @workflow.run
    async def run(self, retention: payloads.Retention, carried: payloads.Pruning | None) -> payloads.Pruned:
        progress = carried or payloads.Pruning(retention, workflow.time())
        while not progress.done:
            if workflow.info().is_continue_as_new_suggested():
                workflow.continue_as_new(args=[retention, progress])
            progress = await activity_options.start(payloads.PRUNE, progress, payloads.Pruning)
        return progress.counts


@workflow.defn(name=payloads.PING_WORKFLOW)
class PingWorkflow:
    """Proves that a queue has a live worker. Temporal's list of pollers cannot, as it keeps a dead one for minutes."""

    @workflow.run
    async def run(self) -> None:
        """Return at once."""
