import asyncio
import json
import pickle

import pytest
from temporalio.api.common.v1 import Payload
from temporalio.client import Client, WorkflowFailureError
from temporalio.common import RawValue
from temporalio.contrib.pydantic import pydantic_data_converter

import hardwon
from hardwon import Chain, ChainFailed, Step
from hardwon.client import erasing
from hardwon.core.inputs import RetryInput
from hardwon.temporal import lookup
from hardwon.temporal.launch import new_execution_id
from hardwon.testing import call, error
from support.served import finish, served, soon

CHAIN = """
    steps:
      - name: facts
        system: You serve {{ scope }}.
        temperature: 0
        max_tokens: 50
      - name: reply
        tools: [calculator]
"""


@hardwon.tool
def shout(text: str) -> str:
    return text.upper()


async def test_a_chain_is_the_same_by_name_file_object_or_inline(project, model):
    path = project.write("chains/two.yaml", CHAIN)
    steps = [
        Step(name="facts", system="You serve {{ scope }}.", temperature=0, max_tokens=50),
        Step(name="reply", tools=["calculator"]),
    ]
    chain = Chain(name="two", steps=steps)
    model.script(lambda request: "the facts")
    async with served(project) as client:
        for form in ("two", path, "chains/two.yaml", chain, json.loads(chain.model_dump_json())):
            assert (await finish(client, "Ask", chain=form, lessons=False, scope="acme")).status == "completed"
    first, second = model.requests[:2]
    assert [request.body for request in model.requests] == [first.body, second.body] * 5
    assert (first.text, first.body["temperature"], first.body["max_tokens"]) == ("You serve acme.\nAsk", 0, 50)
    assert "tools" not in first.body
    assert [offered["function"]["name"] for offered in second.body["tools"]] == ["calculator", "read_more"]
    assert second.last == "Ask\n\nThe previous step produced:\nthe facts"


async def test_editing_a_chain_does_not_change_a_run_in_flight(project, model):
    path = project.write("chains/two.yaml", CHAIN)
    model.script([lambda request: str(path.write_text("broken: [")), "second"])
    async with served(project) as client:
        assert (await finish(client, chain="two")).answer == "second"


async def test_a_prompt_that_cannot_be_filled_in_fails_its_step(project, model):
    async with served(project) as client:
        result = await finish(client, chain={"steps": [{"name": "a", "prompt": "{{ inputs.city }}"}]})
    assert result.error.type == "PromptError" and "'city'" in result.error.message
    assert [step["status"] for step in project.nodes("agent_step")] == ["failed"] and not model.requests


async def test_an_id_makes_a_start_idempotent(project, model):
    model.script(["once"])
    async with served(project) as client:
        handles = await asyncio.gather(*(client.start("Ask", id=project.name) for _ in range(3)))
        result = await handles[0].result()
        assert {handle.id for handle in handles} == {result.id} and result.workflow_id == project.name
        assert await (await client.start("Ask", id=project.name)).result() == result
        for other in ({"request": "Another"}, {"request": "Ask", "scope": "another"}):
            with pytest.raises(hardwon.UsageError, match="taken by a different request"):
                await client.start(**other, id=project.name)
        assert await (await client.get(project.name)).result() == await (await client.get(result.id)).result() == result
    assert len(model.requests) == 1


async def test_an_id_that_another_project_has_used_is_refused_with_that_cause(project):
    async with await hardwon.connect(project.folder) as client:
        theirs = await client.temporal.start_workflow("ChainWorkflow", "Ask", id=project.name, task_queue="elsewhere")
        with pytest.raises(hardwon.UsageError, match="taken outside this project"):
            await client.start("Ask", id=project.name)
        await theirs.terminate()


async def test_a_run_is_found_before_any_worker_has_seen_it(project, model):
    model.script(["ours", "plain"])
    async with await hardwon.connect() as client:
        ours = await client.start("Ask", id=project.name)
        await client.temporal.start_workflow(
            "ChainWorkflow", "Ask", id=f"{project.name}-plain", task_queue=project.name
        )
        plain = await client.start("Ask", id=f"{project.name}-plain")

        async def found():
            try:
                return await client.get(ours.id)
            except hardwon.RunNotFound:
                return None

        assert (await soon(found)).workflow_id == project.name
        async with served(project):
            assert [(await handle.result()).id for handle in (ours, plain)] == [ours.id, plain.id]


@pytest.mark.parametrize("options", [{}, {"data_converter": pydantic_data_converter}])
async def test_a_plain_client_gets_results_and_failures_and_may_reuse_an_id(project, model, options):
    plain = await Client.connect(project.stack.temporal().address, **options)
    model.script(["one", error(401)])
    async with served(project) as client:
        first = await plain.execute_workflow(
            "ChainWorkflow", {"request": "Ask"}, id=project.name, task_queue=project.name
        )
        with pytest.raises(WorkflowFailureError) as caught:
            await plain.execute_workflow("ChainWorkflow", "Ask", id=project.name, task_queue=project.name)
        (second,) = caught.value.cause.details
        assert (await client.get(project.name)).id == second["id"] != first["id"]
        assert (await (await client.get(first["id"])).result()).to_dict() == first
    assert list(first) == sorted(
        ["id", "workflow_id", "status", "answer", "error", "usage", "duration_ms", "cost", "structured"]
    )
    assert (second["status"], second["error"]["type"]) == ("failed", "BadKey")


async def test_bad_input_fails_the_workflow_with_the_reason(project, model):
    path = project.write("private.yaml", CHAIN)
    cases = [
        ([], "it is missing"),
        ([42], "but it is 42"),
        ([{"request": " "}], "it is empty"),
        ([{"requests": "x"}], "Did you mean 'request'?"),
        ([{"request": "x", "chain": "plann"}], "Did you mean 'plan'?"),
        ([{"request": "x", "chain": str(path)}], "Unknown chain"),
        ([{"request": "x", "chain": "../private"}], "Unknown chain"),
        ([{"request": "x", "chain": {"steps": [{"name": "a", "tools": ["os.system"]}]}}], "unknown tool"),
        ([{"request": "x", "base_url": "http://127.0.0.1:1"}], "unknown key 'base_url'"),
        (["x", "y"], ""),
        (["x", "y", "z"], ""),
        ([RawValue(Payload(metadata={"encoding": b"json/plain"}, data=b"{broken"))], ""),
        ([RawValue(Payload(metadata={"encoding": b"binary/other"}, data=b"?"))], ""),
    ]
    async with served(project) as client:
        for arguments, reason in cases:
            with pytest.raises(WorkflowFailureError) as caught:
                start = client.temporal.execute_workflow
                await asyncio.wait_for(
                    start("ChainWorkflow", args=arguments, id=project.name, task_queue=project.name), 30
                )
            assert reason in str(caught.value.cause), arguments
    assert not model.requests and project.nodes("chain_execution") == []


def test_the_temporal_cli_runs_a_chain_on_a_worker(project, model):
    model.script([call("calculator", expression="17*23"), lambda request: request.last])
    project.worker()
    execute = ["workflow", "execute", "--type", "ChainWorkflow", "--task-queue", project.name, "--input"]
    good = project.stack.temporal_cli(*execute, '{"request": "What is 17*23?"}')
    assert good.returncode == 0 and '"answer":"391"' in good.stdout
    bad = project.stack.temporal_cli(*execute, "42")
    assert bad.returncode != 0 and "must be an object" in bad.stdout


async def test_run_works_in_a_notebook_and_raises_with_the_result(project, model):
    model.script([call("shout", text="hi"), lambda request: request.last, error(401)])
    assert hardwon.run("Shout", chain=Chain(steps=[Step(name="a", tools=[shout])]), tools=[shout]).answer == "HI"
    with pytest.raises(ChainFailed, match="BadKey") as caught:
        hardwon.run("Fail")
    assert pickle.loads(pickle.dumps(caught.value)).result.status == "failed"


async def test_connect_starts_nothing(offline):
    with pytest.raises(hardwon.HardwonError, match="hardwon up"):
        await hardwon.connect()
    assert not offline.stack.home.exists()


async def test_an_id_holds_after_temporal_has_forgotten_its_run_and_until_it_is_erased(project, model):
    async def forgotten():
        for run in [run async for run in client.temporal.list_workflows(f"WorkflowId = '{project.name}'")]:
            await lookup.delete(client.temporal, run)
        return await lookup.describe(client.temporal, project.name) is None

    model.script([error(401), "once", "again"])
    detaching = {"steps": [{"name": "a", "chain": "agent", "detach": True, "id": project.name}]}
    async with served(project) as client:
        failed = await finish(client, "Ask", id=project.name)
        retry = await client.submit(RetryInput(retry=failed.id), new_execution_id(), project.name, project.name)
        first = await retry.result()
        await client.journal.erase(failed.id)
        await soon(forgotten, timeout=150)
        assert await finish(client, "Ask", id=project.name) == first
        with pytest.raises(hardwon.UsageError, match="taken by a different request"):
            await client.start("Another", id=project.name)
        detached = await finish(client, "Ask", chain=detaching)
        assert detached.output == {"id": first.id, "workflow_id": project.name, "started": False}

        await erasing.forget(client, first.id)
        assert not list((project.journal.parent / "ids").iterdir())
        assert (await finish(client, "Another", id=project.name)).answer == "again"


async def test_a_refusal_logs_no_traceback_and_suggests_a_restart_only_of_a_listed_worker(project, caplog):
    for listed in (False, True):
        async with served(project, listed=listed) as client:
            result = await finish(client, chain={"steps": [{"name": "a", "tools": ["ping"]}]})
        assert "unknown tool 'ping'" in result.error.message and ("restart it" in result.error.message) == listed
    assert not [record for record in caplog.records if record.exc_info]
