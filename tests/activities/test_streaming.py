import asyncio
import os

import pytest

from hardwon import UsageError
from hardwon.testing import Reply, call, error, say
from support.chains import chain, echo
from support.project import until
from support.served import finish, histories, history_bytes, served

WORDS = " ".join(f"word{n}" for n in range(12))


async def told(handle, after=None):
    return [event async for event in handle.events(after)]


def answer_of(events):
    text = ""
    for event in events:
        text = "" if event.type == "discard" else text + event.text
    return text


async def test_a_stream_that_breaks_off_is_discarded_and_never_enters_the_history(project, model):
    broken = say("wrong " * 12).slowly(0.1).broken(8)
    model.script([call("calculator", expression="1+1"), broken, say(WORDS).slowly(0.06)])
    async with served(project) as client:
        handle = await client.start("Count", chain=chain(("a", {"tools": "calculator"}), ("b", {"when": "false"})))
        events = await told(handle)
        assert await told(await client.get(handle.id), after=str(events[3].id)) == events[4:]
        assert await told(handle, after=events[-1].id) == []
        history = b"".join(map(history_bytes, await histories(client, result := await handle.result())))
        with pytest.raises(UsageError, match="not an event's id"):
            await told(handle, "x")
    kinds = [event.type for n, event in enumerate(events) if event.type != events[n - 1].type]
    assert " ".join(kinds) == (
        "run_started step_started model_call tool_call text discard retry text model_call step_ended "
        "step_started step_ended run_ended"
    )
    assert answer_of(events) == result.answer == WORDS and events[-1].data == result.to_dict()
    assert b"wrong" not in history and history.count(b"word7") == 2  # the result, from the activity and the workflow


async def test_readers_that_race_agree_on_the_order_of_parallel_steps(project, model):
    model.script(lambda request: say(echo(request) + " a b c d").slowly(0.05))
    async with served(project) as client:
        handle = await client.start("x", chain=chain(("each", {"for_each": "range(12)", "prompt": "{{ item }}"})))
        first, *others = await asyncio.gather(*(told(handle) for _ in range(3)))
        assert others == [first, first] and [event.id for event in first] == list(range(1, len(first) + 1))
        texts = [answer_of(event for event in first if event.step == f"each[{n}]") for n in range(12)]
        assert texts == (await handle.result()).output
        bad = await client.temporal.start_workflow("ChainWorkflow", 42, id=project.name, task_queue=project.name)
        (only,) = await told(await client.get(bad.id))
    assert (only.type, only.data["error"]["type"]) == ("run_ended", "BadInput")


async def test_only_the_answer_is_streamed_and_no_part_of_a_secret(project, model, monkeypatch):
    monkeypatch.setitem(os.environ, "SHOP_PASSWORD", "correct horse battery staple")
    reply = "<think>a b c d</think> Thought: e f g h\nFINAL ANSWER: It is correct horse battery staple I think so"
    model.script([say(reply).slowly(0.2)])
    async with served(project) as client:
        events = await told(await client.start("x", protocol="text"))
    texts = [event.text for event in events if event.type == "text"]
    assert len(texts) > 2 and "".join(texts) == "It is [redacted] I think so"


async def test_servers_that_cannot_stream_or_fail_midway(project, model):
    def script(request):
        if "stream_options" in request.body:
            return error(400, "Unknown parameter: 'stream_options'.")
        return error(400, "Streaming is not supported.") if "stream" in request.body else "whole"

    failing = b'data: {"choices": [{"delta": {"content": "x"}}]}\n\ndata: {"error": {"message": "Overloaded"}}\n\n'
    async with served(project) as client:
        model.script([Reply(failing, headers={"content-type": "text/event-stream"}), "second"])
        assert (await finish(client)).answer == "second"
        model.script(script)
        assert (await finish(client)).answer == "whole"


def test_a_pipe_gets_only_the_whole_answer_and_the_stream_goes_to_stderr(project, model):
    model.script([say("wrong " * 12).slowly(0.1).broken(8), say(WORDS).slowly(0.1)])
    run = project.spawn("run", "Count")
    until(lambda: "word1" in run.stderr)
    assert run.wait() == 0 and run.stdout == f"{WORDS}\n" and "(the text above is not the answer)" in run.stderr
