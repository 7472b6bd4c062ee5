"""What a turn asks of Temporal, and the promises that must hold although calls send few heartbeats."""

import asyncio
import threading

import pytest
from temporalio.client import WorkflowFailureError

from hardwon import tool
from hardwon.activities import definitions
from hardwon.journal import interruptions
from hardwon.testing import call
from support.chains import chain
from support.replay import replay_failure
from support.served import finish, histories, served, soon


def regular_activities(history):
    scheduled = (event.activity_task_scheduled_event_attributes.activity_type.name for event in history.events)
    return [name.removeprefix("hardwon.") for name in scheduled if name]


@pytest.fixture
def no_heartbeats(monkeypatch):
    monkeypatch.setattr(definitions, "CALL_HEARTBEAT", 3600)


async def test_quick_tools_are_local_activities_unless_the_task_timeout_is_long(project, model):
    model.script(lambda request: "2" if len(request.results) == 20 else call("add", a=len(request.results)))

    @tool(idempotent=True)
    async def add(a: int) -> int:
        return a + 1

    async with served(project, add) as client:
        steps = chain(("count", {"tools": ["add"], "max_turns": 30}))
        for _ in range(3):  # on a busy machine even a quick tool may be handed over, and then its later calls are too
            result = await finish(client, chain=steps)
            (history,) = await histories(client, result)
            assert await replay_failure(result.id, history.to_json()) is None
            if regular_activities(history).count("call_tool") < 20:
                break
        assert regular_activities(history).count("call_model") == 21
        assert regular_activities(history).count("call_tool") < 20
        assert len(project.nodes("tool_call", executionId=result.id)) == 20

        given = {"request": "Count", "chain": steps}
        plain = await client.temporal.start_workflow("ChainWorkflow", given, id=project.name, task_queue=project.name)
        await plain.result()
        assert regular_activities(await plain.fetch_history()).count("call_tool") == 20


async def test_a_slow_tool_is_handed_to_a_regular_activity_and_runs_once(project, model):
    started, release = [], threading.Event()

    @tool
    def charge() -> str:
        started.append(1)
        return str(release.wait(120))

    model.script([call("charge"), "done"])
    async with served(project, charge) as client:
        handle = await client.start("Pay")
        workflow = client.temporal.get_workflow_handle(handle.workflow_id)

        async def is_regular():
            return started and "call_tool" in regular_activities(await workflow.fetch_history())

        await soon(is_regular)
        release.set()
        assert (await handle.result()).answer == "done"
        assert await replay_failure(handle.id, (await workflow.fetch_history()).to_json()) is None
    assert started == [1] and model.requests[-1].results == ["True"]


@pytest.mark.parametrize("how", ["cancel", "marker"])
async def test_a_call_on_a_full_worker_is_stopped_without_a_heartbeat(project, model, no_heartbeats, how):
    events = []

    @tool
    async def wait() -> str:
        events.append("started")
        try:
            await asyncio.Event().wait()
        finally:
            events.append("stopped")

    project.configure("[worker]\nconcurrency = 1")
    model.script([call("wait"), "must not be asked"])
    async with served(project, wait) as client:
        handle = await client.start("Wait")
        workflow = client.temporal.get_workflow_handle(handle.workflow_id)
        await soon(lambda: events)
        if how == "cancel":
            await workflow.cancel()
        else:  # as when the workflow's task is on another worker
            await interruptions.add(client.journal, handle.id)
        with pytest.raises(WorkflowFailureError):
            await workflow.result()
        assert await interruptions.among(client.journal, [handle.id]) == [handle.id]
    assert events == ["started", "stopped"] and len(model.requests) == 1


async def test_local_calls_keep_to_the_workers_limit(project):
    running, release = [], asyncio.Event()

    @tool(idempotent=True)
    async def hold() -> str:
        running.append(1)
        await release.wait()
        return "done"

    project.configure("[worker]\nconcurrency = 2")
    async with served(project, hold) as client:
        handles = [await client.start("Hold", chain=chain(("hold", {"tool": "hold"}))) for _ in range(8)]

        async def all_wait_for_a_slot():
            described = [await client.temporal.get_workflow_handle(each.workflow_id).describe() for each in handles]
            return running and all(each.raw_description.pending_activities for each in described)

        await soon(all_wait_for_a_slot)
        assert len(running) <= 4  # two that began locally, and two in slots
        release.set()
        assert [(await handle.result()).answer for handle in handles] == ["done"] * 8
