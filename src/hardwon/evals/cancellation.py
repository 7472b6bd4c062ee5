"""Cancels or erases an eval or a batch. Neither needs a running worker."""

from __future__ import annotations

import time
from collections.abc import Container
from contextlib import suppress
from itertools import islice

from temporalio.client import WorkflowExecutionStatus
from temporalio.service import RPCError, RPCStatusCode

from hardwon.client import erasing
from hardwon.client.client import Client
from hardwon.core import evals
from hardwon.core.evals import EvalEnd, EvalPlan
from hardwon.errors import HardwonError
from hardwon.evals.report import find_plan
from hardwon.journal.evals import EvalJournal
from hardwon.journal.journal import JournalDamaged
from hardwon.journal.locks import RunLocks
from hardwon.temporal import lookup
from hardwon.tools.loading import Toolbox
from hardwon.worker import housekeeping
from hardwon.worker.wiring import open_runtime


async def under_way(record: EvalJournal, plan: EvalPlan, finished: Container[int]) -> list[str]:
    """Return the workflow ids of the runs that may have begun but have no score yet.

    Release 0.1 did not mark its runs as open. Trials start in order, so its runs are the first unfinished ones.
    """
    unfinished = (number for number in range(plan.trials) if number not in finished)
    return sorted({*await record.open_runs(), *map(plan.workflow_id, islice(unfinished, plan.concurrency))})


async def cancel(client: Client, id: str) -> None:
    """Cancel an eval by its id. Raises HardwonError if the eval has already completed."""
    plan = await find_plan(client.journal, id)
    if (ended := await EvalJournal(client.journal, id).ending()) and ended.status == "completed":
        raise HardwonError(f"{id} had already completed, so there was nothing to cancel.")
    await stop(client, plan)


async def stop(client: Client, plan: EvalPlan) -> None:
    """End an eval and its open runs as cancelled. Calling this again does no harm."""
    record, journal = EvalJournal(client.journal, plan.id), client.journal
    await record.end(EvalEnd(time=time.time(), status="cancelled"))
    await _terminate(client, plan.id)
    stopped = []
    for id in await under_way(record, plan, await record.finished()):
        run = await lookup.describe(client.temporal, id)
        if run and run.status == WorkflowExecutionStatus.RUNNING:
            execution = (await lookup.read_memo(run)).execution
            stopped.append(execution)
            await _terminate(client, id)
            await journal.discard_upload(execution)
    if stopped:
        async with open_runtime(client.services, client.temporal, Toolbox()) as runtime:
            for execution in stopped:
                await housekeeping.reconcile_run(client.temporal, runtime, execution)
                for sink in runtime.projections.values():
                    with suppress(HardwonError):  # the next worker sends the run to a sink that is down
                        await sink.project(journal.run(execution), None)
    RunLocks(client.services.settings).forget(plan.id)


async def forget(client: Client, id: str) -> erasing.Forgotten:
    """Erase an eval and its runs. The eval's record is erased last, so an interrupted erasure can be repeated."""
    record, runs = EvalJournal(client.journal, id), {}
    with suppress(JournalDamaged):  # the runs of a damaged eval are found by their workflow ids
        plan = await find_plan(client.journal, id)
        if not await record.ending():
            raise HardwonError(f"{id} has not ended, so nothing was erased. Run `hardwon cancel {id}` first.")
        trials = await record.trials(await record.finished())
        runs = {trial.execution: plan.workflow_id(number) for number, trial in trials.items()}
        for unscored in await under_way(record, plan, trials):
            if run := await lookup.describe(client.temporal, unscored):
                runs[(await lookup.read_memo(run)).execution] = unscored
    total = await erasing.forget_runs(client, runs, prefix=f"{id}-")
    async for history in client.temporal.list_workflows(f"WorkflowType = '{evals.WORKFLOW}' AND WorkflowId = '{id}'"):
        total.histories += await lookup.delete(client.temporal, history)
    await record.erase()
    return total


async def _terminate(client: Client, id: str) -> None:
    try:
        await client.temporal.get_workflow_handle(id).terminate(reason=f"The {evals.kind_of(id)} was cancelled.")
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise
