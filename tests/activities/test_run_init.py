"""Follow-ups and forks."""

import pytest

from hardwon import ChainFailed, ToolContext, tool
from hardwon.client import erasing
from hardwon.core.inputs import RetryInput
from hardwon.temporal.launch import new_execution_id
from hardwon.testing import call, error
from support.chains import Gate, chain, echo
from support.served import finish, served, soon


def said(request):
    return [(message["role"], message["content"]) for message in request.messages[1:]]


def test_a_follow_up_has_the_earlier_turns_and_pays_only_for_its_own(project, model):
    model.script([call("calculator", expression="6*7"), "42", "43", error(401), "44"])
    first = project.json("run", "Six times seven?", "--id", "chat", "--scope", "ada", "--no-lessons")
    second = project.json("run", "Plus one?", "--continue", "chat")
    third = project.json("run", "Again?", "--continue", second["id"], status=1)
    assert (
        "not a run of the scope 'bo'" in project.cli("run", "x", "--continue", "chat", "--scope", "bo", status=2).stderr
    )
    assert project.cli("resume", third["id"]).stdout == "44\n"
    assert [content for _, content in said(model.requests[-1])] == [
        "Six times seven?", None, "42", "42", "Plus one?", "43", "Again?"
    ]  # fmt: skip
    assert second["usage"]["total_tokens"] == 15 and len(project.nodes("chain_execution", scope="ada")) == 4
    assert len(project.nodes("llm_call", executionId=second["id"])) == 1
    assert project.json("show", second["id"])["derived_from"] == first["id"]
    assert project.json("show", second["id"], "--call", "1")["messages"] == model.requests[2].messages


async def test_a_long_conversation_drops_its_start_and_keeps_the_latest_request(project, model):
    project.configure('model = "small"\n[models.small]\ncontext_window = 1024\nprotocol = "text"')
    model.script(lambda request: "FINAL ANSWER: " + "word " * 60)
    async with served(project) as client:
        result = await finish(client, "Question 0", chain=chain(("a", {})), lessons=False)
        for number in range(1, 9):
            result = await finish(client, f"Question {number}", continues=result.id)
        assert (await erasing.forget(client, result.id)).journals == 1
        assert (await erasing.forget(client, project.nodes("chain_execution")[0]["id"])).journals == 8
    last = model.requests[-1]
    assert last.last.startswith("Question 8") and "Question 7" in last.text and "Question 0" not in last.text
    assert [role for role, _ in said(last)] == ["user", "assistant"] * (len(said(last)) // 2) + ["user"]


FOUR = chain(
    *(
        (f"s{n}", {"prompt": f"{n} {{{{ {'previous' if n > 1 else 'request'} }}}}", "tools": "gate"})
        for n in range(1, 5)
    )
)


def use_gate(request):
    return echo(request) if request.results else call("gate", value=request.last)


async def test_a_fork_reuses_what_came_before_and_outlives_its_origin(project, model):
    gate = Gate(open=True, idempotent=True)
    model.script(use_gate)
    async with served(project, gate.tool) as client:
        origin = await finish(client, "x", chain=FOUR, lessons=False)
        model.requests.clear()
        gate.calls.clear()
        fork = await (await client.fork(origin.id, "s3", prompt="new {{ previous }}", model="other")).result()
        assert fork.answer == "<4 <new <2 <1 x>>>>" and fork.usage.total_tokens == 60
        assert list(gate.calls) == ["new <2 <1 x>>", "4 <new <2 <1 x>>>"]
        assert [request.body["model"] for request in model.requests] == ["other"] * 4
        linked = "MATCH (:chain_execution {id: $id})-[:derived_from]->(origin) RETURN origin.id AS id"
        assert project.stack.cypher(linked, id=fork.id) == [{"id": origin.id}]

        await client.journal.erase(origin.id)
        assert project.json("show", fork.id, "--call", "1")["messages"][-1]["content"] == "1 x"
        edited = await (await client.fork(fork.id, "s4", result="made up")).result()
        later = await (await client.fork(fork.id, "s4", turn=2, system="Be brief.")).result()
        assert (edited.answer, later.answer) == ("<made up>", fork.answer)
        assert len(model.requests) == 6 and len(gate.calls) == 2 and "Be brief." in model.requests[-1].text
        with pytest.raises(ChainFailed, match="had 2 turns"):
            await (await client.fork(fork.id, "s4", turn=3)).result()
        with pytest.raises(ChainFailed, match="Name one of: --turn 1 --call 1"):
            await (await client.fork(fork.id, "s4", turn=1, call=2, result="x")).result()


async def test_a_fork_asks_before_it_repeats_a_side_effect(project):
    gate = Gate(open=True)
    steps = chain(
        ("a", {"tool": "gate", "args": {"value": 1}}), ("b", {"tool": "gate", "args": {"value": "{{ previous }}"}})
    )
    async with served(project, gate.tool) as client:
        origin = await finish(client, chain=steps)
        handle = await client.fork(origin.id, "a", result="2")
        (asked,) = await soon(handle.approvals)
        assert asked.arguments == {"value": "2"} and "forked from" in asked.warning and gate.calls == {1: 2}
        await handle.approve()
        assert (await handle.result()).answer == "2"
        await (await client.fork(origin.id, "b", repeat=True)).result()
    assert gate.calls == {1: 3, "2": 1}


def test_a_fork_goes_on_with_an_edited_chain_file(project, model):
    model.script(echo)
    project.write("chains/c.yaml", "steps: [{name: a}, {name: b, prompt: 'old {{ previous }}'}]")
    origin = project.json("run", "x", "--chain", "c")["id"]
    project.write(
        "chains/c.yaml",
        "steps: [{name: a}, {name: b, prompt: 'new {{ previous }}'}, {name: c, prompt: '{{ previous }}'}]",
    )
    assert project.cli("fork", origin, "--step", "b", "--chain", "c").stdout == "<<new <x>>>\n"
    assert len(model.requests) == 4
    assert "Choose from: a, b" in project.cli("fork", origin, "--step", "z", status=2).stderr
    assert (
        "Did you mean 'request'"
        in project.cli("fork", origin, "--step", "b", "--prompt", "{{ requst }}", status=2).stderr
    )


async def retry(client, failed):
    return await client.submit(RetryInput(retry=failed.id), new_execution_id(), None, client.project)


async def test_the_same_call_keeps_its_key_in_a_retry_and_in_a_fork(project):
    keys = []

    @tool(idempotent=True)
    def pay(cents: int, ctx: ToolContext):
        keys.append(ctx.idempotency_key)
        return {}["receipt"] if len(keys) == 1 else "paid"

    def paying(cents):
        return chain(("pay", {"tool": "pay", "args": {"cents": cents}}))

    async with served(project, pay) as client:
        run = await (await retry(client, await finish(client, chain=paying(5)))).result()
        for options in ({}, {}, {"chain": paying(6)}, {"repeat": True}):
            run = await (await client.fork(run.id, "pay", **options)).result()
    assert keys[:4] == [keys[0]] * 4 and len(set(keys[3:])) == 3


async def test_a_retry_asks_before_it_repeats_a_call_whose_result_was_of_no_use(project):
    paid = []

    @tool
    def pay():
        paid.append(1)
        return object()

    async with served(project, pay) as client:
        handle = await retry(client, await finish(client, chain=chain(("pay", {"tool": "pay"}))))
        (asked,) = await soon(handle.approvals)
        await handle.cancel()
    assert "may have taken effect" in asked.warning and paid == [1]


async def test_one_scopes_unknown_outcome_does_not_block_anothers_call(project, model):
    paid = []

    @tool
    def refund(cents: int, ctx: ToolContext):
        paid.append(ctx.scope)
        if ctx.scope == "acme":
            raise ConnectionResetError("lost")

    model.script(lambda request: "done" if request.results else call("refund", cents=500))
    each = {"for_each": ["acme", "birch"], "concurrency": 1, "chain": "agent", "scope": "{{ item }}"}
    async with served(project, refund) as client:
        await finish(client, chain=chain(("each", each)))
    assert paid == ["acme", "birch"]


async def test_a_branch_that_is_skipped_once_keeps_its_conversation(project, model):
    model.script(echo)
    router = chain(
        *(
            (name, {"when": f"'{name}' in request", "chain": "agent", "prompt": "{{ request }}"})
            for name in ("billing", "tech")
        )
    )
    async with served(project) as client:
        result = await finish(client, "billing 1", chain=router, lessons=False)
        for request in ("tech 2", "billing 3"):
            result = await finish(client, request, continues=result.id)
    assert [content for _, content in said(model.requests[-1])] == ["billing 1", "<billing 1>", "billing 3"]
