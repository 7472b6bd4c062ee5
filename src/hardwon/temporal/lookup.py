"""Finds the Temporal workflow runs that belong to an execution, and reads, signals or deletes them."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from temporalio.api.workflowservice.v1 import DeleteWorkflowExecutionRequest, DescribeNamespaceRequest
from temporalio.client import Client, WorkflowExecution, WorkflowExecutionDescription, WorkflowExecutionStatus
from temporalio.service import RPCError, RPCStatusCode

from hardwon.core import ids
from hardwon.core.memo import Memo
from hardwon.core.payloads import CHAIN_WORKFLOW, MEMO
from hardwon.errors import UsageError

CHAINS = f"WorkflowType = '{CHAIN_WORKFLOW}'"
RUNNING_CHAINS = f"{CHAINS} AND ExecutionStatus = 'Running'"


async def namespace_id(client: Client) -> str:
    """Return the id of the client's namespace, which tells one Temporal server's runs from another's."""
    try:
        request = DescribeNamespaceRequest(namespace=client.namespace)
        return (await client.workflow_service.describe_namespace(request, retry=True)).namespace_info.id
    except RPCError as error:
        raise UsageError(
            f"Temporal refused the namespace {client.namespace!r}: {error.message} Check TEMPORAL_NAMESPACE."
        ) from None


async def describe(client: Client, workflow_id: str, run_id: str | None = None) -> WorkflowExecutionDescription | None:
    """Describe a workflow run, by default the newest one. Return None if Temporal has no such run."""
    try:
        return await client.get_workflow_handle(workflow_id, run_id=run_id).describe()
    except RPCError as error:
        if error.status in (RPCStatusCode.NOT_FOUND, RPCStatusCode.INVALID_ARGUMENT):
            return None
        raise


async def delete(client: Client, workflow: WorkflowExecution) -> bool:
    """Delete a workflow run's history, and return whether Temporal still had it."""
    request = DeleteWorkflowExecutionRequest(namespace=client.namespace, workflow_execution=workflow.raw_info.execution)
    try:
        await client.workflow_service.delete_workflow_execution(request, retry=True)
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise
        return False
    return True


async def read_memo(workflow: WorkflowExecution) -> Memo:
    """Read a workflow run's memo. `execution` is always set, even before a worker has seen the run."""
    try:
        memo = Memo.read(await workflow.memo_value(MEMO, None))
    except Exception:  # a codec that this client lacks has encoded the memo
        memo = Memo(sealed=True)
    if memo.execution:
        return memo
    return replace(memo, execution=ids.execution_id(workflow.start_time.timestamp(), workflow.run_id))


async def first_input(client: Client, workflow: WorkflowExecution) -> Any:
    """Return the input with which a workflow was started, from its history."""
    first = client.get_workflow_handle(workflow.id, run_id=workflow.raw_info.first_run_id or workflow.run_id)
    async for event in first.fetch_history_events(page_size=1):
        payloads = event.workflow_execution_started_event_attributes.input.payloads
        return next(iter(await client.data_converter.decode(payloads)), None)
    return None


async def may_belong_to(workflow: WorkflowExecution, execution: str) -> bool:
    """Return whether a run with an execution's workflow id belongs to that execution.

    A run whose memo cannot be decoded is assumed to belong to it.
    """
    memo = await read_memo(workflow)
    return memo.execution == execution or memo.sealed


async def runs_of(client: Client, workflow_id: str, execution: str) -> list[WorkflowExecution]:
    """Return the Temporal runs of one execution, newest first. Continue-as-new makes more than one."""
    # Temporal's query language finds nothing for some escaped characters, so such ids are not put in a query.
    query = CHAINS if set(workflow_id) & set("\\'\"`") else f"{CHAINS} AND WorkflowId = '{workflow_id}'"
    listed = [run async for run in client.list_workflows(query) if run.id == workflow_id]
    # Temporal's list of workflows lags behind, so the newest run is also looked up directly.
    newest = await describe(client, workflow_id)
    runs = {run.run_id: run for run in [*listed, *filter(None, [newest])]}
    ours = [run for run in runs.values() if await may_belong_to(run, execution)]
    return sorted(ours, key=lambda run: run.start_time, reverse=True)


async def newest_run(client: Client, workflow_id: str, execution: str) -> WorkflowExecutionDescription | None:
    """Describe an execution's newest Temporal run. A later execution, such as a retry, may share its workflow id."""
    newest = await describe(client, workflow_id)
    if newest is None or await may_belong_to(newest, execution):
        return newest
    older = await runs_of(client, workflow_id, execution)
    return await describe(client, workflow_id, older[0].run_id) if older else None


def is_open(run: WorkflowExecution | None) -> bool:
    """Return whether an execution goes on, given its newest Temporal run."""
    return bool(run and run.status in (WorkflowExecutionStatus.RUNNING, WorkflowExecutionStatus.CONTINUED_AS_NEW))


async def signal(client: Client, workflow_id: str, execution: str, name: str, fields: dict[str, str | None]) -> None:
    """Send a signal to an execution's workflow, unless that has ended."""
    if is_open(await newest_run(client, workflow_id, execution)):
        try:
            await client.get_workflow_handle(workflow_id).signal(name, fields)
        except RPCError as error:
            if error.status != RPCStatusCode.NOT_FOUND:
                raise
