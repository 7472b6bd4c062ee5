"""What a team that runs Temporal sees of hardwon: search attributes, summaries, and chains as child workflows."""

import asyncio
from datetime import timedelta

from temporalio.api.enums.v1 import IndexedValueType
from temporalio.api.operatorservice.v1 import AddSearchAttributesRequest
from temporalio.api.workflowservice.v1 import RegisterNamespaceRequest
from temporalio.client import Client
from temporalio.service import RPCError
from temporalio.worker import Worker

from hardwon import tool
from hardwon.testing import calls
from support.chains import chain
from support.child_chain import double
from support.parent_workflow import Parent
from support.served import finish, histories, served, soon


@tool(approval=True)
def refund(order: str):
    return "refunded"


@tool
def add(a: int):
    return {"total": a + 1}


async def attributes(client, id):
    described = await client.temporal.get_workflow_handle(id).describe()
    return {pair.key.name: pair.value for pair in described.typed_search_attributes if "Hardwon" in pair.key.name}


async def test_search_attributes_follow_a_run_and_summaries_hold_only_names(project, model):
    project.configure("[worker]\nhistory_events = 20")
    model.script([calls(("refund", {"order": "private-order"}), ("private-tool", {})), "private-answer"])
    steps = chain(("look `up`", {"tools": ["refund"]}), name="support")
    async with served(project, refund) as client:
        handle = await client.start("private-request", chain=steps, scope=project.name)
        query = f"HardwonChain = 'support' AND HardwonScope = '{project.name}' AND HardwonStatus = 'waiting'"

        async def is_listed():
            return handle.workflow_id in [run.id async for run in client.temporal.list_workflows(query)]

        await soon(is_listed)
        await handle.approve()
        parts = await histories(client, await handle.result())
        ended = await attributes(client, handle.workflow_id)
    assert ended == {"HardwonChain": "support", "HardwonScope": project.name, "HardwonStatus": "completed"}
    events = [event for part in parts for event in part.events]
    upserts = [event.upsert_workflow_search_attributes_event_attributes.search_attributes for event in events]
    statuses = [each.indexed_fields["HardwonStatus"].data for each in upserts if "HardwonStatus" in each.indexed_fields]
    assert statuses == [b'"running"', b'"waiting"', b'"running"', b'"completed"'] and len(parts) > 1
    summaries = {event.user_metadata.summary.data.decode().strip('"') for event in events}
    step = "`look 'up'`"
    assert {f"{step}, turn 1: `refund` (s0.t0.c0)", f"{step}, turn 1 (s0.t0.c1)", f"{step}, turn 2 (s0.t1)"} < summaries
    assert "Chain `support`" in summaries and "private" not in "".join(summaries)


async def test_runs_do_without_attributes_that_cannot_be_registered(project, model, monkeypatch):
    model.script(lambda request: "done")
    temporal = await Client.connect(project.stack.temporal().address, namespace=project.name)
    request = RegisterNamespaceRequest(namespace=project.name, workflow_execution_retention_period=timedelta(days=1))
    await temporal.workflow_service.register_namespace(request)

    async def use_up_keywords():
        names = {f"Taken{number}": IndexedValueType.INDEXED_VALUE_TYPE_KEYWORD for number in range(10)}
        try:
            await temporal.operator_service.add_search_attributes(
                AddSearchAttributesRequest(namespace=project.name, search_attributes=names)
            )
            await temporal.count_workflows("Taken9 = 'x'")
        except RPCError:
            return await asyncio.sleep(0.2)
        return True

    await soon(use_up_keywords)
    monkeypatch.setenv("TEMPORAL_NAMESPACE", project.name)
    monkeypatch.setenv("TEMPORAL_ADDRESS", project.stack.temporal().address)
    async with served(project) as client:
        result = await finish(client)
        assert client.temporal.namespace == project.name
        assert (result.answer, await attributes(client, result.workflow_id)) == ("done", {})


async def test_a_sandboxed_workflow_calls_chains_with_types(project, model):
    model.script(lambda request: "Hi")
    project.write("chains/sum.yaml", "inputs: {a: 0}\nsteps: [{name: add, tool: add, args: {a: '{{ inputs.a }}'}}]")
    queue = f"team-{project.name}"
    async with served(project, add, double) as client, Worker(client.temporal, task_queue=queue, workflows=[Parent]):
        running = client.temporal.execute_workflow(Parent.run, project.name, id=project.name, task_queue=queue)
        seen = await asyncio.wait_for(running, 90)
    assert seen == ["True Hi 15", "Sum(total=3)", "Sum(total=42)", "InvalidOutput", "BadInput"]
