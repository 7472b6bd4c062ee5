"""Removes runs: `cleanup` prunes the old ones, and `forget` erases those that a user names."""

from __future__ import annotations

import time
import uuid
from collections.abc import Collection, Mapping
from contextlib import suppress

from temporalio.client import WorkflowExecution, WorkflowExecutionStatus

from hardwon.client.client import Client
from hardwon.core import ids
from hardwon.core.memo import Memo
from hardwon.core.payloads import Pruned, Pruning, Retention
from hardwon.erasure import quotations, retention, taught
from hardwon.erasure.eraser import Eraser, Erasure, Forgotten as Forgotten
from hardwon.erasure.related_runs import RelatedRuns
from hardwon.errors import HardwonError, RunNotFound
from hardwon.journal.journal import JournalDamaged
from hardwon.journal.locks import RunLocks
from hardwon.journal.threads import ThreadRecord, messages_from
from hardwon.temporal import lookup
from hardwon.tools.loading import Toolbox
from hardwon.worker import housekeeping
from hardwon.worker.wiring import open_runtime

_Listed = list[tuple[WorkflowExecution, Memo]]
"""Temporal's workflow runs, each with its memo."""


class NotAllErased(HardwonError):
    """`forget` could not erase everything. The message says which runs still hold text, and how to erase them."""


async def cleanup(client: Client, *, dry_run: bool = False) -> Pruned:
    """Prune old runs now, in the same batches that the scheduled CleanupWorkflow runs."""
    settings = client.services.settings.file.retention
    progress = Pruning(Retention(settings.executions, settings.failures, dry_run), time.time())
    async with open_runtime(client.services, client.temporal, Toolbox()) as runtime:
        if not dry_run:
            await housekeeping.reconcile_runs(client.temporal, runtime)
            await _eraser(client).finish_abandoned()
        while not progress.done:
            progress = await retention.batch(runtime.journal, runtime.index, progress)
    return progress.counts


async def forget(client: Client, id: str) -> Forgotten:
    """Erase a lesson, an example, feedback or a run. With a run go the runs that hold copies of its text."""
    if id.startswith(("failure-", "cluster-", "success-", "example-", "feedback-", "withdrawal-")):
        eraser = _eraser(client)
        if await eraser.erase_lesson(id):
            return _counts_or_raise(eraser)
    related = await RelatedRuns.read(client.journal)
    return await _forget(client, related, await _find_execution(client, related, id))


async def forget_runs(client: Client, runs: Mapping[str, str], *, prefix: str | None = None) -> Forgotten:
    """Erase `runs`, which maps execution ids to workflow ids, and all runs whose workflow ids start with `prefix`."""
    related = await RelatedRuns.read(client.journal)
    more = {run: name for run, name in related.workflow_ids.items() if prefix and name.startswith(prefix)}
    return await _forget(client, related, {**runs, **more})


async def forget_scope(client: Client, scope: str) -> Forgotten:
    """Erase everything of a scope. A run that only gave the scope to a sub-chain is erased too."""
    related, listed = await RelatedRuns.read(client.journal), await _list_workflows(client)
    runs = dict.fromkeys(related.by_scope[scope], "")
    for run, memo in listed:
        if memo.project == client.project and memo.scope:
            related.unplaced.discard(memo.execution)
            if memo.scope == scope:
                runs[memo.execution] = run.id
    if client.keeps_graph:
        runs = {row["id"]: "" for row in await client.graph.run("scope_executions", scope=scope)} | runs
        related.unplaced -= {run for run in related.unplaced if await client.graph.get_node(run)}
    return await _forget(client, related, runs, scope, listed)


async def forget_thread(client: Client, id: str) -> Forgotten:
    """Erase a thread's messages, with their retries and forks. A thread that began as a fork spares its origin."""
    journal = client.journal
    thread = await ThreadRecord.named(journal, id)
    runs = {execution: await thread.queued_workflow(execution) for execution in await thread.queue()}
    runs |= {await thread.execution_at(number): "" for number in await thread.numbers()}
    runs |= dict.fromkeys(await thread.dropped(), "")
    with suppress(JournalDamaged):
        async for start in messages_from(journal, await thread.execution_at(0) or thread.first):
            runs[start.execution] = start.workflow_id
            if start.lineage or start.derivation == "fork":
                break  # only a conversation of release 0.1 has messages from before its thread
    if not runs:
        raise HardwonError(f"There is no thread {id!r} in this project, so nothing was erased. Check the id.")
    return await _forget(client, await RelatedRuns.read(journal), runs)


async def _find_execution(client: Client, related: RelatedRuns, id: str) -> dict[str, str]:
    """Return the execution that an id names, with its workflow id if that is known."""
    for erasure in await _eraser(client).unfinished():
        if named := {run: name for run, name in erasure.runs.items() if id in (run, name or run)}:
            return named
    not_found = (RunNotFound, JournalDamaged) if ids.is_execution_id(id) else (RunNotFound,)
    with suppress(*not_found):
        handle = await client.get(id)
        return {handle.id: handle.workflow_id}
    # A damaged or pruned run has no readable start, so look for any other trace of it.
    if ids.is_execution_id(id):
        journal = client.journal
        stored = await journal.run(id).names() or await journal.uploaded(id) or await journal.is_erased(id)
        stored = stored or await taught.of_runs(journal, [id])
        if stored or related.copies.get(id) or (client.keeps_graph and await client.graph.run("quotable", ids=[id])):
            return {id: ""}
    raise RunNotFound(id)


async def _forget(
    client: Client,
    related: RelatedRuns,
    named: Mapping[str, str],
    scope: str | None = None,
    listed: _Listed | None = None,
) -> Forgotten:
    """Erase the named runs and their copies, and finish any interrupted erasure of the same runs or scope."""
    journal, eraser = client.journal, _eraser(client)
    earlier = [one for one in await eraser.unfinished() if one.runs.keys() & named or (scope and one.scope == scope)]
    named = {run: name for one in earlier for run, name in one.runs.items()} | dict(named)
    runs = {
        run: named.get(run) or related.workflow_ids.get(run, "")
        for run in sorted(await related.with_copies(filter(ids.is_execution_id, named)))
    }
    histories = await _histories(client, runs, listed)
    await _refuse_running(client, histories)
    described = {run for one in earlier for run in one.runs}
    once_ran = [run for run in runs.keys() - described if related.copies.get(run) and not await journal.is_erased(run)]
    sources = await quotations.describe(journal, eraser.graph, runs.keys() - described, once_ran)
    of_scope = await taught.of_scope(journal, scope) if scope else []
    records = {id: id for id in (*await taught.of_runs(journal, runs), *of_scope)}
    erasure = Erasure(
        id=uuid.uuid4().hex,
        time=time.time(),
        scope=scope,
        runs=runs,
        histories=[(history.id, history.run_id) for history in histories],
        sources=await taught.with_quotations(sources, journal, records),
        taught=records,
    )
    await eraser.begin(erasure)
    for execution in runs:
        RunLocks(client.services.settings).forget(execution)
    for one in (erasure, *earlier):
        await eraser.finish(one)
    for run in related.unplaced - runs.keys() if scope else ():
        eraser.left[run] = f"{run} is too damaged to tell its scope. Erase it with `hardwon forget {run}`."
    return _counts_or_raise(eraser)


def _counts_or_raise(eraser: Eraser) -> Forgotten:
    """Return what was erased, or raise NotAllErased if some runs still hold text."""
    if eraser.left:
        lines = [f"- {eraser.left[run]}" for run in sorted(eraser.left)]
        raise NotAllErased("\n".join(["Not everything is erased. These runs are left:", *lines]))
    return eraser.counts


def _eraser(client: Client) -> Eraser:
    return Eraser(client.temporal, client.journal, client.index())


async def _list_workflows(client: Client) -> _Listed:
    return [(run, await lookup.read_memo(run)) async for run in client.temporal.list_workflows(lookup.CHAINS)]


async def _histories(client: Client, runs: Mapping[str, str], listed: _Listed | None) -> list[WorkflowExecution]:
    """Return Temporal's runs of some executions.

    An execution whose workflow id is unknown can only be found by listing all workflows.
    """
    if listed is None and not all(runs.values()):
        listed = await _list_workflows(client)
    workflow_ids = set(runs.values())
    found = {
        run.run_id: run
        for run, memo in listed or ()
        if memo.execution in runs or (memo.sealed and run.id in workflow_ids)
    }
    # Temporal's list lags behind, so the runs that have only just begun or ended are looked up directly.
    recent = {*await client.journal.open_executions(), *await client.journal.uploads()}
    for execution in runs.keys() if listed is None else runs.keys() & recent:
        ours = await lookup.runs_of(client.temporal, runs[execution] or execution, execution)
        found |= {run.run_id: run for run in ours}
    return list(found.values())


async def _refuse_running(client: Client, histories: Collection[WorkflowExecution]) -> None:
    for history in histories:
        if history.status == WorkflowExecutionStatus.RUNNING:
            now = await lookup.describe(client.temporal, history.id, history.run_id)
            if now and now.status == WorkflowExecutionStatus.RUNNING:
                execution = (await lookup.read_memo(now)).execution
                raise HardwonError(
                    f"{execution} has not ended, so nothing was erased. Run `hardwon cancel {execution}` first."
                )
