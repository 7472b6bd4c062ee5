import os
import pty
import subprocess

import pytest

from hardwon import AlreadyDecided, HardwonError, UsageError, tool
from hardwon.testing import call, calls, error, say
from support.chains import PARK_OFTEN, Gate, chain, echo
from support.project import HARDWON, Stack, until
from support.served import finish, served, soon

PAY = """
    @tool(approval=True)
    def pay(cents: int):
        note(cents)
        return "paid"
"""


async def waiting(handle, count=1):
    async def enough():
        return found if len(found := await handle.approvals()) == count else None

    return await soon(enough)


@pytest.mark.parametrize("settings", ["", PARK_OFTEN], ids=["plain", "parking"])
async def test_one_approval_covers_one_call_among_parallel_ones(project, model, settings):
    project.configure(settings)
    gate = Gate(open=True, approval=lambda value: value > 100)
    model.script([calls(*(("gate", {"value": value}) for value in (500, 500, 5))), call("gate", value=500), "done"])
    async with served(project, gate.tool) as client:
        handle = await client.start("Pay")
        first, second = await waiting(handle, 2)
        assert (first.tool, first.arguments, first.step) == ("gate", {"value": 500}, "agent")
        with pytest.raises(UsageError, match=r"2 calls .* Name one with --call"):
            await handle.approve()
        await soon(lambda: asking(handle, 2))
        await client.temporal.get_workflow_handle(handle.workflow_id).signal("approve")
        for _ in range(2):
            await handle.approve(first.call, by="Ada", reason="Seen")
        await soon(lambda: gate.calls == {5: 1, 500: 1})
        with pytest.raises(AlreadyDecided, match="approved by Ada: Seen"):
            await handle.reject(first.call)
        await handle.reject(by="Bo", reason="Once is enough")

        (third,) = await waiting(handle)
        assert third.call not in (first.call, second.call)
        await handle.approve(first.call)
        await soon(lambda: asking(handle))
        await client.temporal.get_workflow_handle(handle.workflow_id).signal("reject", {"by": "Cy"})
        await handle.result()
    assert gate.calls == {5: 1, 500: 1} and "rejected by Bo: Once is enough" in model.requests[1].results[1]
    record = [(node.get("approval"), node.get("approvalBy")) for node in project.nodes("tool_call")]
    assert record == [("approved", "Ada"), ("rejected", "Bo"), (None, None), ("rejected", "Cy")]


async def asking(handle, count=1):
    """The workflow hears of a request a moment after the journal has it."""
    return len((await handle.progress())["approvals"]) == count


async def test_a_step_waits_before_it_runs_and_a_timeout_rejects(project, model):
    model.script(echo)
    async with served(project) as client:
        handle = await client.start("Publish", chain=chain(("post", {"approval": True})))
        (asked,) = await waiting(handle)
        assert (asked.tool, asked.arguments, model.requests) == (None, {"prompt": "Publish"}, [])
        await handle.approve(by="Ada")
        assert (await handle.result()).answer == "<Publish>"
        assert project.nodes("agent_step")[0]["approvalBy"] == "Ada"

        late = await finish(client, chain=chain(("post", {"approval": True, "approval_timeout": "1s"})))
        with pytest.raises(AlreadyDecided, match="timed out"):
            await (await client.get(late.id)).approve("s0")
        cancelled = await client.start("x", chain=chain(("post", {"approval": True})))
        await waiting(cancelled)
        await cancelled.cancel()
        assert (await cancelled.outcome()).status == "cancelled" and await cancelled.approvals() == []
        with pytest.raises(HardwonError, match="has ended"):
            await cancelled.approve("s0")
    assert late.error.type == "ApprovalTimedOut" and len(model.requests) == 1


async def test_a_waiting_item_frees_its_place_and_needs_one_to_go_on(project):
    gate = Gate(approval=lambda args: args["value"] < 3)
    step = {"for_each": "range(5)", "concurrency": 1, "tool": "gate", "args": {"value": "{{ item }}"}}
    async with served(project, gate.tool) as client:
        handle = await client.start("x", chain=chain(("each", step)))
        asked = await waiting(handle, 3)
        await soon(lambda: gate.calls == {3: 1})
        for one in asked:
            await handle.approve(one.call)
        gate.opened.set()
        assert (await handle.result()).output == [0, 1, 2, 3, 4]
    assert gate.most == 1 and list(gate.calls) == [3, 0, 1, 2, 4]


async def test_a_failure_elsewhere_withdraws_the_request(project):
    gate = Gate(open=True)
    step = {"for_each": [1, 2], "approval": True, "tool": "gate", "args": {"value": "{{ item }}"}}
    async with served(project, gate.tool) as client:
        handle = await client.start("x", chain=chain(("each", step)))
        first, _ = await waiting(handle, 2)
        await handle.reject(first.call, by="Ada", reason="No")
        assert (await handle.outcome()).error.message == "The request for approval was rejected by Ada: No"
    steps = project.json("show", handle.id)["steps"]
    assert [[given["status"] for given in step["decisions"]] for step in steps] == [[], ["rejected"], ["withdrawn"]]
    assert not gate.calls


async def test_a_predicate_that_breaks_asks_and_one_with_a_slip_is_refused(project, model):
    with pytest.raises(UsageError, match=r"takes 'valeu'.* Did you mean 'value'"):
        Gate(approval=lambda valeu: False)

    @tool(approval=lambda cents: 1 / 0)
    def pay(cents: int): ...

    model.script([call("pay", cents=1)])
    async with served(project, pay) as client:
        handle = await client.start("x")
        assert (await waiting(handle))[0].tool == "pay"
        await handle.cancel()


@pytest.mark.server
def test_a_wait_survives_the_whole_stack_and_approving_twice_runs_the_tool_once(offline, model, tmp_path):
    project, stack = offline, Stack(tmp_path / "home")
    project.tools(PAY)
    model.script([call("pay", cents=500), "done"])
    try:
        worker = project.worker()
        id = project.json("run", "Pay", "--detach")["id"]
        until(lambda: 'pay {"cents": 500}' in project.cli("list", "--status", "waiting").stdout)
        worker.kill()
        project.cli("down")
        assert 'approval of s0.t0.c0: pay {"cents": 500}' in project.cli("list").stdout
        project.cli("up")
        assert project.json("approve", id, "--by", "Ada", "--reason", "Fine")["status"] == "approved"
        assert "approved by Ada: Fine" in project.cli("approve", id, status=1).stderr
        assert stack.temporal_cli("workflow", "signal", "--workflow-id", id, "--name", "approve").returncode == 0
        project.worker()
        assert project.cli("resume", id).stdout == "done\n"
        assert project.ledger() == ["500"] and "approved by Ada: Fine" in project.cli("show", id).stdout
    finally:
        project.close()
        stack.down()


def test_a_terminal_is_asked_and_sees_the_answer_once(project, model):
    project.tools(PAY)
    project.write("chains/pay.yaml", "steps: [{name: agent, tools: [pay, ask_user]}]")
    asks = [call("pay", cents=1), call("pay", cents=2), call("ask_user", question="More?"), call("pay", cents=3)]
    model.script([*asks, say("one two \x1b[2J three four five").slowly(0.1)])
    ours, theirs = pty.openpty()
    run = subprocess.Popen(
        [*HARDWON, "run", "Pay", "--chain", "pay"],
        stdin=theirs,
        stdout=theirs,
        stderr=theirs,
        env=project.environment(),
    )
    os.close(theirs)
    screen = ""
    try:
        for number, typed in enumerate(["maybe", "n, too little", "y", "A bit", 'e {"cents": 4}'], 1):
            while screen.count("Approve?") + screen.count("Answer: ") < number:
                screen += os.read(ours, 4096).decode()
            os.write(ours, f"{typed}\n".encode())
        while "completed" not in screen:
            screen += os.read(ours, 4096).decode()
        assert run.wait(60) == 0
    finally:
        run.kill()
        os.close(ours)
    assert project.ledger() == ["2", "4"] and "too little" in model.requests[1].last
    assert model.requests[3].last == "A bit"
    assert screen.count("one two \\x1b[2J three four five\r\n") == 1 and "\x1b" not in screen


async def test_a_second_approval_does_not_cut_short_the_wait_for_a_provider(project, model):
    model.script([error(429, headers={"retry-after": "2"}).after(1), "done"])
    async with served(project) as client:
        handle = await client.start("Publish", chain=chain(("post", {"approval": True})))
        (asked,) = await waiting(handle)
        await handle.approve(asked.call)
        await soon(lambda: model.requests)
        await handle.approve(asked.call)
        await handle.result()
    assert model.requests[1].time - model.requests[0].time >= 3
