"""CleanupWorkflow: prunes what retention no longer keeps, and returns the counts."""

from __future__ import annotations

from temporalio import workflow

from hardwon.core import state
from hardwon.workflows import calling


@workflow.defn(name=state.CLEANUP_WORKFLOW, failure_exception_types=calling.UNDECODABLE)
class CleanupWorkflow:
    @workflow.run
    async def run(self, retention: state.Retention, carried: state.Pruning | None) -> state.Pruned:
        progress = carried or state.Pruning(retention, workflow.time())
        while not progress.done:
            if workflow.info().is_continue_as_new_suggested():
                workflow.continue_as_new(args=[retention, progress])
            progress = await calling.start(state.PRUNE, progress, state.Pruning)
        return progress.counts
