"""A plain tool acts once across a run's retries, forks and follow-ups, and acts as it was approved."""

import uuid

import pytest
from pydantic import BaseModel, Field

from hardwon import ToolContext, ToolError, tool
from hardwon.client import erasing
from hardwon.core.inputs import RetryInput
from hardwon.journal import copying
from hardwon.temporal import lookup
from hardwon.temporal.launch import new_execution_id
from hardwon.testing import call
from support.chains import Gate, chain
from support.served import finish, served, soon


class Payment(BaseModel):
    cents: int
    reference: str = Field(default_factory=lambda: uuid.uuid4().hex)


async def retry(client, failed):
    return await client.submit(RetryInput(retry=failed.id), new_execution_id(), None, client.project)


async def asked(handle):
    (request,) = await soon(handle.approvals)
    return request


def failing_once():
    failures = [ToolError("Not yet.")]

    @tool(idempotent=True)
    def ready():
        if failures:
            raise failures.pop()

    return ready


READY_THEN_ACT = chain(("ready", {"tool": "ready"}), ("act", {"tool": "gate", "args": {"value": 1}}))


async def test_a_repeat_is_refused_whatever_the_tool_fills_in_and_a_later_message_asks(project, model):
    paid = []

    @tool
    def pay(payment: Payment, memo: str = ""):
        paid.append(payment.cents)
        raise ConnectionResetError("lost")

    same = [{"payment": {"cents": 5}}, {"payment": {"cents": "5"}}, {"payment": {"cents": 5.0}, "memo": ""}]
    model.script([*(call("pay", **given) for given in same), call("pay", payment={"cents": 6}), "Unsure."])
    async with served(project, pay) as client:
        first = await finish(client)
        assert ["RepeatRefused" in result for result in model.requests[-1].results] == [False, True, True, False]
        model.script([call("pay", payment={"cents": 5}), "Sent."])
        later = await client.start("Try again", continues=first.id)
        assert "may have taken effect" in (await asked(later)).warning and paid == [5, 6]
        await later.approve()
        await later.result()
    assert paid == [5, 6, 5]


@pytest.mark.parametrize("deploy", ["new parameter", "new name", "renamed parameter"])
async def test_a_call_in_doubt_is_recognised_after_a_deploy(project, deploy):
    paid = []

    def before(cents: int):
        paid.append(cents)
        raise ConnectionResetError("lost")

    def with_currency(cents: int, currency: str = "EUR"):
        paid.append(cents)

    def with_amount(amount: int):
        paid.append(amount)

    name, function, arguments = {
        "new parameter": ("pay", with_currency, {"cents": 5}),
        "new name": ("pay_now", with_currency, {"cents": 5}),
        "renamed parameter": ("pay", with_amount, {"amount": 5}),
    }[deploy]
    async with served(project, tool(name="pay")(before)) as client:
        failed = await client.start("x", chain=chain(("pay", {"tool": "pay", "args": {"cents": 5}})))
        await failed.reject((await asked(failed)).call)
        await failed.outcome()
    async with served(project, tool(name=name)(function)) as client:
        fork = await client.fork(failed.id, "pay", chain=chain(("pay", {"tool": name, "args": arguments})), repeat=True)
        assert "may have taken effect" in (await asked(fork)).warning
    assert paid == [5]


async def test_what_was_approved_is_what_runs_or_the_person_is_asked_again(project):
    made = []

    def first(payment: Payment, account: str = "sandbox"): ...

    def other_default(payment: Payment, account: str = "live"):
        made.append((payment.reference, account))

    def new_parameter(payment: Payment, account: str = "live", fee: int = 3):
        made.append((payment.reference, account, fee))

    def deployed(function):
        return served(project, tool(name="refund", approval=True)(function))

    refund = chain(("refund", {"tool": "refund", "args": {"payment": {"cents": 5}}}))
    async with deployed(first) as client:
        runs = [await client.start("x", chain=refund) for _ in range(2)]
        references = [(await asked(run)).arguments["payment"]["reference"] for run in runs]
    async with deployed(other_default):
        await runs[0].approve()
        await runs[0].result()
    assert made == [(references[0], "sandbox")]
    async with deployed(new_parameter):
        earlier = await runs[1].approve()
        again = await asked(runs[1])
        assert "has changed" in again.warning and again.arguments["fee"] == 3
        await runs[1].approve(earlier)
        assert (await soon(lambda: waits_for(runs[1]))) == [again.call] and len(made) == 1
        await runs[1].approve(again.call)
        await runs[1].result()
    assert made[1:] == [(references[1], "sandbox", 3)]


async def waits_for(handle):
    return (await handle.progress())["approvals"]


async def test_a_fork_asks_before_a_tool_that_any_relative_has_started(project, model):
    gate = Gate(open=True)
    async with served(project, failing_once(), gate.tool) as client:
        failed = await finish(client, chain=READY_THEN_ACT)
        await (await retry(client, failed)).result()
        after_retry = await client.fork(failed.id, "ready")
        allowed = await (await client.fork(failed.id, "ready", repeat=True)).result()
        after_yes = await client.fork(allowed.id, "act")

        model.script(lambda request: "done" if request.results == ["2"] else call("gate", value=2))
        agent = await finish(client, chain=chain(("agent", {"tools": ["gate"]})))
        model.script(lambda request: call("gate", value=2))
        edited = await client.fork(agent.id, "agent", result="declined")
        later_turn = await client.fork(agent.id, "agent", turn=2)
        for fork in (after_retry, after_yes, edited, later_turn):
            assert "already done" in (await asked(fork)).warning
    assert gate.calls == {1: 2, 2: 1}


async def test_of_forks_and_a_retry_at_once_at_most_one_acts_unasked(project):
    gate = Gate(open=True)
    async with served(project, failing_once(), gate.tool) as client:
        failed = await finish(client, chain=READY_THEN_ACT)
        runs = [await client.fork(failed.id, "ready") for _ in range(3)] + [await retry(client, failed)]

        async def resting():
            return all([await run.approvals() or await run.ended() for run in runs])

        await soon(resting)
    assert gate.calls[1] <= 1


async def test_the_familys_record_outlives_the_run_that_acted_and_goes_with_the_last(project):
    gate = Gate(open=True)
    async with served(project, failing_once(), gate.tool) as client:
        failed = await finish(client, chain=READY_THEN_ACT)
        fork = await (await client.fork(failed.id, "ready")).result()
        await erasing.forget(client, fork.id)
        retried = await retry(client, failed)
        assert "already done" in (await asked(retried)).warning and gate.calls == {1: 1}
        await retried.reject()
        await retried.outcome()
        await erasing.forget(client, failed.id)
    assert list((project.journal.parent / "families").iterdir()) == []


async def test_sibling_forks_give_a_new_call_one_key_and_a_follow_up_another(project):
    keys = []

    @tool(idempotent=True)
    def pay(ctx: ToolContext):
        keys.append(ctx.idempotency_key)

    async with served(project, failing_once(), pay) as client:
        failed = await finish(client, chain=chain(("ready", {"tool": "ready"}), ("pay", {"tool": "pay"})))
        for _ in range(2):
            await (await client.fork(failed.id, "ready")).result()
        retried = await (await retry(client, failed)).result()
        await finish(client, continues=retried.id)
    assert keys[0] == keys[1] == keys[2] != keys[3]


async def test_a_copy_whose_origin_is_erased_meanwhile_is_refused(project, monkeypatch):
    gate, copy = Gate(open=True), copying.Copier.copy_steps

    async def erase_then_copy(copier, *arguments):
        await copier.origin.journal.erase(copier.origin.execution)
        await copy(copier, *arguments)

    monkeypatch.setattr(copying.Copier, "copy_steps", erase_then_copy)
    steps = chain(("act", {"tool": "gate", "args": {"value": 1}}), ("ready", {"tool": "ready"}))
    async with served(project, failing_once(), gate.tool) as client:
        result = await (await retry(client, await finish(client, chain=steps))).outcome()
    assert "erased while it was being copied" in result.error.message and gate.calls == {1: 1}


async def test_an_answer_is_acted_on_though_its_signal_was_never_sent(project, monkeypatch):
    async def killed(*arguments):
        raise InterruptedError

    gate = Gate(open=True, approval=True)
    async with served(project, gate.tool) as client:
        handle = await client.start("x", chain=chain(("act", {"tool": "gate", "args": {"value": 1}})))
        await asked(handle)
        with monkeypatch.context() as lost, pytest.raises(InterruptedError):
            lost.setattr(lookup, "signal", killed)
            await handle.approve()
        await handle.result()
    assert gate.calls == {1: 1}
