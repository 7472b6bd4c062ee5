"""Old and new workers on one task queue."""

import asyncio
import json
import threading
from collections import Counter
from contextlib import AsyncExitStack

import pytest

import hardwon
from hardwon import tool
from hardwon.testing import call
from support.chains import Gate, chain
from support.served import finish, served, soon

ADDED = "@tool\ndef added():\n    return 'new'\n"
USES_ADDED = chain(("a", {"tool": "added"}))


def ship_tools(shipped):
    """Return the tool `ship` before and after its parameter is renamed."""

    @tool(name="ship")
    async def old(order: str):
        shipped[order] += 1
        return "shipped"

    @tool(name="ship")
    async def new(reference: str):
        shipped[reference] += 1
        return "shipped"

    return old, new


def offered_parameter(request):
    if request.tools:
        ship = next(each["function"] for each in request.body["tools"] if each["function"]["name"] == "ship")
        return next(iter(ship["parameters"]["properties"]))
    return request.messages[0]["content"].split("ship(")[1].split(")")[0]


def ship_as_offered(request, order):
    """Reply as a model that keeps to the schema which it is offered."""
    if "shipped" in request.last:
        return "FINAL ANSWER: done"
    arguments = {offered_parameter(request): order}
    return call("ship", **arguments) if request.tools else f"Action: ship\nAction Input: {json.dumps(arguments)}"


async def waiting(handle):
    return (await handle.progress())["waiting"]


async def test_a_run_waits_for_a_newer_worker_and_keeps_its_id(project):
    project.tools("@tool\ndef first():\n    return 'old'\n")
    async with served(project, listed=True) as client:
        project.write("newer.py", f"from hardwon import tool\n{ADDED}")
        project.write("tools.py", "from newer import added")
        handle = await client.start("go", chain=USES_ADDED, id=project.name)
        given_up = await client.start("go", chain="absent")
        assert "a newer worker: chain.steps[0]: unknown tool 'added'" in (await soon(lambda: waiting(handle)))[0]
        shown = await asyncio.to_thread(project.cli, "show", project.name, status=1)
        assert "It waits for a newer worker" in shown.stderr
        await soon(lambda: waiting(given_up))
        await given_up.cancel()
        assert (await given_up.outcome()).status == "cancelled"
        await asyncio.to_thread(project.worker)
        result = await handle.result()
    assert (result.id, result.workflow_id, result.answer) == (handle.id, project.name, "new")


async def test_a_typo_is_refused_without_a_wait_and_leaves_its_id_free(project):
    gate = Gate(open=True)
    right = chain(("a", {"tool": "gate", "args": {"value": 1}}))
    async with served(project, gate.tool, listed=True) as client:
        typo = await finish(client, chain=chain(("a", {"tool": "gaet"})), id=project.name)
        assert typo.error.type == "BadInput" and "Did you mean 'gate'?" in typo.error.message
        plain = {"request": "go", "chain": "agnet"}
        await client.temporal.start_workflow("ChainWorkflow", plain, id=f"{project.name}-2", task_queue=project.name)
        assert "Did you mean 'agent'?" in (await (await client.get(f"{project.name}-2")).outcome()).error.message
        first, second = [await finish(client, chain=right, id=project.name) for _ in range(2)]
    assert (first.status, first.id, gate.calls) == ("completed", second.id, {1: 1})


async def test_a_caller_with_other_files_waits_only_until_the_limit(project, tmp_path):
    project.configure("[worker]\ndeploy_wait = 0.5")
    newer = tmp_path / "newer"
    (newer / "chains").mkdir(parents=True)
    (newer / "hardwon.toml").write_text(f'project = "{project.name}"')
    (newer / "chains/extra.yaml").write_text("steps: [{name: a}]")
    async with served(project, listed=True), await hardwon.connect(newer) as client:
        result = await finish(client, chain="extra")
        history = await client.temporal.get_workflow_handle(result.workflow_id).fetch_history()
    assert result.error.type == "BadInput" and "Unknown chain 'extra'" in result.error.message
    assert "NeedsAnotherWorker" in history.to_json()


async def test_a_rolling_deploy_that_renames_a_parameter_loses_no_run(project, model):
    shipped, old_ones_may_call = Counter(), threading.Event()
    old, new = ship_tools(shipped)
    gate = Gate(idempotent=True)

    def script(request):
        order = request.text.split("Ship ")[1].split(".")[0]
        if order.startswith("slow"):
            old_ones_may_call.wait(120)
        return ship_as_offered(request, order)

    model.script(script)
    agent = ("agent", {"tools": ["ship"], "prompt": "{{ request }}", "max_turns": 3})
    held = chain(("hold", {"tool": "gate", "args": {"value": 1}}), agent)

    async def start(order, steps=None, **options):
        return await client.start(f"Ship {order}.", chain=steps or chain(agent), lessons=False, **options)

    async with AsyncExitStack() as stack, AsyncExitStack() as old_worker:
        stack.callback(old_ones_may_call.set)
        client = await stack.enter_async_context(await hardwon.connect(project.folder))
        await old_worker.enter_async_context(served(project, old, gate.tool, listed=True))
        protocols = ("native", "text")
        handles = [await start(f"slow-{protocol}", protocol=protocol) for protocol in protocols]
        handles += [await start(f"held-{protocol}", held, protocol=protocol) for protocol in protocols]
        await soon(lambda: len(model.requests) == 2 and gate.inside == 2)

        await stack.enter_async_context(served(project, new, gate.tool, listed=True))
        mixed = [await start(f"mixed-{number}") for number in range(6)]
        for parameter in ("order", "reference"):
            mixed.append(await start("it", chain(("step", {"tool": "ship", "args": {parameter: f"step-{parameter}"}}))))
        await asyncio.gather(*(handle.result() for handle in mixed))

        await old_worker.aclose()
        gate.opened.set()
        old_ones_may_call.set()
        assert [(await handle.result()).status for handle in handles] == ["completed"] * 4
    assert len(shipped) == 12 and set(shipped.values()) == {1}
    assert not any("Error" in request.last for request in model.requests)


@pytest.mark.parametrize("protocol", ["native", "text"])
async def test_a_call_for_the_old_parameters_is_answered_with_the_one_new_schema(project, model, protocol):
    shipped = Counter()
    old, new = ship_tools(shipped)
    old.spec = old.spec.model_copy(update={"approval": True})  # this holds the run between its reply and its call

    model.script(lambda request: ship_as_offered(request, "A-1"))
    async with served(project, old, listed=True) as client:
        handle = await client.start("Ship it", chain=chain(("a", {"tools": ["ship"]})), protocol=protocol)
        await soon(handle.approvals)
    async with served(project, new, listed=True):
        await handle.approve()
        await soon(lambda: len(model.requests) > 1)
        await soon(handle.approvals)
        await handle.approve()
        await handle.result()
    refusal = model.requests[1].last
    assert "The parameters of ship have changed" in refusal and '"required": ["reference"]' in refusal
    assert [offered_parameter(request) for request in model.requests] == ["order", "reference", "reference"]
    assert shipped == {"A-1": 1}


async def test_a_tool_step_goes_on_if_the_old_name_is_kept_and_else_fails_after_the_wait(project):
    project.configure("[worker]\ndeploy_wait = 0.5")
    old, new = ship_tools(Counter())

    @tool(name="ship")
    def both(reference: str = "", order: str = ""):
        return reference or order

    hold = {"tool": "calculator", "args": {"expression": "1"}, "approval": True}
    steps = chain(("hold", hold), ("a", {"tool": "ship", "args": {"order": "A-1"}}))
    async with served(project, old, listed=True) as client:
        handles = [await client.start("go", chain=steps) for _ in range(3)]
        for handle in handles:
            await soon(handle.approvals)
    results = []
    for handle, tools in zip(handles, ([both], [new], []), strict=True):
        async with served(project, *tools, listed=True):
            await handle.approve()
            results.append(await handle.outcome())
    assert results[0].answer == "A-1"
    assert "The parameters of ship have changed" in results[1].error.message
    assert results[2].error.type == "ToolMissing"


async def test_a_python_chain_is_left_to_a_worker_whose_code_made_its_calls(project):
    def version(expression):
        @hardwon.chain(name="job")
        async def job(run: hardwon.Run, request: str) -> str:
            await run.tool("calculator", expression=expression)
            await run.tool("gate", value=1)
            return expression

        return job

    project.configure("[worker]\nconcurrency = 1")  # each worker has one poller, so a task soon reaches them all
    gate = Gate(open=True, approval=True)
    async with await hardwon.connect(project.folder) as client, AsyncExitStack() as stack:
        async with served(project, version("1"), gate.tool, listed=True):
            handle = await client.start("go", chain="job")
            await soon(handle.approvals)

        async def is_handed_back():
            described = await client.temporal.get_workflow_handle(handle.workflow_id).describe()
            failures = [pending.last_failure for pending in described.raw_description.pending_activities]
            return [each.message for each in failures if each.application_failure_info.type == "NeedsAnotherWorker"]

        async with served(project, gate.tool, listed=True):
            await handle.approve()
            assert "This worker has no Python chain 'job'." in (await soon(is_handed_back))[0]
            project.write("chains/other.py", "# These files differ from those of the worker that is running.")
            await stack.enter_async_context(served(project, version("2"), gate.tool, listed=True))
            await soon(lambda: is_changed(is_handed_back))
            await stack.enter_async_context(served(project, version("1"), gate.tool, listed=True))
            assert (await handle.result()).answer == "1"


async def is_changed(handed_back):
    return any("calculator" in message for message in await handed_back())
