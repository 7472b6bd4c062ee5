"""A worker's background duties: the cleanup schedule, embedding, and closing runs that Temporal ended early."""

from __future__ import annotations

import asyncio
import logging
import time
from contextlib import suppress

from temporalio.client import (
    Client,
    Schedule,
    ScheduleActionStartWorkflow,
    ScheduleSpec,
    WorkflowExecutionStatus as Status,
)
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError

from hardwon.activities.runtime import Projection, Runtime
from hardwon.core import ids, payloads, queues
from hardwon.core.position import RUN_END, RUN_START
from hardwon.core.records import RunEnd, RunStart
from hardwon.erasure.eraser import Eraser
from hardwon.errors import HardwonError
from hardwon.journal.journal import Journal
from hardwon.learning import teachings
from hardwon.learning.index import Index
from hardwon.temporal import endings, lookup, schedules
from hardwon.util.text import iso
from hardwon.worker import search_attributes

_INTERVAL = 5.0
_PAUSE_PER_OPEN_RUN = 0.25
"""Seconds between two comparisons of all open runs with Temporal, for each open run. So their cost stays level."""
_LISTED_PER_OPEN_RUN = 10
"""Temporal's list also has the queued runs. Past this share of it, asking about each open run costs less."""
_VISIBILITY_LAG = 60.0
"""How long Temporal may take to list a workflow as ended, in seconds."""

_NEVER_STARTED_AFTER = 86400
_SPAN_FLUSH_WAIT = 2.0
"""Seconds for which a finished run waits for a tracing backend. A later worker sends the remaining spans."""

log = logging.getLogger("hardwon")


async def ensure_schedule(client: Client, runtime: Runtime, *, update: bool) -> None:
    """Create the cleanup schedule if it is missing.

    With `update`, an existing schedule gets the current settings. A paused schedule stays paused.
    """
    name, settings = queues.cleanup_schedule(runtime.settings.project), runtime.settings.file.retention
    action = ScheduleActionStartWorkflow(
        payloads.CLEANUP_WORKFLOW,
        args=[payloads.Retention(settings.executions, settings.failures), None],
        id=name,
        task_queue=runtime.housekeeping_queue,
    )
    wanted = Schedule(action=action, spec=ScheduleSpec(cron_expressions=[settings.schedule]))
    await schedules.put(client, name, wanted, "retention.schedule", update=update)
    if update:
        await _terminate_stranded_cleanup(client, name, runtime.housekeeping_queue)


async def _terminate_stranded_cleanup(client: Client, name: str, queue: str) -> None:
    """Terminate a cleanup that waits on the task queue of an earlier graph or store.

    No worker serves that queue any more, and the schedule skips every new cleanup while the old one is open.
    """
    for running in (await client.get_schedule_handle(name).describe()).info.running_actions:
        workflow = await lookup.describe(client, getattr(running, "workflow_id", ""))
        if workflow and workflow.status == Status.RUNNING and workflow.task_queue != queue:
            await client.get_workflow_handle(workflow.id).terminate(reason="The project's graph or store changed.")


async def keep_reconciling(client: Client, runtime: Runtime) -> None:
    """Reconcile ended runs and finish abandoned erasures every few seconds, until cancelled.

    With many runs open, most rounds look only at the workflows that Temporal has just stopped.
    """
    compare_at, last_round = 0.0, time.time()
    while True:
        began = time.time()
        try:
            await _follow_namespace(client, runtime)
            if began >= compare_at:
                compare_at = began + _PAUSE_PER_OPEN_RUN * await reconcile_runs(client, runtime)
            else:
                await _reconcile_stopped(client, runtime, last_round - _VISIBILITY_LAG)
            last_round = began
            await Eraser(client, runtime.journal, runtime.index).finish_abandoned()
        except (RPCError, HardwonError) as error:
            log.debug("Housekeeping will try again: %s", error)
        await asyncio.sleep(_INTERVAL)


async def _follow_namespace(client: Client, runtime: Runtime) -> None:
    """Notice that Temporal has come back without its data, and register the search attributes again."""
    if (current := await lookup.namespace_id(client)) != runtime.temporal:
        log.warning("Temporal has lost its data. Run `hardwon recover`, and restart this worker for its schedules.")
        runtime.temporal, runtime.search_attributes = current, ()
        await search_attributes.set_up(client, runtime)


async def keep_indexing(index: Index, journal: Journal) -> None:
    """Keep the graph's lessons and examples up to date, until cancelled.

    This projects what was taught while Neo4j was down, and embeds the texts that have no vector from the current model.
    """
    is_adopted = False
    while True:
        await asyncio.sleep(_INTERVAL)
        with suppress(HardwonError):
            if not is_adopted:
                await teachings.adopt(index.graph, journal)
                is_adopted = True
            await teachings.catch_up(index, journal)
            while await index.embed_some():
                await asyncio.sleep(0.05)  # give recalls a turn on the embedding model's threads


async def reconcile_runs(client: Client, runtime: Runtime) -> int:
    """Reconcile every run that is open in the journal and no longer running in Temporal.

    Return how many runs are still running.
    """
    if not (open_runs := await runtime.journal.open_executions()):
        return 0
    limit = _LISTED_PER_OPEN_RUN * len(open_runs)
    listed = client.list_workflows(lookup.RUNNING_CHAINS, limit=limit, page_size=min(limit, 1000))
    unlisted = set(open_runs) - {(await lookup.read_memo(run)).execution async for run in listed}
    return len(open_runs) - len(unlisted) + await _reconcile_each(client, runtime, unlisted)


async def _reconcile_stopped(client: Client, runtime: Runtime, since: float) -> None:
    """Reconcile the open runs whose workflows were terminated or timed out since a time, and so wrote no end."""
    stopped = "(ExecutionStatus = 'Terminated' OR ExecutionStatus = 'TimedOut')"
    listed = client.list_workflows(f"{lookup.CHAINS} AND {stopped} AND CloseTime > '{iso(since)}'")
    executions = filter(ids.is_execution_id, [(await lookup.read_memo(run)).execution async for run in listed])
    await _reconcile_each(client, runtime, {each for each in executions if await runtime.journal.is_open(each)})


async def _reconcile_each(client: Client, runtime: Runtime, executions: set[str]) -> int:
    """Reconcile some runs, and return how many of them Temporal is still running."""
    running = 0
    for execution in executions:
        try:
            running += await reconcile_run(client, runtime, execution)
        except HardwonError as error:
            log.debug("Housekeeping passes over %s: %s", execution, error)
    return running


async def reconcile_run(client: Client, runtime: Runtime, execution: str) -> bool:
    """If a run's workflow has ended, make sure that its journal has an end record and that its sinks get it.

    Return whether the workflow is still running.
    """
    journal, run = runtime.journal, runtime.journal.run(execution)
    if (start := await run.get(RUN_START, RunStart, fresh=True)) is None:
        if time.time() - ids.started_ms(execution) / 1000 > _NEVER_STARTED_AFTER:
            await journal.mark_reconciled(execution)
        return False
    workflow = await lookup.newest_run(client, start.workflow_id, execution)
    is_missing = workflow is None and not await run.get(RUN_END, RunEnd)
    # The namespace is asked for anew, because Temporal may have lost its data a moment ago.
    if is_missing and start.temporal != await lookup.namespace_id(client):
        return False  # another Temporal may have the run, so only a person can say that it is lost
    if lookup.is_open(workflow):
        return True
    status = workflow.status if workflow else None
    if status not in (Status.COMPLETED, Status.FAILED, Status.CANCELED) or not await run.get(RUN_END, RunEnd):
        await endings.close_as_its_workflow_ended(run, workflow)
        for sink, projection in runtime.projections.items():
            with suppress(WorkflowAlreadyStartedError):
                await client.start_workflow(
                    payloads.SYNC_WORKFLOW,
                    payloads.Sync(payloads.RunRef(execution, await journal.identity()), sink),
                    id=queues.sync_workflow(execution, sink),
                    task_queue=projection.queue,
                )
    await journal.mark_reconciled(execution)
    return False


async def finalize_run(client: Client, runtime: Runtime, execution: str) -> None:
    """Reconcile a run that this process has served to its end, and send it to its remaining sinks."""
    with suppress(RPCError, HardwonError, TimeoutError):
        await reconcile_run(client, runtime, execution)
        await asyncio.wait_for(_finish_sinks(client, runtime, execution), _SPAN_FLUSH_WAIT)


async def _finish_sinks(client: Client, runtime: Runtime, execution: str) -> None:
    """Send an ended run to the sinks that its workflow did not wait for. This process may be the only worker."""

    async def send(sink: str, projection: Projection) -> None:
        try:
            await projection.project(runtime.journal.run(execution), None)
        except HardwonError as error:
            log.warning("%s The next worker with that address tries again.", error)
            return
        with suppress(RPCError):
            await client.get_workflow_handle(queues.sync_workflow(execution, sink)).terminate(reason="Already sent.")

    await asyncio.gather(*(send(*item) for item in runtime.projections.items() if not item[1].awaited))
