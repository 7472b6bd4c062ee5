"""Resuming, forking and comparing runs of Python chains, under the same code and under changed code."""

import asyncio
from collections import Counter

import pytest

import hardwon
from hardwon import StepFailed, ToolError, tool
from hardwon.core.inputs import RetryInput
from hardwon.journal.run_tree import read_tree
from hardwon.temporal.launch import new_execution_id
from hardwon.testing import call, error
from hardwon.views.diff import compare
from support.chains import Gate, echo, prompts
from support.served import finish, served, soon


class Shop:
    """A tool with a side effect, which fails for the items that are `broken`."""

    def __init__(self, *broken):
        self.calls, self.broken = Counter(), set(broken)

        @tool
        def act(item: str) -> str:
            self.calls[item] += 1
            if item in self.broken:
                raise ToolError(f"no {item}")
            return item.upper()

        self.tool = act


async def retry(client, failed, model=None):
    handle = await client.submit(RetryInput(retry=failed.id, model=model), new_execution_id(), None, client.project)
    return await handle.outcome()


def acting(*items):
    """Return a version of the chain `job` that acts on these items in turn."""

    @hardwon.chain
    async def job(run, request):
        return [
            await run.tool("gate", value=1) if item == "gate" else await run.tool("act", item=item) for item in items
        ]

    return job


async def test_a_retry_keeps_caught_failures_time_and_uuids_and_redoes_the_fatal_call(project):
    shop = Shop("caught", "c")

    @hardwon.chain
    async def job(run, request):
        stamp = await run.tool(shop.tool, f"{run.uuid()} {run.now()}")
        with pytest.raises(StepFailed):
            await run.tool(shop.tool, "caught")
        return [stamp, *await run.map(lambda item: run.tool(shop.tool, item), "abcd", concurrency=2)]

    async with served(project, job, shop.tool) as client:
        failed = await finish(client, chain=job)
        assert (failed.error.type, failed.error.message) == ("ToolError", "no c")
        shop.broken.clear()
        stamp, *items = (await retry(client, failed)).output
    assert items == list("ABCD")
    assert {item.upper(): n for item, n in shop.calls.items()} == {
        stamp: 1,
        "CAUGHT": 1,
        "A": 1,
        "B": 1,
        "C": 2,
        "D": 1,
    }


async def test_changed_code_stops_a_run_and_a_rollback_lets_it_go_on(project):
    shop, gate = Shop(), Gate(idempotent=True)
    async with served(project, acting("a", "gate", "b"), shop.tool, gate.tool) as client:
        handle = await client.start("Go", chain="job")
        await soon(lambda: gate.inside)
    gate.opened.set()
    async with served(project, acting("other", "gate", "b"), shop.tool, gate.tool) as client:
        changed = await (await client.get(handle.id)).outcome()
        assert changed.error.type == "ChainChanged"
        assert "call 1 (act) was tool act, and now it is tool act with other arguments" in changed.error.message
    async with served(project, acting("gate"), shop.tool, gate.tool) as client:
        changed = await retry(client, changed)
        assert "was tool act, and now it is tool gate" in changed.error.message
    async with served(project, acting("a", "gate", "new", "tail"), shop.tool, gate.tool) as client:
        assert (await retry(client, changed)).output == ["A", 1, "NEW", "TAIL"]
    assert shop.calls == {"a": 1, "new": 1, "tail": 1}


async def test_a_failed_call_may_be_corrected_unless_it_has_had_a_side_effect(project, model):
    shop = Shop("typo")

    def version(item, prompt):
        @hardwon.chain
        async def job(run, request):
            await run.tool("act", item=item)
            return await run.agent("clerk", prompt, tools=["act"])

        return job

    model.script([call("act", item="refund"), error(401), "Done"])
    async with served(project, version("typo", "Refund"), shop.tool) as client:
        result = await finish(client, chain="job")
    async with served(project, version("right", "Refund"), shop.tool) as client:
        result = await retry(client, result)
        assert result.error.type == "BadKey"
    async with served(project, version("right", "Refund it"), shop.tool) as client:
        result = await retry(client, result)
        assert result.error.type == "ChainChanged"
    async with served(project, version("right", "Refund"), shop.tool) as client:
        assert (await retry(client, result, model="other")).answer == "Done"
    assert shop.calls == {"typo": 1, "right": 1, "refund": 1}
    assert model.requests[-1].body["model"] == "other"


async def test_a_fork_starts_at_a_call_and_asks_before_it_repeats_a_side_effect(project, model):
    shop = Shop()

    @tool(idempotent=True)
    def count() -> int:
        return 1

    @hardwon.chain
    async def job(run, request):
        drafts = [await run.agent("write", f"Draft {n}") for n in (1, 2)]
        number = await run.tool(count)
        return [*drafts, number + 1, await run.tool(shop.tool, "send")]

    async def fork(id, step, **options):
        return await (await client.fork(id, step, **options)).result()

    model.script(echo)
    async with served(project, job, count, shop.tool) as client:
        first = await finish(client, chain=job)
        handle = await client.fork(first.id, "write#2", prompt="Other {{ text }}")
        await soon(handle.approvals)
        assert shop.calls == {"send": 1}
        await handle.approve()
        second = await handle.result()
        assert second.output == ["<Draft 1>", "<Other {{ text }}>", 2, "SEND"]
        assert (await fork(second.id, "count", result="41", repeat=True)).output[1:3] == ["<Other {{ text }}>", 42]
        assert prompts(model) == ["Draft 1", "Draft 2", "Other {{ text }}"]
        assert (await fork(second.id, "job", repeat=True)).output == first.output
        runs = [client.journal.run(result.id) for result in (first, second)]
        diff = await compare(*zip(runs, await asyncio.gather(*map(read_tree, runs)), strict=True))
    assert diff.parting.a.where == "the prompt of step write#2"
    assert [(step.name, step.same_output) for step in diff.steps][:2] == [("write", True), ("write#2", False)]
