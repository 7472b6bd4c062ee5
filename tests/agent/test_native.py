import asyncio
import dataclasses
import datetime
import sys

import pytest

from hardwon import ToolContext, ToolError, lifespan, tool
from hardwon.testing import Reply, call, calls, say
from support.served import finish, served


@tool(idempotent=True, examples=["A-1042"])
def order_status(order_id: str, verbose: bool = False) -> str:
    """Look up an order by its id."""
    if not order_id.startswith("A-"):
        raise ToolError("Ids start with A-.")
    return f"{order_id} has shipped"


async def test_a_tool_result_reaches_the_model_and_tokens_add_up(project, model):
    model.script([call("calculator", expression="17*23"), lambda request: f"It is {request.last}."])
    async with served(project, order_status) as client:
        result = await finish(client, "What is 17*23?")
    assert (result.status, result.answer, result.error) == ("completed", "It is 391.", None)
    assert dataclasses.astuple(result.usage) == (20, 10, 30, 0, 0, 0)
    first = model.requests[0].body
    assert first["model"] == "gpt-6.2-sol"
    assert not {"temperature", "max_tokens", "stop"} & first.keys()
    offered = {entry["function"]["name"]: entry["function"] for entry in first["tools"]}
    assert list(offered) == ["calculator", "order_status", "read_more"]
    assert offered["order_status"]["description"] == 'Look up an order by its id.\nExample input: "A-1042"'
    assert offered["order_status"]["parameters"]["required"] == ["order_id"]


async def test_calls_in_one_reply_run_at_once_and_answer_in_order(project, model):
    second_done = asyncio.Event()

    @tool(timeout=20)
    async def first() -> str:
        await second_done.wait()
        return "one"

    @tool
    async def second() -> str:
        second_done.set()
        return "two"

    model.script([calls(("first", {}), ("second", {})), "done"])
    async with served(project, first, second) as client:
        await finish(client)
    asked, *results = model.requests[1].messages[-3:]
    assert [result["content"] for result in results] == ["one", "two"]
    assert [result["tool_call_id"] for result in results] == [entry["id"] for entry in asked["tool_calls"]]


async def test_each_mistake_comes_back_with_how_to_correct_it(project, model):
    mistakes = [
        ("order status!", {"order_id": "A-1"}),
        ("order_status", {"id": "A-1"}),
        ("order_status", '{"order_id": '),
        ("order_status", {"order_id": "1042"}),
    ]
    model.script([calls(*mistakes), "recovered"])
    async with served(project, order_status) as client:
        assert (await finish(client)).answer == "recovered"
    unknown, missing, broken, refused = model.requests[1].results
    assert "Did you mean 'order_status'?" in unknown
    assert "order_id: Field required" in missing and '"required": ["order_id"]' in missing
    assert "not a valid JSON object" in broken
    assert "Ids start with A-." in refused
    sent_back = [entry["function"] for entry in model.requests[1].messages[-5]["tool_calls"]]
    assert (sent_back[0]["name"], sent_back[2]["arguments"]) == ("order_status_", "{}")


async def test_missing_repeated_and_long_call_ids_are_replaced(project, model):
    function = {"name": "calculator", "arguments": {"expression": "1+1"}}
    wanted = [{"function": function}, *({"id": id, "function": function} for id in ("same", "same", "x" * 41))]
    model.script([say(None, tool_calls=wanted), "done"])
    async with served(project) as client:
        await finish(client)
    ids = [message["tool_call_id"] for message in model.requests[1].messages[-4:]]
    assert len(set(ids)) == 4 and all(0 < len(id) <= 40 for id in ids)
    assert model.requests[1].results == ["2"] * 4


@pytest.mark.parametrize(
    ("reply", "kind", "requests"),
    [
        (say(None), "EmptyReply", 3),
        (say(" \n"), "EmptyReply", 3),
        (say("<think>never closed"), "EmptyReply", 3),
        (say("The answer is 3", finish_reason="length"), "ReplyCutOff", 3),
        (say(None, refusal="I cannot help."), "ModelRefused", 1),
        (say("Half of", finish_reason="content_filter"), "ModelRefused", 1),
    ],
)
async def test_what_is_not_an_answer_fails_the_run(project, model, reply, kind, requests):
    model.script(lambda request: reply)
    async with served(project) as client:
        result = await finish(client)
    assert (result.status, result.answer, result.error.type) == ("failed", None, kind)
    assert len(model.requests) == requests


async def test_a_call_that_was_cut_off_is_not_made(project, model):
    cut = call("calculator", expression="1+1")
    cut.body["choices"][0]["finish_reason"] = "length"
    model.script([cut, say(""), "short"])
    async with served(project) as client:
        assert (await finish(client)).answer == "short"
    assert "cut off" in model.requests[1].last and "empty" in model.requests[2].last
    assert project.nodes("tool_call") == []


async def test_twenty_turns_without_an_answer_is_a_failure(project, model):
    model.script(lambda request: call("calculator", expression=f"{len(request.results)}+1"))
    async with served(project) as client:
        result = await finish(client)
    assert (result.status, result.answer, result.error.type) == ("failed", None, "MaxTurnsExceeded")
    assert len(model.requests) == 20


async def test_a_stuck_agent_is_told_and_then_stopped(project, model):
    model.script(lambda request: call("calculator", expression="1+1"))
    async with served(project) as client:
        result = await finish(client)
    assert result.error.type == "AgentStuck"
    assert ["repeated the same call" in request.last for request in model.requests] == [False] * 3 + [True] * 2


async def test_a_poll_goes_on_until_the_turns_are_used_up(project, model):
    states = iter(["läuft"] * 11 + ["fertig"])
    poll = tool(name="poll", idempotent=True)(lambda: next(states, "läuft"))
    model.script(lambda request: "done" if "fertig" in request.results else call("poll"))
    async with served(project, poll) as client:
        assert (await finish(client)).answer == "done"
        endless = await finish(client, max_turns=7)
    assert (endless.error.type, len(model.requests)) == ("AgentStuck", 13 + 7)
    assert "raise max_turns" in endless.error.message


async def test_a_loop_on_a_plain_tool_ends_long_before_the_turns_do(project, model):
    model.script(lambda request: call("send"))
    async with served(project, tool(name="send")(lambda: "sent")) as client:
        result = await finish(client, max_turns=100)
    assert (result.error.type, len(model.requests)) == ("AgentStuck", 10)


async def test_a_call_that_keeps_failing_is_no_poll(project, model):
    model.script(lambda request: call("broken"))
    async with served(project, tool(name="broken")(lambda: 1 / 0)) as client:
        assert ((await finish(client)).error.type, len(model.requests)) == ("AgentStuck", 5)


async def test_a_repeated_call_with_new_results_is_not_stuck(project, model):
    ticks = iter(range(100))
    poll = tool(name="poll")(lambda: next(ticks))
    model.script([*[call("poll")] * 7, "done"])
    async with served(project, poll) as client:
        assert (await finish(client)).answer == "done"


async def test_context_and_deps_come_from_the_run_and_not_the_model(project, model):
    seen, events = [], []

    @lifespan
    async def pool():
        events.append("open")
        yield "the pool"
        events.append("closed")

    @tool
    def whoami(ctx: ToolContext) -> str:
        seen.append(ctx)
        return ctx.scope

    model.script([calls(("whoami", {}), ("whoami", {}), ("whoami", {"ctx": {"scope": "other"}})), "done"])
    async with served(project, whoami, pool) as client:
        result = await finish(client, scope="acme", inputs={"plan": "gold"})
    assert [(c.scope, c.inputs, c.execution_id, c.deps) for c in seen] == [
        ("acme", {"plan": "gold"}, result.id, "the pool")
    ] * 2
    assert seen[0].idempotency_key != seen[1].idempotency_key
    assert "BadArguments" in model.requests[1].results[2]
    assert model.requests[0].body["tools"][1]["function"]["parameters"]["properties"] == {}
    assert events == ["open", "closed"]


async def test_whatever_a_tool_returns_or_raises_becomes_an_observation(project, model):
    values = {"date": {"on": datetime.date(2026, 1, 2)}, "none": None, "zero": 0, "object": object()}

    @tool
    async def give(kind: str):
        return sys.exit(3) if kind == "exit" else values[kind]

    model.script([calls(*(("give", {"kind": kind}) for kind in [*values, "exit"])), "done"])
    async with served(project, give) as client:
        assert (await finish(client)).answer == "done"
    date, none, zero, unserialisable, exited = model.requests[1].results
    assert (date, none, zero) == ('{"on": "2026-01-02"}', "(no output)", "0")
    assert "cannot be written as JSON" in unserialisable and "SystemExit" in exited


async def test_a_reply_without_usage_and_with_content_in_parts_is_read(project, model):
    parts = [{"type": "thinking", "text": "hm"}, {"type": "text", "text": "Paris"}]
    model.script([Reply({"choices": [{"message": {"content": parts}}]})])
    async with served(project) as client:
        result = await finish(client)
    assert (result.answer, result.usage.total_tokens) == ("Paris", 0)
