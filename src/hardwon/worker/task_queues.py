"""Runs the Temporal workers that poll a project's task queues."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from datetime import timedelta
from typing import Any, TypeVar

from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from hardwon.activities.definitions import Activities
from hardwon.core.queues import is_private
from hardwon.errors import HardwonError
from hardwon.journal import interruptions
from hardwon.journal.stores.base import BEAT, StoreUnavailable
from hardwon.worker import housekeeping, search_attributes, signals
from hardwon.worker.idle_runs import IdleRunsRunner
from hardwon.workflows.alerts import AlertWorkflow
from hardwon.workflows.chain import ChainWorkflow
from hardwon.workflows.maintenance import CleanupWorkflow, PingWorkflow
from hardwon.workflows.sync import SyncWorkflow
from hardwon.workflows.user_activity import ActivityWorkflow

T = TypeVar("T")

COMMAND_BUILD_ID = "hardwon-foreground"
"""The build id of a command that serves its own runs. Without one, the SDK reads and hashes every imported module."""

_WORKFLOW_TASKS = 32
"""The most workflow tasks that a worker runs at once. A task lasts as long as its local activities.

With many more, a busy worker gets activities faster than the SDK starts them, and they time out in its queue.
"""
_SHUTDOWN = 0.8
"""Seconds that a worker gets to stop once its activities are cancelled."""


class Serving:
    """The running workers that `serve` yields."""

    def __init__(self, tasks: Sequence[asyncio.Task[None]]) -> None:
        self._tasks = tasks

    async def until(self, work: Awaitable[T]) -> T:
        """Await `work` and return its result. Raise HardwonError if a worker stops first."""
        waiting = asyncio.ensure_future(work)
        try:
            await asyncio.wait([waiting, *self._tasks], return_when=asyncio.FIRST_COMPLETED)
            if waiting.done():
                return waiting.result()
        finally:
            waiting.cancel()
        error = next(task.exception() for task in self._tasks if task.done())
        raise HardwonError(f"The worker stopped: {error}. Check Temporal, then start it again.") from error


@asynccontextmanager
async def serve(
    client: Client, activities: Activities, queue: str | None, *, keep_house: bool, drain: float = 0
) -> AsyncIterator[Serving]:
    """Serve chains on `queue` for the duration of the block, and with `keep_house` the housekeeping queues too.

    When the block ends, the calls in flight get `drain` seconds to finish.
    """
    runtime = activities.runtime
    await runtime.endpoints.open_default()
    runner = IdleRunsRunner()
    is_command = queue is not None and is_private(runtime.settings.project, queue)
    await search_attributes.set_up(client, runtime)

    def worker(queue: str, workflows: list[type], functions: list[Callable[..., Any]], slots: int) -> Worker:
        return Worker(
            client,
            task_queue=queue,
            build_id=COMMAND_BUILD_ID if is_command else None,
            workflows=workflows,
            activities=functions,
            workflow_runner=runner if ChainWorkflow in workflows else UnsandboxedWorkflowRunner(),
            max_concurrent_activities=slots,
            max_concurrent_workflow_tasks=_WORKFLOW_TASKS,
            max_cached_workflows=max(slots, 100),
            # With a shorter timeout, a busy worker loses its cached workflows and must replay their histories.
            sticky_queue_schedule_to_start_timeout=timedelta(seconds=3),
            max_heartbeat_throttle_interval=timedelta(seconds=1),
            # Workflow code then runs on the event loop, without two hand-overs between threads for each activation.
            debug_mode=True,
            graceful_shutdown_timeout=timedelta(seconds=drain),
        )

    slots = runtime.settings.file.worker.concurrency
    workers = [worker(queue, [ChainWorkflow, ActivityWorkflow], activities.for_chains(), slots)] if queue else []
    background_tasks = [asyncio.create_task(signals.keep_delivering(client, runtime))]
    if queue:
        background_tasks.append(asyncio.create_task(runner.keep_evicting(workers[0])))
    background_tasks.append(asyncio.create_task(search_attributes.keep_looking(client, runtime)))
    if keep_house:
        queues = {runtime.housekeeping_queue, *(sink.queue for sink in runtime.projections.values())}
        workers += [
            worker(name, [SyncWorkflow, CleanupWorkflow, PingWorkflow], activities.for_housekeeping(), 8)
            for name in queues
        ]
        if runtime.alerts and runtime.alerts.can_send:
            workers.append(worker(runtime.alerts.queue, [AlertWorkflow], [activities.send_alert], 8))
        background_tasks.append(asyncio.create_task(housekeeping.keep_reconciling(client, runtime)))
        if runtime.memory:
            background_tasks.append(
                asyncio.create_task(housekeeping.keep_indexing(runtime.memory.index, runtime.journal))
            )
    interrupting = asyncio.create_task(_keep_interrupting(activities))
    tasks = [asyncio.create_task(worker.run()) for worker in workers]
    try:
        yield Serving(tasks)
    finally:
        deadline = time.monotonic() + drain
        for task in background_tasks:
            task.cancel()
        try:
            stopping = [asyncio.create_task(worker.shutdown()) for worker in workers]
            await asyncio.wait(stopping, timeout=drain + _SHUTDOWN)
            await activities.flights.drain(deadline - time.monotonic())
        finally:
            interrupting.cancel()


async def _keep_interrupting(activities: Activities) -> None:
    """Stop this worker's calls for the runs that another process has interrupted, until cancelled."""
    flights, journal = activities.flights, activities.runtime.journal
    while True:
        await asyncio.sleep(BEAT)
        if runs := flights.interruptible_runs():
            with suppress(StoreUnavailable):
                await asyncio.gather(*map(flights.interrupt, await interruptions.among(journal, runs)))
