"""Removing runs: the old ones, or those that someone wants forgotten."""

from __future__ import annotations

import time
from dataclasses import dataclass

from temporalio.client import WorkflowExecution, WorkflowExecutionStatus

from hardwon.activities import pruning
from hardwon.client import listing
from hardwon.client.client import Client
from hardwon.client.locks import RunLocks
from hardwon.core import ids
from hardwon.core.errors import HardwonError, RunNotFound
from hardwon.core.records import RunStart
from hardwon.core.state import Pruned, Pruning, Retention
from hardwon.graph import deleting
from hardwon.journal.family import prune_families
from hardwon.journal.reading import read_tree
from hardwon.tools.loading import Toolbox
from hardwon.worker import executions, housekeeping
from hardwon.worker.wiring import open_runtime


@dataclass
class Forgotten(Pruned):
    histories: int = 0


async def cleanup(client: Client, *, dry_run: bool = False) -> Pruned:
    """Prune now, with the batches that CleanupWorkflow runs."""
    settings = client.services.settings.file.retention
    progress = Pruning(Retention(settings.executions, settings.failures, dry_run), time.time())
    async with open_runtime(client.services, client.temporal, Toolbox()) as runtime:
        if not dry_run:
            await housekeeping.settle_all(client.temporal, runtime)
        while not progress.done:
            progress = await pruning.batch(runtime.journal, runtime.graph, progress)
    return progress.counts


async def forget(client: Client, id: str) -> Forgotten:
    """Erase a lesson, or a run. A run goes with the runs that hold copies of its text."""
    if id.startswith(("failure-", "cluster-", "success-")) and client.keeps_graph:
        await deleting.delete_patterns(client.graph, "patterns_of_lesson", counts := Forgotten(), id=id)
        if counts.failures or counts.successes:
            return counts
    try:
        handle = await client.get(id)
        runs = {handle.id: handle.workflow_id}
    except RunNotFound:
        # Cleanup has taken the journal, and what the run taught outlives that.
        labels = ("failure_pattern", "success_pattern") if client.keeps_graph else ()
        left = any([await client.graph.query_nodes(label, {"executionId": id}, limit=1) for label in labels])
        left = left or (client.keeps_graph and await client.graph.get_node(id) is not None)
        if not left or not ids.is_execution_id(id):
            raise
        runs = {id: id}
    return await forget_runs(client, runs)


async def forget_runs(client: Client, runs: dict[str, str]) -> Forgotten:
    """Erase executions, given with their workflow ids, and the runs that hold copies of their text."""
    pending = list(runs)
    while pending:
        run = client.journal.run(pending.pop())
        related = set(ids.derived_in(await run.names()))
        if start := await run.get(ids.RUN_START, RunStart):
            runs[run.execution] = start.workflow_id
            related |= {str(start.derived_from)} if start.derivation == "retry" else set()
        for other in related - runs.keys():
            runs[other] = runs[run.execution]
            pending.append(other)
    histories = [run for key, name in runs.items() for run in await executions.runs_of(client.temporal, name, key)]
    return await _erase(client, list(runs), histories)


async def forget_scope(client: Client, scope: str) -> Forgotten:
    """Erase every run and failure of a scope."""
    runs = {
        start.execution: start.workflow_id
        async for start in listing.starts(client.journal)
        if await _works_for(client, start, scope)
    }
    histories, workflow_ids = {}, set(runs.values())
    async for run in client.temporal.list_workflows(executions.CHAINS):
        facts = await executions.facts(run)
        if facts["execution"] in runs or (facts.get("project"), facts.get("scope")) == (
            client.project,
            scope,
        ):
            runs[facts["execution"]] = run.id
            histories[run.run_id] = run
        elif facts.get("sealed") and run.id in workflow_ids:
            histories[run.run_id] = run
    # The listing lags, which matters for the runs that have only just begun or ended.
    for execution in runs.keys() & set(await client.journal.open_executions()):
        histories |= {run.run_id: run for run in await executions.runs_of(client.temporal, runs[execution], execution)}
    if client.keeps_graph:
        runs |= {row["id"]: "" for row in await client.graph.run("scope_executions", scope=scope)}
    counts = await _erase(client, list(runs), list(histories.values()))
    if client.keeps_graph:
        await deleting.delete_patterns(client.graph, "patterns_of_scope", counts, scope=scope)
    return counts


async def _works_for(client: Client, start: RunStart, scope: str) -> bool:
    """A run holds a scope's text if it has that scope, or gave it to one of its sub-chains."""
    if start.scope == scope or not any(
        step.scope for chain in (start.chain, *start.chains.values()) for step in chain.steps
    ):
        return start.scope == scope
    tree = await read_tree(client.journal.run(start.execution))
    return tree is not None and any(step.begin.scope == scope for step in tree.steps)


async def _erase(client: Client, runs: list[str], histories: list[WorkflowExecution]) -> Forgotten:
    for history in histories:
        if history.status == WorkflowExecutionStatus.RUNNING:
            now = await executions.describe(client.temporal, history.id, history.run_id)
            if now and now.status == WorkflowExecutionStatus.RUNNING:
                execution = (await executions.facts(now))["execution"]
                raise HardwonError(
                    f"{execution} has not ended, so nothing was erased. Run `hardwon cancel {execution}` first."
                )
    if client.keeps_graph:
        await client.graph.connection.prepare()  # stop here if it is away, while the run can still be found

    counts, journal = Forgotten(), client.journal
    for history in histories:
        counts.histories += await executions.delete(client.temporal, history)
    stored = set(await journal.executions())
    for execution in filter(ids.is_execution_id, runs):
        await journal.erase(execution)
        await journal.discard_upload(execution)
        await journal.mark_settled(execution)
        RunLocks(client.services.settings).forget(execution)
        counts.journals += execution in stored
    for offset in range(0, len(runs) if client.keeps_graph else 0, pruning.EXECUTIONS_AT_ONCE):
        some = runs[offset : offset + pruning.EXECUTIONS_AT_ONCE]
        await deleting.delete_patterns(client.graph, "patterns_of_runs", counts, ids=some)
        await deleting.delete_executions(client.graph, some, counts)
    await prune_families(journal)
    return counts
