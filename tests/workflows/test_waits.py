"""Events, questions, corrected approval and calls in doubt, on real Temporal."""

import asyncio

import pytest
from pydantic import BaseModel, field_validator

import hardwon
from hardwon import AlreadyDecided, Chain, HardwonError, Step, ToolError, UsageError, tool
from hardwon.core.inputs import RetryInput
from hardwon.temporal import answers, lookup
from hardwon.temporal.launch import new_execution_id
from hardwon.testing import call, error
from support.chains import PARK_OFTEN, Gate, chain
from support.project import until
from support.served import finish, histories, history_bytes, served, soon

NUMBER = {"type": "integer"}


async def waiting(handle, count=1, other_than=None):
    async def enough():
        found = [wait for wait in await handle.waits() if wait != other_than]
        return found if len(found) == count else None

    return await soon(enough)


def signal(client, handle, name, fields):
    return client.temporal.get_workflow_handle(handle.workflow_id).signal(name, fields)


def retry(client, failed):
    return client.submit(RetryInput(retry=failed.id), new_execution_id(), None, client.project)


@pytest.mark.parametrize("settings", ["", PARK_OFTEN], ids=["plain", "parking"])
async def test_events_are_kept_and_each_is_taken_once_in_order(project, settings):
    project.configure(settings)
    each = {"for_each": "range(6)", "wait": "tick", "when": "earlier is defined", "output_schema": NUMBER}
    async with await hardwon.connect(project.folder) as early:
        handle = await early.start("x", chain=chain(("first", {"wait": "go"}), ("ticks", each)))
        for value in (1, "not a number", 2):
            await handle.send("tick", value, by="Ada")
        await signal(early, handle, "send", {"name": "tick", "value": 3})
        async with served(project) as client:
            (wait,) = await waiting(handle)
            assert (wait.kind, wait.event, wait.expires, await handle.approvals()) == ("event", "go", None, [])
            assert [run.status for run in await soon(lambda: client.list(status="waiting"))] == ["waiting"]
            await signal(client, handle, "approve", {"call": wait.call})
            for name, value in [("tick", 4), ("tick", 5), ("go", "a private value")]:
                await signal(client, handle, "send", {"name": name, "value": value})

            async def last_waits():
                return [wait.call for wait in await handle.waits()] == ["s1.i5"]

            await soon(last_waits)
            with pytest.raises(UsageError, match="does not fit the event 'tick'"):
                await handle.send("tick", "six")
            await handle.send("tick", 6)
            result = await handle.result()
            with pytest.raises(HardwonError, match="has ended"):
                await handle.send("tick", 7)
            started = [history.events[0].SerializeToString() for history in await histories(client, result)]
    assert result.output == [1, 2, 3, 4, 5, 6]
    assert (len(started) > 1) == bool(settings) and not any(b"a private value" in state for state in started)
    inbox = [event for event in project.json("show", result.id)["inbox"] if event["name"] == "tick"]
    assert [(event["by"], bool(event["refusal"])) for event in inbox[:2]] == [("Ada", False), ("Ada", True)]


async def test_waits_side_by_side_share_the_events_out(project):
    async with served(project) as client:
        handle = await client.start("x", chain=chain(("each", {"for_each": "range(6)", "wait": "job"})))
        await waiting(handle, 6)
        await asyncio.gather(*(handle.send("job", number) for number in range(6)))
        assert sorted((await handle.result()).output) == list(range(6))


async def test_a_failed_step_with_on_error_continue_gives_its_error_and_a_retry_keeps_it(project):
    gate, broken = Gate(open=True), [True]

    @tool(idempotent=True)
    def ship(note: str):
        if broken:
            raise ToolError("The depot is shut.")
        return note

    steps = chain(
        ("order", {"wait": "order"}),
        ("payment", {"wait": "payment", "timeout": 0.2, "on_error": "continue"}),
        (
            "remind",
            {"when": "steps.payment.error", "tool": "gate", "args": {"value": "{{ steps.payment.error.type }}"}},
        ),
        ("nap", {"sleep": 0.3}),
        (
            "ship",
            {
                "tool": "ship",
                "args": {"note": "{{ previous }} {{ steps.order.output }} {{ steps.order.error is none }}"},
            },
        ),
        ("signed", {"wait": "order"}),
        ("last", {"prompt": "{{ inputs.missing }}", "on_error": "continue"}),
    )
    async with await hardwon.connect(project.folder) as early:
        handle = await early.start("x", chain=steps)
        for value in ("first", "second"):
            await handle.send("order", value)
    async with served(project, gate.tool, ship) as client:
        failed = await handle.outcome()
        assert failed.error.message == "The depot is shut." and failed.duration_ms >= 500
        broken.clear()
        retried = await (await retry(client, failed)).result()
        forked = await (await client.fork(retried.id, "signed")).result()
        late = await finish(client, chain=chain(("payment", {"wait": "payment", "timeout": 0.2})))
    assert (retried.answer, forked.answer, gate.calls) == ("second", "second", {"WaitTimedOut": 1})
    steps = {step["name"]: step for step in project.json("show", retried.id)["steps"]}
    assert steps["ship"]["output"] == "WaitTimedOut first True" and steps["last"]["error"]["type"] == "PromptError"
    assert late.error.message == "The wait for an event timed out: no 'payment' came"


async def test_a_retry_redoes_a_handled_failure_that_nothing_was_built_on(project, model):
    model.script([error(400)])
    broken = [True]

    @tool(idempotent=True)
    def fetch():
        if broken:
            raise ToolError("Down.")
        return "data"

    steps = chain(("extra", {"tool": "fetch", "on_error": "continue"}), ("main", {}))
    async with served(project, fetch) as client:
        failed = await finish(client, chain=steps)
        broken.clear()
        model.script(["done"])
        retried = await (await retry(client, failed)).result()
    assert [step["status"] for step in project.json("show", retried.id)["steps"]] == ["completed", "completed"]


class Totals(BaseModel):
    cents: int

    @field_validator("cents")
    @classmethod
    def even(cls, cents):
        if cents % 2:
            raise ValueError("it must be even")
        return cents


async def test_a_question_takes_only_an_answer_of_its_type(project, monkeypatch):
    steps = [Step(name="sure", ask="Go on?", output_schema={"type": "boolean"})]
    steps.append(Step(name="totals", ask="Totals of {{ request }}?", output_schema=Totals))
    async with served(project) as client:
        handle = await client.start("A-7", chain=Chain(steps=steps))
        (sure,) = await waiting(handle)
        with pytest.raises(HardwonError, match=r"waits for approval. It waits for an answer to s0: Go on\?"):
            await handle.approve()
        await signal(client, handle, "answer", {"value": "perhaps"})
        await signal(client, handle, "answer", {"value": "Yes", "by": "Ada"})
        (totals,) = await waiting(handle, other_than=sure)
        assert (totals.kind, totals.question) == ("question", "Totals of A-7?")
        for wrong, why in [
            ({"cents": "x"}, "not of type 'integer'"),
            ({"cents": 3}, "must be even"),
            (object(), "not JSON"),
        ]:
            with pytest.raises(UsageError, match=why):
                await handle.answer(wrong)

        async def unchecked(schema, answer):
            return answer

        with monkeypatch.context() as without_validators:  # as in a process that lacks the Pydantic model
            without_validators.setattr(answers.values, "typed_answer", unchecked)
            await handle.answer({"cents": 3})
        (again,) = await waiting(handle)
        assert again.call == "s1.q1" and "must be even" in again.warning
        await handle.answer('{"cents": 123456}', by="Bo")
        result = await handle.result()
        assert await handle.answer(Totals(cents=123456), again.call) == again.call
        with pytest.raises(AlreadyDecided, match="answered by Bo"):
            await handle.answer(Totals(cents=6), again.call)
        events = [event.type async for event in handle.events() if event.type.startswith("question")]
    assert result.output == {"cents": 123456} and events == ["question_asked", "question_answered"] * 3
    (first,) = project.json("show", result.id)["steps"][0]["decisions"]
    assert (first["status"], first["by"], first["value"]) == ("answered", "Ada", True)
    assert sorted(node["questionBy"] for node in project.nodes("agent_step")) == ["Ada", "Bo"]


async def test_an_agent_asks_the_user_only_if_its_step_names_the_tool(project, model):
    model.script([*(call("ask_user", question=text) for text in ("Which?", "Why?", "When?")), "done"])
    async with served(project) as client:
        handle = await client.start("Refund", chain=chain(("help", {"tools": ["*", "ask_user"]})))
        run = client.journal.run(handle.id)
        (which,) = await waiting(handle)
        offers = [answers.offer_answer(client.temporal, run, "A-7", key="message 1") for _ in range(2)]
        assert await asyncio.gather(*offers) == [True, True]
        (why,) = await waiting(handle, other_than=which)
        assert await answers.offer_answer(client.temporal, run, "A-7", key="message 1")
        assert (await handle.waits(), why.question) == ([why], "Why?")
        await handle.answer("a private reason")
        await waiting(handle, other_than=why)
        await handle.reject(by="Ada", reason="Never")
        result = await handle.result()
        assert not await answers.offer_answer(client.temporal, run, "Late", key="message 2")
        assert not any(b"a private reason" in history_bytes(one) for one in await histories(client, result))
        told = model.requests[-1].results
        model.script(["done"])
        await finish(client)
    assert told[:2] == ["A-7", "a private reason"] and "QuestionDeclined" in told[2] and "Ada: Never" in told[2]
    assert "ask_user" in model.requests[0].tools and "ask_user" not in model.requests[-1].tools


async def test_corrected_arguments_are_what_runs_and_the_model_is_told(project, model):
    paid = []

    @tool(approval=True)
    def pay(totals: Totals, memo: str = "none"):
        paid.append((totals.cents, memo))
        return "paid"

    model.script([call("pay", totals={"cents": 900}), call("pay", totals={"cents": 800}), "done"])
    async with served(project, pay) as client:
        handle = await client.start("Pay")
        (first,) = await waiting(handle)
        with pytest.raises(UsageError, match="not arguments for pay"):
            await handle.approve(arguments={"memo": "only this"})
        await handle.approve(arguments={"totals": {"cents": 3}})
        (again,) = await waiting(handle)
        assert "must be even" in again.warning and again.arguments == first.arguments and not paid
        await handle.approve(arguments={"totals": {"cents": 40}}, by="Ada")
        (second,) = await waiting(handle)
        with pytest.raises(AlreadyDecided, match="approved with other arguments by Ada"):
            await handle.approve(again.call)
        await signal(client, handle, "approve", {"arguments": {"totals": {"cents": 60}, "memo": "m"}})
        await signal(client, handle, "reject", {"call": second.call})
        await handle.result()

        step = await client.start("x", chain=chain(("post", {"approval": True})))
        await waiting(step)
        with pytest.raises(UsageError, match="Only the arguments of a tool's call"):
            await step.approve(arguments={"prompt": "y"})
        with pytest.raises(UsageError, match="cannot be resolved"):
            await step.resolve("done", "s0")
        await step.cancel()
    assert paid == [(40, "none"), (60, "m")]
    assert model.requests[1].results == [
        'A person changed the arguments of this call to: {"totals": {"cents": 40}}\n\npaid'
    ]
    node = project.nodes("tool_call")[0]
    assert (node["input"], node["corrected"], node["approvalBy"]) == ('{"totals": {"cents": 40}}', True, "Ada")


async def test_a_tool_step_in_doubt_waits_to_be_made_again_resolved_or_given_up(project):
    wired = []

    @tool
    def wire(cents: int):
        wired.append(cents)
        raise ConnectionResetError("The bank hung up.")

    steps = chain(("wire", {"tool": "wire", "args": {"cents": 5}}))
    async with served(project, wire) as client:
        handle = await client.start("x", chain=steps)
        (first,) = await waiting(handle)
        assert first.in_doubt and "The bank hung up" in first.warning
        await handle.approve(arguments={"cents": 6})
        (second,) = await waiting(handle)
        assert (second.arguments, wired) == ({"cents": 6}, [5, 6])
        await handle.reject(by="Ada")
        failed = await handle.outcome()
        assert failed.error.type == "OutcomeUnknown" and "rejected by Ada" in failed.error.message

        retried = await retry(client, failed)
        assert (await waiting(retried))[0].in_doubt
        await signal(client, retried, "resolve", {"result": {"reference": "T-1"}})
        assert (await retried.result()).output == {"reference": "T-1"}
    assert wired == [5, 6]


async def test_an_answer_and_an_event_are_acted_on_although_their_signals_were_lost(project, monkeypatch):
    async def killed(*arguments):
        raise InterruptedError

    steps = chain(("paid", {"wait": "paid"}), ("name", {"ask": "Who?", "needs": []}))
    async with await hardwon.connect(project.folder) as client:
        handle = await client.start("x", chain=steps)
        async with served(project):
            await soon(lambda: heard_of(handle, 2))
        with monkeypatch.context() as lost:
            lost.setattr(lookup, "signal", killed)
            for give in (handle.send("paid"), handle.answer("Ada")):
                with pytest.raises(InterruptedError):
                    await give
        async with served(project):
            assert (await handle.result()).answer == "Ada"


async def heard_of(handle, count):
    return len((await handle.progress())["waits"]) == count


async def test_a_cancel_a_budget_or_a_failure_ends_a_wait(project):
    beside = chain(
        ("event", {"wait": "never"}), ("nap", {"sleep": "1d", "needs": []}), ("ask", {"ask": "?", "needs": []})
    )
    async with served(project) as client:
        cancelled, declined = [await client.start("x", chain=beside) for _ in range(2)]
        over = await client.start("x", chain=beside, budget={"time": 1})
        for handle in (cancelled, declined):
            await waiting(handle, 2)
        await cancelled.cancel()
        await declined.reject()
        outcomes = [await handle.outcome() for handle in (cancelled, declined, over)]
    assert [outcome.error.type if outcome.error else outcome.status for outcome in outcomes] == [
        "cancelled",
        "QuestionDeclined",
        "BudgetExceeded",
    ]


def test_a_step_whose_process_died_in_its_call_is_resolved_from_the_command_line(project):
    project.tools("""
        import os

        @tool
        def wire():
            note("wire")
            os._exit(9)
    """)
    project.write("chains/wire.yaml", "steps: [{name: wire, tool: wire}]")
    assert project.spawn("run", "x", "--chain", "wire", "--id", project.name).wait() == 9
    resumed = project.spawn("resume", project.name)
    until(lambda: "hardwon resolve" in resumed.stderr)
    assert project.json("resolve", project.name, "--result", "T-1")["status"] == "resolved"
    assert (resumed.wait(), resumed.stdout, project.ledger()) == (0, "T-1\n", ["wire"])
