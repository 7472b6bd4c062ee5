"""A workflow that only shows that a queue has a live worker."""

from __future__ import annotations

from temporalio import workflow

from hardwon.core import state


@workflow.defn(name=state.PING_WORKFLOW)
class PingWorkflow:
    @workflow.run
    async def run(self) -> None:
        """Temporal's list of pollers would not do: a worker stays on it for minutes after it dies."""
