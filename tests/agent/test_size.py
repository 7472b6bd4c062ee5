import json
import re

import pytest
from temporalio.client import Client

import hardwon
from hardwon import limits, tool
from hardwon.core.position import ROOT
from hardwon.journal.conversations import messages_sent
from hardwon.testing import call, error
from support.served import finish, histories, history_bytes, served


@tool(idempotent=True)
def page(number: int, size: int = 4000) -> str:
    return f"<{number}>".ljust(size, "x") + "END"


def read_on(request):
    return call("read_more", **json.loads(re.search(r"call read_more with (\{.*?\})", request.last)[1]))


def assert_calls_have_their_results(request):
    asked = [entry["id"] for message in request.messages for entry in message.get("tool_calls", ())]
    assert asked == [message["tool_call_id"] for message in request.messages if message["role"] == "tool"]


async def test_a_long_result_is_clipped_and_can_be_read_page_by_page(project, model):
    model.script([call("page", number=1, size=40_000), read_on, read_on, "done"])
    async with served(project, page) as client:
        assert (await finish(client)).answer == "done"
    assert model.requests[0].tools == model.requests[1].tools and "read_more" not in model.requests[0].text
    assert model.requests[1].body["tools"][-1]["function"]["name"] == "read_more"
    assert "".join(text.split("\n[Cut")[0] for text in model.requests[-1].results) == page(1, 40_000)


@pytest.mark.parametrize("protocol", ["native", "text"])
async def test_long_replies_and_earlier_messages_go_back_whole(project, model, protocol):
    task, content, answer = "t" * 17_000, "c" * 18_000, "a" * 21_000
    action = f"Action: write\nAction Input: {json.dumps({'content': content})}"
    if protocol == "native":
        model.script([call("write", content=content), answer, "ok"])
    else:
        model.script([action, f"FINAL ANSWER: {answer}", "FINAL ANSWER: ok"])
    async with served(project, tool(name="write")(lambda content: "saved")) as client:
        first = await finish(client, task, protocol=protocol)
        second = await finish(client, "And now?", continues=first.id)
        assert await messages_sent(client.journal.run(second.id), ROOT.step(0), 2) == model.requests[2].messages
    sent = json.dumps(model.requests[2].body)
    assert [text in sent for text in (task, content, answer, "To read on")] == [True, True, True, False]


async def test_megabytes_pass_through_and_stay_out_of_the_history(project, model):
    request, answer = "é" + "r" * 5_000_000, "a" * 3_000_000 + "ü"
    model.script([call("page", number=1, size=20_000_000), call("read_more", ref="t0.c0", offset=19_999_999), answer])
    async with served(project, page) as client:
        result = await finish(client, request)
        plain = await Client.connect(project.stack.temporal().address)
        raw = await plain.get_workflow_handle(result.workflow_id).result()
        assert sum(len(history_bytes(history)) for history in await histories(client, result)) < 50_000
        assert await client.journal.uploads() == []
    assert result.answer == answer
    assert raw["answer"] is None and raw["answer_ref"]
    assert model.requests[0].last == request and model.requests[2].last == "xEND"
    assert len(project.nodes("agent_step")[0]["output"]) == 5000


async def test_a_run_crosses_continue_as_new_at_every_turn_unnoticed(project, model):
    project.configure("[worker]\nhistory_events = 1")
    chain = {
        "steps": [{"name": "count", "tools": ["page"]}, {"name": "report", "prompt": "Say {{ steps.count.output }}"}]
    }
    model.script([*(call("page", number=n, size=9) for n in range(4)), "four", lambda request: request.last])
    async with served(project, page) as client:
        handle = await client.start("Count", chain=chain, id=project.name)
        result = await handle.result()
        assert len(await histories(client, result)) == 12  # each step's beginning, and each call
        assert (await client.start("Count", chain=chain, id=project.name)).id == result.id == handle.id
        progress = await handle.progress()
    assert (result.answer, result.usage.total_tokens) == ("Say four", 90)
    assert (progress["id"], progress["status"], progress["usage"]["total_tokens"]) == (result.id, "completed", 90)
    (execution,) = project.nodes("chain_execution")
    assert (execution["id"], execution["stepCount"], execution["totalTokens"]) == (result.id, 2, 90)
    assert (len(project.nodes("llm_call")), len(project.nodes("tool_call"))) == (6, 4)


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ("context_window = 8000", None),
        ("", "This model's maximum context length is 8000 tokens. However, you requested more."),
        ("", "The request exceeds the available context size."),
    ],
)
async def test_a_conversation_is_compacted_to_the_window(project, model, settings, complaint):
    accepted = []

    def limited(request):
        if len(request.text) / 4 > 8000:
            return error(400, complaint or "The window was configured, so this must not happen.")
        accepted.append(request)
        if len(accepted) == 15:
            return call("read_more", ref="calls", offset=0)
        return "done" if len(accepted) > 15 else call("page", number=len(accepted))

    project.configure(f'[models.gpt-4o]\ncompaction = "drop"\n{settings}')
    model.script(limited)
    async with served(project, page) as client:
        assert (await finish(client, "The task itself")).answer == "done"
    assert len(model.requests) - len(accepted) == bool(complaint)
    for request in accepted:
        assert request.messages[1]["content"].startswith("The task itself")
        assert_calls_have_their_results(request)
    assert accepted[14].last.startswith("<14>") and "<1>" not in accepted[14].text
    assert 'ref t0.c0: page {"number": 1} gave <1>' in accepted[15].last


async def test_a_task_larger_than_the_window_is_paged(project, model):
    project.configure("[models.gpt-4o]\ncontext_window = 4000")
    task = "".join(f"{number:05} " for number in range(5000))
    model.script([read_on, "done"])
    async with served(project) as client:
        await finish(client, task)
    seen = [request.last.split("\n[Cut")[0] for request in model.requests]
    assert task.startswith("".join(seen)) and all(seen)
    assert all(len(request.text) < 4000 * 3 for request in model.requests)


async def test_a_window_too_small_for_anything_fails_with_the_reason(project, model):
    model.script(lambda request: error(400, "too long", code="context_length_exceeded"))
    async with served(project) as client:
        result = await finish(client)
    assert result.error.type == "ContextOverflow" and len(model.requests) < 10


async def test_input_past_a_limit_is_refused_before_a_run_starts(project):
    steps = [{"name": f"s{number}"} for number in range(limits.STEPS + 1)]
    async with served(project) as client:
        with pytest.raises(hardwon.UsageError, match="limit is 32,000,000"):
            await client.start("x" * (limits.REQUEST + 1))
        with pytest.raises(hardwon.UsageError, match=r"max_turns.*100000"):
            await client.start("x", max_turns=limits.TURNS + 1)
        assert "at most 200" in (await finish(client, chain={"steps": steps})).error.message


async def test_a_result_past_the_limit_is_refused_to_the_model(project, model):
    model.script([call("page", number=1, size=limits.RESULT), "done"])
    async with served(project, page) as client:
        await finish(client)
    assert "the limit is 64,000,000" in model.requests[1].last
