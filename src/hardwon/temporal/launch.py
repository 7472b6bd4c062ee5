"""Starts a ChainWorkflow, for a client or for a step that detaches a chain."""

from __future__ import annotations

import json
import time
import uuid
from typing import Any

from temporalio import activity
from temporalio.client import Client, WorkflowExecutionStatus
from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from hardwon import limits
from hardwon.core import ids, queues
from hardwon.core.files import to_upload
from hardwon.core.inputs import UPLOADED, VERBATIM, AnyInput, RetryInput, RunInput
from hardwon.core.memo import Memo, MemoFields
from hardwon.core.payloads import CHAIN_WORKFLOW, MEMO, WORKFLOW_TASK_TIMEOUT
from hardwon.core.position import Position
from hardwon.core.records import DEFAULT_SCOPE, RunStart, StepBegin
from hardwon.core.validation import refuse_deep, validate
from hardwon.errors import UsageError
from hardwon.journal import files
from hardwon.journal.journal import Journal, RunJournal
from hardwon.temporal import lookup
from hardwon.util.text import code_span, map_strings


def new_execution_id() -> str:
    return ids.execution_id(time.time(), uuid.uuid4().hex)


def initial_memo(given: AnyInput, project_scope: str | None) -> MemoFields:
    """Return the memo fields that follow from a run's input.

    The scope is among them so that `forget` can find a run that no worker has begun.
    """
    if isinstance(given, RetryInput):
        return {"retry": given.retry}
    if not isinstance(given, RunInput):
        return {}
    default_scope = None if given.continues or given.thread else project_scope or DEFAULT_SCOPE
    return {"scope": given.scope or default_scope, "digest": given.digest()}


async def launch(
    temporal: Client,
    journal: Journal,
    given: AnyInput,
    execution: str,
    id: str,
    queue: str,
    memo: MemoFields,
    *,
    by_journal: bool = False,
    again: bool = False,
    after_refusal: bool = False,
) -> str | None:
    """Start a run's workflow. Return Temporal's run id, or None if the workflow id is taken.

    A large input, or one with files, is passed through the journal and stays out of Temporal's history. `by_journal`
    does that for any input. The execution id and the project are added to `memo`. A retry may take the id of a
    workflow that has ended, and with `again` any run may. With `after_refusal`, it may take that of a failed one.
    """
    payload = map_strings(given.model_dump(mode="json", exclude_defaults=True), journal.scrub)
    if isinstance(given, RunInput) and given.files:
        payload["files"] = [to_upload(file, journal.scrub(file.name)) for file in given.files]
    data = json.dumps(payload).encode()
    uploaded = by_journal or "files" in payload or len(data) > limits.INLINE_INPUT
    if uploaded:
        await journal.upload(execution, data)
        payload = {UPLOADED: True}
    elif b'"output_schema"' in data:
        payload = {VERBATIM: data.decode()}
    memo = {"execution": execution, "project": journal.project, **memo}
    policy = WorkflowIDReusePolicy.REJECT_DUPLICATE
    if again or isinstance(given, RetryInput):
        policy = WorkflowIDReusePolicy.ALLOW_DUPLICATE
    elif after_refusal:
        policy = WorkflowIDReusePolicy.ALLOW_DUPLICATE_FAILED_ONLY
    try:
        started = await temporal.start_workflow(
            CHAIN_WORKFLOW,
            payload,
            id=id,
            task_queue=queue,
            task_timeout=WORKFLOW_TASK_TIMEOUT,
            id_reuse_policy=policy,
            memo={MEMO: memo},
            static_summary=_summary(given, journal),
        )
    except WorkflowAlreadyStartedError:
        if uploaded and (await _read_memo(temporal, id)).execution != execution:
            await journal.discard_upload(execution)
        return None
    return started.result_run_id


def _summary(given: AnyInput, journal: Journal) -> str | None:
    """Return a run's title in Temporal's UI, which holds none of its text."""
    if isinstance(given, RetryInput):
        return f"Retry of {code_span(given.retry)}"
    if not isinstance(given, RunInput):
        return f"Fork of {code_span(given.fork)}"
    name = given.chain.get("name") if isinstance(given.chain, dict) else given.chain
    return f"Chain {code_span(journal.scrub(name))}" if isinstance(name, str) else None


async def find_expired_run(temporal: Client, journal: Journal, id: str) -> RunStart | None:
    """Return the start of the run that had a workflow id, if Temporal has dropped that run and the journal has not.

    Temporal would accept the id again, and so run the same request twice.
    """
    if first := await journal.run_with_id(id):
        try:
            await temporal.get_workflow_handle(id).describe()
        except RPCError as error:
            if error.status != RPCStatusCode.NOT_FOUND:
                raise
            return first
    return None


async def was_refused(temporal: Client, journal: Journal, id: str) -> bool:
    """Return whether the only use of a workflow id was a run that a worker refused, which leaves the id free."""
    workflow = await lookup.describe(temporal, id)
    if (
        workflow is None
        or workflow.status != WorkflowExecutionStatus.FAILED
        or workflow.workflow_type != CHAIN_WORKFLOW
    ):
        return False
    memo = await lookup.read_memo(workflow)
    never_began = not (memo.sealed or memo.store or memo.retry) and memo.project == journal.project
    return never_began and await journal.run_with_id(id) is None


async def detach(run: RunJournal, frame: Position, begin: StepBegin) -> dict[str, Any]:
    """Start a step's chain as a separate run. If a run already has the step's workflow id, return that run."""
    start, step_id = await run.start(), frame.node_id(begin.reused_from or run.execution)
    given = {
        **start.model_dump(include={"model", "protocol", "lessons", "learn"}),
        "request": await run.text(begin.task),
        "files": await files.load(run, begin.files),
        "chain": begin.step.chain,
        "scope": begin.scope if start.shares_text(begin.scope) else None,
        "inputs": await run.value(begin.inputs) if begin.inputs else {},
        "metadata": {"started_by": run.execution},
    }
    queue, project = activity.info().task_queue, start.project
    if queue == queues.foreground(project, run.execution) or queues.is_eval_runs(project, queue):
        queue = project
    temporal, id = activity.client(), begin.workflow_id or step_id
    refuse_deep(given)
    checked = validate(RunInput, given, lambda _: f"Step {begin.label}")
    if first := await find_expired_run(temporal, run.journal, id):
        found = Memo(execution=first.execution, project=first.project, scope=first.scope)
    else:
        memo = initial_memo(checked, None) | {"step": step_id}
        await launch(temporal, run.journal, checked, new_execution_id(), id, queue, memo)
        found = await _read_memo(temporal, id)
    started = found.step == step_id
    # A run that this step started without a scope may have taken the project's scope.
    other_scope = not started and (found.scope_pending or found.scope not in (None, begin.scope))
    if found.project != project or other_scope:
        raise UsageError(f"Step {begin.label}: the id {id!r} belongs to another project or scope. Choose another id.")
    return {"id": found.execution, "workflow_id": id, "started": started}


async def _read_memo(temporal: Client, id: str) -> Memo:
    workflow = await temporal.get_workflow_handle(id).describe()
    return Memo.read(await workflow.memo_value(MEMO, None))
