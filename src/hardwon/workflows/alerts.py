"""The workflow that delivers one alert. It is separate from the run's workflow, so it never holds up a chain."""

from __future__ import annotations

from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy

from hardwon.core import payloads


@workflow.defn(name=payloads.ALERT_WORKFLOW)
class AlertWorkflow:
    """Sends the alert about one journal entry, and tries again until the workflow times out."""

    @workflow.run
    async def run(self, request: payloads.PositionRef) -> None:
        await workflow.execute_activity(
            payloads.SEND_ALERT,
            request,
            start_to_close_timeout=timedelta(seconds=30),
            retry_policy=RetryPolicy(initial_interval=timedelta(seconds=1), maximum_interval=timedelta(minutes=10)),
        )
