"""ActivityWorkflow: one call of a user's own activity, for a tool that `activity_tool` made.

The activity has a workflow of its own because it could not outlive a continue-as-new of the run's workflow.
"""

from __future__ import annotations

from datetime import timedelta

from temporalio import workflow
from temporalio.common import RawValue, RetryPolicy

from hardwon.core import payloads
from hardwon.workflows import activity_options


@workflow.defn(name=payloads.ACTIVITY_WORKFLOW, failure_exception_types=activity_options.UNDECODABLE)
class ActivityWorkflow:
    @workflow.run
    async def run(self, call: payloads.ActivityCall) -> RawValue:
        result: RawValue = await workflow.execute_activity(
            call.activity,
            args=call.arguments,
            result_type=RawValue,
            task_queue=call.task_queue,
            schedule_to_close_timeout=timedelta(seconds=call.timeout),
            # This ends before the tool's timeout, so a call that no worker took is known to have had no effect.
            schedule_to_start_timeout=timedelta(seconds=call.timeout / 2),
            heartbeat_timeout=timedelta(seconds=call.heartbeat_timeout) if call.heartbeat_timeout else None,
            retry_policy=RetryPolicy(maximum_attempts=1),
        )
        return result
