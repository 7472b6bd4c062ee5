"""Retries failed runs on the workers' queue, one at a time or all that match some filters."""

from __future__ import annotations

import asyncio
import logging
import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from typing import TYPE_CHECKING

from temporalio.client import WorkflowExecutionStatus

from hardwon.core import evals, queues
from hardwon.core.inputs import RetryInput
from hardwon.core.position import RETRIED, RUN_END, RUN_START, Kind
from hardwon.core.records import Retried, RunEnd, RunStart
from hardwon.core.validation import validate
from hardwon.errors import UsageError
from hardwon.journal.failed_items import failed_items, left_items, may_have_failed_items
from hardwon.journal.finalize import DAMAGED
from hardwon.journal.journal import Journal, JournalDamaged
from hardwon.journal.run_tree import RunTree, StepTree, read_tree
from hardwon.journal.threads import retry_of
from hardwon.temporal import lookup
from hardwon.temporal.launch import new_execution_id
from hardwon.util.concurrency import map_in_batches
from hardwon.util.formatting import count

if TYPE_CHECKING:
    from hardwon.client.client import Client
    from hardwon.client.handle import RunHandle

_CLOSING_WAIT = 15
"""Seconds to wait for a workflow whose run has just ended, so that the retry can take over its id."""

log = logging.getLogger("hardwon")


@dataclass(frozen=True)
class Retry:
    """A run that `retry` took, or would take."""

    id: str
    chain: str
    error: str
    """The type of the run's error. If the run completed, the type of its first failed item's error."""
    failed_items: int
    """How many failed items of its fan-outs are done again."""
    retried_by: str | None = None
    """The execution id of the new run, or None in a dry run."""


@dataclass(frozen=True)
class Selection:
    """Which runs to retry. A run must match every filter that is set."""

    ids: Sequence[str] = ()
    since: datetime | None = None
    """The earliest time at which the run ended."""
    error: str | None = None
    chain: str | None = None
    scope: str | None = None

    def __post_init__(self) -> None:
        if not self.ids and self.since is None:
            raise UsageError("Say which runs to retry: give their ids, or --since with an age such as 12h.")


async def retry(client: Client, selection: Selection, model: str | None, *, dry_run: bool) -> list[Retry]:
    """Start a retry of each run that matches and has none yet, oldest first. The retries are not waited for."""
    journal = client.journal
    options = {"retry": "", "model": model, "items": True, "items_error": selection.error}
    template = validate(RetryInput, options, lambda _: "retry")
    await journal.identity()
    named = [(await latest_retry(client, await client.get(id))).id for id in selection.ids]
    # The runs are listed once, so a retry that fails at once is not itself retried.
    executions = list(dict.fromkeys(named)) or (await journal.executions())[::-1]

    async def take(execution: str) -> Retry | None:
        try:
            found = await _match(journal, execution, selection)
        except JournalDamaged as error:
            log.warning("%s", error)
            return None
        if found is None or dry_run:
            return found
        start = await journal.run(execution).start()
        handle = await submit(client, start, template.model_copy(update={"retry": execution}))
        return replace(found, retried_by=handle.id)

    return [taken async for taken in map_in_batches(take, executions) if taken]


async def latest_retry(client: Client, handle: RunHandle) -> RunHandle:
    """Return the last run in a line of retries, which is the given run if it was never retried."""
    while retried := await retry_of(client.journal, handle.id):
        handle = await client.get(retried)
    return handle


async def submit(client: Client, failed: RunStart, given: RetryInput) -> RunHandle:
    """Start a run's retry on the workers' queue. If a retry is already queued, return that one."""
    queue = await served_on(client, failed)
    if queues.is_private(client.project, queue):
        # Workers with a plugin may serve only a queue of the team's own.
        served = {worker.queue for worker in await client.workers()}
        queue = min(served) if served and client.project not in served else client.project
    return await client.submit(given, new_execution_id(), await workflow_id(client, failed), queue)


async def served_on(client: Client, start: RunStart) -> str:
    """Return the task queue on which a run began. Release 0.1 did not record it, so Temporal is asked then."""
    if start.queue:
        return start.queue
    workflow = await lookup.newest_run(client.temporal, start.workflow_id, start.execution)
    return workflow.task_queue if workflow else ""


async def workflow_id(client: Client, failed: RunStart) -> str:
    """Return the workflow id for a run's retry.

    That is the run's own id, so that `--id` and `show` find the retry, unless another run holds it.
    """
    newest = await lookup.describe(client.temporal, failed.workflow_id)
    memo = await lookup.read_memo(newest) if newest else None
    if newest is None or memo is None or memo.retry == failed.execution:
        return failed.workflow_id
    if memo.execution == failed.execution:
        with suppress(TimeoutError):
            if newest.status == WorkflowExecutionStatus.RUNNING:
                await asyncio.wait_for((await client.get(failed.execution)).outcome(), _CLOSING_WAIT)
            return failed.workflow_id
    return queues.spare_retry_id(failed.execution)


async def _match(journal: Journal, execution: str, selection: Selection) -> Retry | None:
    """Describe the retry that a run needs, or return None if it needs none or is not selected."""
    run = journal.run(execution)
    end = await run.get(RUN_END, RunEnd)
    if end is None or end.status == "cancelled" or (selection.since and end.time < selection.since.timestamp()):
        return None
    start = await run.get(RUN_START, RunStart, fresh=True)
    if start is None or selection.chain not in (None, start.chain.name) or selection.scope not in (None, start.scope):
        return None
    if evals.is_trial(start.metadata) or (end.failure and end.failure.type == DAMAGED):
        return None
    if not (end.failure or may_have_failed_items(start)) or await run.get(RETRIED, Retried):
        return None
    has_items = may_have_failed_items(start) and any(Kind.ITEM in at.kinds for at in await run.positions())
    tree = await read_tree(run) if has_items else None
    if tree and (left := left_items(tree, selection.error)):
        log.warning("%s", _describe_left(tree, left))
    items = failed_items(tree, selection.error) if tree else []
    failures = [end.failure, *(item.end.failure for item in items if item.end)]
    error = next((failure.type for failure in failures if failure and selection.error in (None, failure.type)), None)
    return Retry(execution, start.chain.name, error, len(items)) if error else None


def _describe_left(tree: RunTree, left: list[StepTree]) -> str:
    """Say that a retry leaves some failed items, and how to run them again."""
    execution, around = tree.start.execution, left[0].frame.ancestors
    forkable = [step for step in tree.steps if step.frame.is_top_step or step.frame.is_top_call]
    name = [step.begin.label for step in forkable if step.frame in around][-1]
    return (
        f"A retry does not redo {count(len(left), 'failed item')} of {execution}, because the agent that called the "
        f"fan-out has acted on its output. To run that agent again: hardwon fork {execution} --step {shlex.quote(name)}"
    )
