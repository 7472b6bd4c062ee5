"""Events, questions, sleeps and threads in Python chains."""

import asyncio

import pytest
from pydantic import BaseModel, field_validator

import hardwon
from hardwon.schemas import json_schema
from support.chains import Gate, echo
from support.served import finish, served, soon


class Amount(BaseModel):
    cents: int

    @field_validator("cents")
    @classmethod
    def _positive(cls, cents):
        if cents <= 0:
            raise ValueError("it must be positive")
        return cents


async def test_a_function_asks_waits_and_sleeps_across_workers(project, monkeypatch):
    @hardwon.chain
    async def bill(run, request):
        amount = await run.ask("How much is {{ it }}?", Amount, timeout="2d")
        began = run.now()
        await run.sleep(0.3)
        await run.sleep(began - run.now())
        slept = (run.now() - began).total_seconds()
        with pytest.raises(hardwon.WaitTimedOut):
            await run.wait("never", timeout=0.1)
        return [amount.cents, slept, await run.wait("paid"), await run.wait("paid", int), await run.wait("paid")]

    async with served(project, bill) as client:
        id = (handle := await client.start("Go", chain=bill)).id
        (wait,) = await soon(handle.waits)
        assert wait.question == "How much is {{ it }}?"
    monkeypatch.setattr(json_schema, "_MODELS", {})  # as in a new process, which has not reached the call
    async with served(project, bill) as client:
        handle = await client.get(id)
        for value in ("early", 2, None):
            await handle.send("paid", value)
        with pytest.raises(hardwon.UsageError, match="must be positive"):
            await handle.answer({"cents": 0})
        await handle.answer({"cents": 5})
        cents, slept, *events = (await handle.result()).output
    assert (cents, events) == (5, ["early", 2, None]) and slept >= 0.25


async def test_an_event_that_the_loser_of_a_race_took_goes_to_the_next_wait(project):
    gate = Gate()

    @hardwon.chain
    async def listen(run, request):
        await run.tool(gate.tool, 1)
        heard = []
        while len(heard) < 6:
            racers = [asyncio.create_task(call) for call in (run.wait("a"), run.wait("b"), run.sleep("1d"))]
            done, pending = await asyncio.wait(racers, return_when=asyncio.FIRST_COMPLETED)
            heard += [task.result() for task in done]
            for task in pending:
                task.cancel()
        return heard

    async with served(project, listen, gate.tool) as client:
        handle = await client.start("Go", chain=listen)
        await soon(lambda: gate.inside)
        for value in ("a1", "b1", "a2", "b2", "a3", "b3"):
            await handle.send(value[0], value)
        gate.opened.set()
        heard = (await handle.result()).output
    assert sorted(heard, key=lambda value: value[0]) == ["a1", "a2", "a3", "b1", "b2", "b3"]


async def test_an_event_that_was_given_back_outlives_its_function_and_is_taken_once_in_a_fork(project):
    @hardwon.chain
    async def either(run, request):
        racers = [asyncio.create_task(run.wait(name)) for name in "ab"]
        done, _ = await asyncio.wait(racers, return_when=asyncio.FIRST_COMPLETED)
        return done.pop().result()

    @hardwon.chain
    async def listen(run, request):
        await run.wait("go")
        heard = [await run.chain(either, "next") for _ in range(2)]
        with pytest.raises(hardwon.WaitTimedOut):  # a deadline that has passed still finds any event that is left
            await run.wait("a" if heard[0] == "b" else "b", timeout=-1)
        return sorted(heard)

    async with served(project, listen, either) as client:
        handle = await client.start("Go", chain=listen)
        for name in ("a", "b", "go"):
            await handle.send(name, name)
        assert (await handle.result()).output == ["a", "b"]
        for step in ("either", "either#2"):
            assert (await (await client.fork(handle.id, step)).result()).output == ["a", "b"]


async def test_an_agent_of_a_function_goes_on_with_its_thread(project, model):
    @hardwon.chain
    async def desk(run, request):
        if request == "second":  # the agent is now the second call, and is found by its name
            await run.agent("triage", "Sort it")
        return await run.agent("support", request)

    model.script(echo)
    async with served(project, desk) as client:
        await finish(client, "first", chain=desk, thread="t", lessons=False)
        assert (await finish(client, "second", thread="t")).answer == "<second>"
    said = [
        [message["content"] for message in request.messages if message["role"] != "system"]
        for request in model.requests
    ]
    assert said == [["first"], ["Sort it"], ["first", "<first>", "second"]]
