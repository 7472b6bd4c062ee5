"""Starting a ChainWorkflow, for a client or for a step that detaches a chain."""

from __future__ import annotations

import json
import time
import uuid
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from temporalio import activity
from temporalio.client import Client
from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from hardwon import limits
from hardwon.core import ids, queues
from hardwon.core.inputs import UPLOADED, VERBATIM, AnyInput, RetryInput, RunInput
from hardwon.core.nesting import refuse_deep
from hardwon.core.payloads import CHAIN_WORKFLOW, MEMO
from hardwon.core.position import Position
from hardwon.core.records import DEFAULT_SCOPE, RunStart, StepBegin
from hardwon.core.validation import validate
from hardwon.errors import UsageError
from hardwon.journal.journal import Journal, RunJournal
from hardwon.util.text import map_strings

_TASK_TIMEOUT = timedelta(seconds=3)
"""How long a workflow task stays with a worker that has died."""


def new_execution_id() -> str:
    return ids.execution_id(time.time(), uuid.uuid4().hex)


def scope_facts(given: AnyInput, project_scope: str | None) -> dict[str, Any]:
    """Return the scope for a workflow's memo, by which `forget` finds a run that no worker has begun."""
    if not isinstance(given, RunInput):
        return {}
    return {"scope": given.scope or (None if given.continues else project_scope or DEFAULT_SCOPE)}


async def launch(
    temporal: Client,
    journal: Journal,
    given: AnyInput,
    execution: str,
    id: str,
    queue: str,
    facts: Mapping[str, Any],
    *,
    by_journal: bool = False,
) -> str | None:
    """Return the id of Temporal's run, or None if the workflow id is taken. `by_journal` keeps the input out of it."""
    payload = map_strings(given.model_dump(mode="json", exclude_defaults=True), journal.scrub)
    if uploaded := len(data := json.dumps(payload).encode()) > limits.INLINE_INPUT or by_journal:
        await journal.upload(execution, data)
        payload = {UPLOADED: True}
    elif b'"output_schema"' in data:
        payload = {VERBATIM: data.decode()}
    memo = {"execution": execution, "project": journal.project, **facts}
    if isinstance(given, RunInput):
        memo = scope_facts(given, None) | memo | {"digest": given.digest()}
    retry = isinstance(given, RetryInput)
    try:
        started = await temporal.start_workflow(
            CHAIN_WORKFLOW,
            payload,
            id=id,
            task_queue=queue,
            task_timeout=_TASK_TIMEOUT,
            id_reuse_policy=WorkflowIDReusePolicy.ALLOW_DUPLICATE if retry else WorkflowIDReusePolicy.REJECT_DUPLICATE,
            memo={MEMO: memo},
        )
    except WorkflowAlreadyStartedError:
        if uploaded and (await _memo(temporal, id)).get("execution") != execution:
            await journal.discard_upload(execution)
        return None
    return started.result_run_id


async def outlived(temporal: Client, journal: Journal, id: str) -> RunStart | None:
    """Return the run that had a workflow id, if only the journal still knows of it. Temporal would start another."""
    if first := await journal.run_with_id(id):
        try:
            await temporal.get_workflow_handle(id).describe()
        except RPCError as error:
            if error.status != RPCStatusCode.NOT_FOUND:
                raise
            return first
    return None


async def detach(run: RunJournal, frame: Position, begin: StepBegin) -> dict[str, Any]:
    """Start a step's chain as a run of its own, unless its id says that this was done before."""
    start, step_id = await run.start(), frame.node_id(begin.reused_from or run.execution)
    given = {
        **start.model_dump(include={"model", "protocol", "lessons", "learn"}),
        "request": await run.text(begin.task),
        "chain": begin.step.chain,
        "scope": begin.scope if start.shares_text(begin.scope) else None,
        "inputs": await run.value(begin.inputs) if begin.inputs else {},
        "metadata": {"started_by": run.execution},
    }
    queue, project = activity.info().task_queue, start.project
    if queue == queues.foreground(project, run.execution):
        queue = project
    temporal, id = activity.client(), begin.workflow_id or step_id
    refuse_deep(given)
    checked = validate(RunInput, given, lambda _: f"Step {begin.label}")
    if first := await outlived(temporal, run.journal, id):
        found = first.model_dump(include={"execution", "project", "scope"})
    else:
        await launch(temporal, run.journal, checked, new_execution_id(), id, queue, {"step": step_id})
        found = await _memo(temporal, id)
    started = found.get("step") == step_id  # with no scope of its own, it may have taken the project's
    if found.get("project") != project or (found.get("scope", begin.scope) != begin.scope and not started):
        raise UsageError(f"Step {begin.label}: the id {id!r} belongs to another project or scope. Choose another id.")
    return {"id": found["execution"], "workflow_id": id, "started": started}


async def _memo(temporal: Client, id: str) -> dict[str, Any]:
    memo = await (await temporal.get_workflow_handle(id).describe()).memo_value(MEMO, None)
    return memo if isinstance(memo, dict) else {}
