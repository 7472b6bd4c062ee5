"""Takes the runs that only wait out of a worker's workflow cache.

Temporal's SDK keeps a workflow in memory until the cache is full, although a run may wait for days. An evicted run is
replayed from its history when a signal or a timer wakes it.
"""

from __future__ import annotations

import asyncio
import time

from temporalio.bridge.proto.workflow_activation import WorkflowActivation
from temporalio.bridge.proto.workflow_completion import WorkflowActivationCompletion
from temporalio.worker import UnsandboxedWorkflowRunner, Worker, WorkflowInstance, WorkflowInstanceDetails

IDLE_AFTER = 10.0
"""Seconds for which a run with no activity in flight stays in the cache."""
_EVERY = 2.0


class IdleRunsRunner(UnsandboxedWorkflowRunner):
    """Runs workflows, and notes since when each cached one has had no activity in flight.

    Only hardwon's own workflows run here, so they need no sandbox. The tests replay them in one.
    """

    def __init__(self) -> None:
        self.idle_since: dict[str, float] = {}
        """The time at which each idle workflow last did anything, by the id of its Temporal run."""

    def create_instance(self, det: WorkflowInstanceDetails) -> WorkflowInstance:
        instance = super().create_instance(det)
        activate, in_flight = instance.activate, set[int]()

        def activate_and_note(act: WorkflowActivation) -> WorkflowActivationCompletion:
            self.idle_since.pop(act.run_id, None)
            done = activate(act)
            in_flight.difference_update(
                job.resolve_activity.seq for job in act.jobs if job.HasField("resolve_activity")
            )
            commands = done.successful.commands
            in_flight.update(each.schedule_activity.seq for each in commands if each.HasField("schedule_activity"))
            if not in_flight and not any(job.HasField("remove_from_cache") for job in act.jobs):
                self.idle_since[act.run_id] = time.monotonic()
            return done

        instance.activate = activate_and_note  # type: ignore[method-assign]
        return instance

    async def keep_evicting(self, worker: Worker) -> None:
        """Evict the idle workflows of the worker that uses this runner, until cancelled.

        The SDK has no public call for this. If a later SDK lacks the private one, the cache's size is the only bound.
        """
        evict = getattr(getattr(worker, "_bridge_worker", None), "request_workflow_eviction", None)
        while evict:
            await asyncio.sleep(_EVERY)
            for run_id, since in self.idle_since.copy().items():
                if time.monotonic() - since > IDLE_AFTER:
                    self.idle_since.pop(run_id, None)
                    evict(run_id)
