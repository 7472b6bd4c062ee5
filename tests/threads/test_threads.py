"""A thread's order, its side effects and its life, on real servers."""

import asyncio
import time

import pytest

import hardwon
from hardwon import ToolError, UsageError, tool
from hardwon.client import erasing
from hardwon.core import queues
from hardwon.core.inputs import RunInput
from hardwon.core.payloads import CHAIN_WORKFLOW, Pruning, Retention
from hardwon.core.position import RUN_END
from hardwon.core.records import RunEnd
from hardwon.erasure import retention
from hardwon.journal.conversations import NO_ANSWER
from hardwon.journal.threads import ThreadRecord
from hardwon.temporal import endings
from hardwon.temporal.launch import new_execution_id
from hardwon.testing import call, calls
from support.chains import Gate, chain, echo
from support.files import PNG
from support.project import until
from support.served import finish, served, soon

PLAIN = chain(("a", {}))


def said(request):
    return [message["content"] for message in request.messages if message["role"] != "system"]


async def is_waiting(client, handle):
    """Return whether a message has found that it must wait for another."""
    pending = (await client.temporal.get_workflow_handle(handle.workflow_id).describe()).raw_description
    return any("waits for" in activity.last_failure.message for activity in pending.pending_activities)


async def has_dropped(client, handle):
    return handle.id in await (await ThreadRecord.named(client.journal, "t")).dropped()


async def is_asking(handle, question):
    return [wait.question for wait in await handle.waits()] == [question]


async def are_listed_as_ended(client, count):
    query = f"TaskQueue = '{client.project}' AND ExecutionStatus != 'Running'"
    return len([run async for run in client.temporal.list_workflows(query)]) == count


async def test_messages_run_one_at_a_time_in_the_order_in_which_they_were_sent(project, model):
    gate = Gate()
    model.script(lambda request: call("gate", value=1) if request.last == "m0" else echo(request))
    steps = chain(("a", {"tools": ["gate"]}))
    async with await hardwon.connect() as sender:  # no worker runs yet
        handles = [await sender.start(f"m{n}", thread="t", chain=steps, scope="acme", lessons=False) for n in range(4)]
        async with served(project, gate.tool) as client:
            await soon(lambda: gate.inside)
            with pytest.raises(UsageError, match="not of the scope 'birch'"):
                await client.start("mine", thread="t", scope="birch")
            plain = await client.temporal.start_workflow(
                CHAIN_WORKFLOW, {"request": "m4", "thread": "t"}, id=f"{project.name}-m4", task_queue=project.name
            )
            await soon(lambda: is_waiting(client, handles[2]))
            await handles[2].cancel()
            assert (await handles[2].outcome()).status == "cancelled"
            await client.temporal.get_workflow_handle(handles[1].workflow_id).terminate()
            await soon(lambda: has_dropped(client, handles[1]))
            assert [(m.content, m.status) for m in await client.thread("t").messages()] == [("m0", "running")]
            gate.opened.set()
            assert (await plain.result())["answer"] == "<m4>"

            messages = await client.thread("t").messages()
            assert [m.content for m in messages] == ["m0", "<1>", "m3", "<m3>", "m4", "<m4>"]
            assert [m.role for m in messages] == ["user", "assistant"] * 3 and messages[2].run == handles[3].id
            assert await client.thread(handles[0].id).messages(limit=3) == messages[-3:]
            assert await client.thread("t").messages(scope="birch") == await client.thread("none").messages() == []
            assert said(model.requests[-1]) == ["m0", None, "1", "<1>", "m3", "<m3>", "m4"]
            assert len(project.nodes("chain_execution", thread="t", scope="acme")) == 3

            # Temporal holds the text of the messages that never began, too.
            await soon(lambda: are_listed_as_ended(client, 5))
            assert (await erasing.forget_thread(client, "t")).histories == 5


async def test_two_follow_ups_of_one_run_do_not_both_act(project, model):
    cancelled = []

    @tool
    async def cancel_order():
        cancelled.append(1)
        return "cancelled"

    model.script(lambda request: call("cancel_order") if "Yes" in request.last and not request.results else "ok")
    async with served(project, cancel_order) as client:
        first = await finish(client, "Can I cancel?")
        await asyncio.gather(*(finish(client, f"Yes {n}", continues=first.id) for n in range(2)))
        asked = [m.content for m in await client.thread(first.id).messages() if m.role == "user"]
    assert cancelled == [1] and sorted(asked) == ["Can I cancel?", "Yes 0", "Yes 1"]


@pytest.mark.parametrize("ending", ["cancel", "terminate"])
async def test_a_call_that_a_stopped_message_left_in_doubt_is_not_repeated_unasked(project, model, ending):
    gate = Gate()
    model.script([calls(("gate", {"value": 1})), call("gate", value=2), call("gate", value=1), "done"])
    async with served(project, gate.tool) as client:
        first = await client.start("one", thread="t", lessons=False)
        await soon(lambda: gate.inside)
        second = await client.start("two", thread="t")
        await getattr(client.temporal.get_workflow_handle(first.workflow_id), ending)()
        await soon(lambda: gate.calls[2])
        gate.opened.set()
        (asked,) = await soon(second.approvals)
        assert "may have taken effect" in asked.warning and gate.calls == {1: 1, 2: 1}
        await second.reject()
        await second.result()
    _, _, result, *rest = said(model.requests[1])
    assert "may have taken effect" in result and rest == [NO_ANSWER, "two"]


async def test_tool_steps_run_for_each_message_unless_the_same_call_is_in_doubt(project):
    gate = Gate(open=True)
    steps = chain(("a", {"tool": "gate", "args": {"value": 1}}))
    async with served(project, gate.tool) as client:
        for _ in range(2):
            await (await client.start("x", thread="t", chain=steps)).result()
        gate.opened.clear()
        stopped = await client.start("x", thread="t")
        await soon(lambda: gate.inside)
        await stopped.cancel()
        last = await client.start("x", thread="t")
        (asked,) = await soon(last.approvals)
        await last.cancel()
    assert "may have taken effect" in asked.warning and gate.calls == {1: 3}


def test_a_message_whose_process_was_killed_gives_way_to_the_next(project, model):
    project.tools("@tool\ndef pay():\n    note('paid')\n    hold()", "graph = false")
    model.script([call("pay"), "It may be paid."])
    killed = project.spawn("run", "Pay", "--thread", "t")
    until(project.ledger)
    waiting = project.spawn("run", "Is it paid?", "--thread", "t")
    waiting.execution()
    assert "has not ended yet" in waiting.stderr and len(model.requests) == 1
    killed.kill()
    assert waiting.wait() == 0 and waiting.stdout == "It may be paid.\n"
    assert "may have taken effect" in model.requests[-1].results[0]
    assert project.json("show", killed.execution())["error"]["type"] == "Abandoned"
    assert "has gone on" in project.cli("resume", killed.execution(), status=1).stderr
    assert project.ledger() == ["paid"]


async def test_a_message_that_no_process_serves_gives_way_on_another_machine_too(project, model, monkeypatch):
    monkeypatch.setattr(endings, "_UNSERVED_AFTER", 0)
    monkeypatch.setattr(endings, "_RECONNECT", 0)
    model.script(echo)
    async with served(project) as client:
        execution, given = new_execution_id(), RunInput(request="lost", thread="t")
        lost = await client.submit(given, execution, None, queues.foreground(project.name, execution))
        stranded = await client.start("stranded", thread="t", task_queue=f"{project.name}-typo")
        last = await client.start("last", thread="t", chain=PLAIN)
        await soon(lambda: is_waiting(client, last))
        await stranded.cancel()
        assert (await last.result()).answer == "<last>"
        assert [(await handle.outcome()).error.type for handle in (lost, stranded)] == ["Terminated"] * 2


async def test_a_thread_lives_until_its_newest_run_is_old_and_is_forgotten_whole(project, model):
    async def prune(before):
        progress = Pruning(Retention(0, 10**9), before)
        while not progress.done:
            progress = await retention.batch(client.journal, client.index(), progress)
        stored = set(await client.journal.executions())
        assert stored == {node["id"] for node in project.nodes("chain_execution")}
        return stored

    model.script(echo)
    async with served(project) as client:
        history = [{"role": "user", "content": "zelda-imported"}]
        await finish(client, "old", thread="ended", chain=PLAIN)
        first = await finish(client, "zelda-one", thread="zelda-thread", chain=PLAIN, history=history)
        shared = await finish(client, "shared", thread="forked", chain=PLAIN)
        origin = await finish(client, "origin", thread="forked")
        middle = (await client.journal.run(origin.id).need(RUN_END, RunEnd)).time + 0.002
        second = await finish(client, "zelda-two", thread="zelda-thread")
        fork = await (await client.fork(origin.id, "a")).result()
        assert await prune(middle) == {first.id, second.id, shared.id, origin.id, fork.id}

        assert (await erasing.forget_thread(client, "zelda-thread")).journals == 2
        files = [path for path in project.journal.parent.rglob("*") if path.is_file()]
        assert not [path for path in files if b"zelda" in path.read_bytes() + bytes(path)]
        with pytest.raises(hardwon.HardwonError, match="no thread 'zelda-thread'"):
            await erasing.forget_thread(client, "zelda-thread")
        await finish(client, "anew", thread="zelda-thread", scope="other", chain=PLAIN)
        assert said(model.requests[-1]) == ["anew"]

        await erasing.forget(client, origin.id)
        await finish(client, "after", thread="forked")
        assert said(model.requests[-1]) == ["shared", "<shared>", "after"]
        assert await prune(time.time() + 1) == set() and await ThreadRecord.all(client.journal) == []


async def test_lessons_stay_where_they_were_given_and_follow_the_thread_if_they_fit(project, model):
    @tool
    def ship(order: str):
        if not order.startswith("A-"):
            raise ToolError("Order ids look like A-1042.")

    with_ship = chain(("a", {"tools": ["ship"]}))
    async with served(project, ship) as client:
        model.script([call("ship", order="77123"), call("ship", order="A-77123"), "done"])
        await finish(client, "Please ship my order 77123 to my home", chain=with_ship)
        model.script(lambda request: "Shall I?")
        model.requests.clear()
        for request in ("Please ship my order 55001 to my home", "Hmm", "Yes, go ahead"):
            await finish(client, request, thread="t", chain=with_ship, learn=False)
        await finish(client, "Thanks", thread="t", chain=chain(("b", {"tools": ["ship"]})))
        await finish(client, "Bye", thread="t", chain=chain(("c", {})))
    first, second, third = model.requests[:3]
    assert third.messages[:2] == first.messages and third.messages[:4] == second.messages
    assert [request.text.count("Order ids look like") for request in model.requests] == [1, 1, 1, 1, 0]


async def test_only_a_threads_first_message_teaches_an_approach(project, model):
    @tool
    def cancel_order():
        return "cancelled"

    async with served(project, cancel_order) as client:
        model.script([call("cancel_order"), "Another?", call("cancel_order"), "Done."])
        first = await finish(client, "Cancel my order", thread="t")
        await finish(client, "Yes", thread="t")
    assert [node["executionId"] for node in project.nodes("success_pattern")] == [first.id]


async def test_examples_stay_until_withdrawn_and_a_long_earlier_result_supplies_a_value(project, model):
    refunded = []

    @tool(idempotent=True)
    def orders():
        return "." * 20_000 + " A-1042"

    @tool
    def refund(order: str):
        refunded.append(order)

    options = {"chain": chain(("a", {"tools": ["orders", "refund"]})), "scope": "acme"}
    async with served(project, orders, refund) as client:
        model.script([call("refund", order="A-1042"), "Refunded."])
        taught = await client.start("Please refund my order A-1042", **options)
        await taught.result()
        await taught.feedback(1)
        model.script([call("orders"), "Shall I?", call("refund", order="A-1042"), "Done.", "Bye."])
        model.requests.clear()
        for request in ("Please refund my last order", "Yes, go ahead"):
            await (await client.start(request, thread="t", learn=False, **options)).result()
        await taught.feedback(0)
        await finish(client, "Thanks", thread="t")
    _, asking, acting, _, last = model.requests
    assert acting.messages[: len(asking.messages)] == asking.messages and "Refunded." in acting.text
    assert refunded == ["A-1042"] * 2 and "verified answer" not in last.text


@hardwon.chain
async def concierge(run: hardwon.Run, request: str):
    if "?" in request:
        await run.agent("draft", "Think first")
    return await run.agent("reply", request)


async def test_a_functions_agents_are_known_by_their_names(project, model):
    model.script(echo)
    async with served(project, concierge) as client:
        await finish(client, "one", thread="t", chain=PLAIN, lessons=False)
        await finish(client, "two?", thread="t", chain=concierge)
        await finish(client, "three", thread="t")
        last = await finish(client, "four?", thread="t")
        draft, reply = map(said, model.requests[-2:])
        await (await client.fork(last.id, "reply", prompt="five")).result()
    assert draft == ["one", "<one>", "Think first", "<Think first>", "Think first"]
    assert reply == ["one", "<one>", "two?", "<two?>", "three", "<three>", "four?"]
    assert said(model.requests[-1]) == [*reply[:-1], "five"]


async def test_a_message_that_arrives_during_a_question_is_its_answer(project, model):
    gate, asking = Gate(), chain(("a", {"tools": ["gate", "ask_user"]}))
    questions = [call("ask_user", question=f"{name}?") for name in ("Order", "Reason", "Name")]
    model.script([call("gate", value=1), *questions, "Refunded.", "Hello."])

    async def asks(question):
        await soon(lambda: is_asking(first, question))

    async with served(project, gate.tool) as client:
        first = await client.start("Refund", thread="t", chain=asking, id=f"{project.name}-1", lessons=False)
        early = await client.start("Sent before the question", thread="t")
        await soon(lambda: is_waiting(client, early))
        gate.opened.set()
        await asks("Order?")
        assert (
            await client.start("Refund", thread="t", chain=asking, id=f"{project.name}-1", lessons=False)
        ).id == first.id
        with pytest.raises(UsageError, match="without files"):
            await client.start("A-7", thread="t", files=[hardwon.File(data=PNG)])
        with pytest.raises(UsageError, match="scope"):
            await client.start("A-7", thread="t", scope="stranger")
        assert (await client.start("A-7", thread="t", id=f"{project.name}-2")).id == first.id
        await asks("Reason?")
        assert (await client.start("A-7", thread="t", id=f"{project.name}-2")).id == first.id  # it answers nothing now
        with pytest.raises(UsageError, match="taken by a different request"):
            await client.start("Broken", thread="t", id=f"{project.name}-2")
        plain = await client.temporal.start_workflow(
            CHAIN_WORKFLOW, {"request": "Broken", "thread": "t"}, id=f"{project.name}-3", task_queue=project.name
        )
        await asks("Name?")
        assert [m.content for m in await client.thread("t").messages()][-2:] == ["Broken", "Name?"]
        await client.start("Ada", continues=first.id)
        result = await plain.result()
        assert (result["id"], result["answer"], (await early.result()).answer) == (first.id, "Refunded.", "Hello.")
        assert [m.content for m in await client.thread("t").messages()] == [
            "Refund", "Order?", "A-7", "Reason?", "Broken", "Name?", "Ada", "Refunded.",
            "Sent before the question", "Hello."
        ]  # fmt: skip
        await soon(lambda: are_listed_as_ended(client, 3))
        assert (await erasing.forget(client, first.id)).histories == 3
    assert model.requests[-1].results == ["1", "A-7", "Broken", "Ada"]
