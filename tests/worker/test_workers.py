import asyncio
import os
import signal
import threading
from datetime import timedelta

import pytest
from temporalio.api.enums.v1 import PendingActivityState
from temporalio.service import RPCError

import hardwon
from hardwon import TransientToolError, tool
from hardwon.temporal import held_tasks
from hardwon.testing import call, calls, say
from support.project import until
from support.served import finish, histories, served, soon

STARTED = PendingActivityState.PENDING_ACTIVITY_STATE_STARTED
TOOLS = """
    @tool
    def charge() -> str:
        note("charge")
        hold()
        return "charged"
"""


def answer_after(event, text):
    return lambda request: text if event.wait(120) else None


async def test_another_worker_takes_over_from_a_killed_one(project, model):
    model.script([call("calculator", expression="6*7"), say("lost").after(120), lambda request: request.last])
    first = project.worker()
    async with await hardwon.connect() as client:
        handle = await client.start("Ask")
        await soon(lambda: len(model.requests) == 2)
        project.worker()
        first.kill()
        result = await handle.result()
        assert result.answer == "42"
        (history,) = await histories(client, result)
        failures = [event.activity_task_started_event_attributes.last_failure for event in history.events]
        # The other worker freed the call, long before Temporal would have missed its heartbeats.
        assert "Paused" in [failure.application_failure_info.type for failure in failures]
    assert len(model.requests) == 3


def calls_of(run):
    return [each for each in run.raw_description.pending_activities if ".call_" in each.activity_type.name]


async def test_calls_outlive_temporal_and_no_other_worker_repeats_them(project, model):
    project.tools(TOOLS)
    release = threading.Event()

    def script(request):
        if request.last == "Think":
            return answer_after(release, "thought")(request)
        return request.last if request.results else call("charge")

    model.script(script)
    project.worker()
    async with await hardwon.connect() as client:
        results = asyncio.gather(finish(client, "Think"), finish(client, "Pay"))
        await soon(lambda: project.ledger() and len(model.requests) == 2)
        project.worker()
        os.kill(project.stack.temporal().pid, signal.SIGKILL)
        await soon(lambda: not project.stack.temporal().running)
        project.stack.start_temporal()

        async def both_retried():
            """End the first attempts, as an outage longer than the heartbeat timeout would."""
            try:
                runs = [await client.temporal.get_workflow_handle(p.name).describe() for p in project.journal.iterdir()]
            except RPCError:
                return False
            retried = [any(each.attempt > 1 and each.state == STARTED for each in calls_of(run)) for run in runs]
            for run in runs:
                if any(each.attempt == 1 for each in calls_of(run)):
                    await held_tasks.release(client.temporal, run)
            return all(retried)

        await soon(both_retried)
        release.set()
        project.write("go", "")
        assert [result.answer for result in await results] == ["thought", "charged"]
    assert project.ledger() == ["charge"] and len(model.requests) == 3


async def test_sigterm_lets_a_call_finish_and_the_run_goes_on_elsewhere(project, model):
    project.tools(TOOLS)
    model.script([call("charge"), lambda request: request.last])
    first = project.worker()
    async with await hardwon.connect() as client:
        handle = await client.start("Pay")
        await soon(project.ledger)
        first.popen.terminate()
        until(lambda: "Stopping" in first.stderr)
        project.write("go", "")
        assert first.wait() == 0
        assert project.nodes("chain_execution")[0]["status"] == "running"
        project.worker()
        assert (await handle.result()).answer == "charged"
    assert project.ledger() == ["charge"]


async def test_a_frozen_worker_loses_a_model_call_but_keeps_a_tool_call(project, model):
    project.tools(TOOLS)
    thinking = iter([say("lost").after(120), "thought"])
    model.script(lambda r: next(thinking) if r.last == "Think" else r.last if r.results else call("charge"))
    first = project.worker()
    async with await hardwon.connect() as client:
        think, pay = await client.start("Think"), await client.start("Pay")
        await soon(lambda: project.ledger() and len(model.requests) == 2)
        first.popen.send_signal(signal.SIGSTOP)
        project.worker()
        assert (await think.result()).answer == "thought"
        project.write("go", "")
        first.popen.send_signal(signal.SIGCONT)
        assert (await pay.result()).answer == "charged"
    assert project.ledger() == ["charge"]


async def test_blocked_tools_and_a_slow_model_starve_nothing(project, model):
    release, blocked = threading.Event(), []

    @tool
    def block(number: int) -> str:
        blocked.append(number)
        return str(release.wait(120))

    def script(request):
        if request.last == "Block":
            return calls(*(("block", {"number": number}) for number in range(40)))
        return say("done").after(5 * (request.last == "Slow"))

    model.script(script)
    async with served(project, block) as client:
        handle = await client.start("Block")
        await soon(lambda: len(blocked) == 40)
        slow = await finish(client, "Slow")
        release.set()
        for result in (slow, await handle.result()):
            (history,) = await histories(client, result)
            assert {event.activity_task_started_event_attributes.attempt for event in history.events} == {0, 1}
    assert model.requests[-1].results == ["True"] * 40 and len(model.requests) == 3


async def test_a_hanging_tool_times_out_and_is_not_started_again(project, model):
    started = []

    @tool(timeout=0.2)
    def hang() -> str:
        started.append(True)
        return str(threading.Event().wait(30))

    model.script([call("hang"), call("hang"), "gave up"])
    async with served(project, hang) as client:
        assert (await finish(client)).answer == "gave up"
    timed_out, refused = model.requests[2].results
    assert "No result after 0.2 s" in timed_out and "outcome is unknown" in timed_out and "RepeatRefused" in refused
    assert len(started) == 1


@pytest.mark.parametrize(
    ("idempotent", "fault", "failures", "attempts", "observed"),
    [
        (True, ConnectionError, 2, 3, "fine"),
        (True, TransientToolError, 9, 3, "try another way"),
        (True, ValueError, 1, 1, "with a new input"),
        (False, ConnectionResetError, 1, 1, "outcome is unknown"),
        (False, ConnectionRefusedError, 1, 1, "try another way"),
    ],
)
async def test_only_an_idempotent_tool_is_retried_and_only_on_transient_errors(
    project, model, idempotent, fault, failures, attempts, observed
):
    keys = []

    @tool(idempotent=idempotent)
    async def flaky(ctx: hardwon.ToolContext) -> str:
        keys.append(ctx.idempotency_key)
        if len(keys) <= failures:
            raise fault("not now")
        return "fine"

    model.script([call("flaky"), lambda request: request.last])
    async with served(project, flaky) as client:
        assert observed in (await finish(client)).answer
    assert keys == keys[:1] * attempts


@pytest.mark.parametrize(
    ("ending", "status"), [("cancel", "cancelled"), ("terminate", "failed"), ("time out", "failed")]
)
async def test_an_ending_from_outside_stops_the_call_and_is_recorded(project, model, ending, status):
    events = []

    @tool
    async def wait() -> str:
        events.append("started")
        try:
            await asyncio.Event().wait()
        finally:
            events.append("stopped")

    model.script([call("wait"), "must not be asked"])
    async with served(project, wait, keep_house=True) as client:
        limit = timedelta(seconds=4) if ending == "time out" else None
        start = client.temporal.start_workflow
        workflow = await start(
            "ChainWorkflow", "Wait", id=project.name, task_queue=project.name, execution_timeout=limit
        )
        await soon(lambda: events)
        if not limit:
            await getattr(workflow, ending)()
        with pytest.raises(hardwon.ChainFailed) as caught:
            await (await client.get(project.name)).result()
        await soon(lambda: events == ["started", "stopped"] and project.nodes("chain_execution", status=status))
        assert (await workflow.describe()).status.name[:4] == ending[:4].upper()
    assert caught.value.result.status == status and len(model.requests) == 1
    assert [(step["status"], step["inputTokens"], step["toolCalls"]) for step in project.nodes("agent_step")] == [
        (status, 10, 1)
    ]


async def test_a_run_cancelled_before_it_began_makes_no_call(project, model):
    async with await hardwon.connect() as client:
        handle = await client.start("Ask")
        await handle.cancel()
        async with served(project):
            assert (await handle.outcome()).status == "cancelled"
    assert not model.requests


async def test_a_worker_on_another_store_says_so_and_does_nothing(project, model, tmp_path, monkeypatch, caplog):
    other = str(tmp_path / "other")
    model.script([say("lost").after(120), "right"])
    first = project.worker()
    assert "other workers use another store" in project.cli("worker", status=2, HARDWON_STORE=other).stderr
    async with await hardwon.connect() as client:
        handle = await client.start("Ask")
        await soon(lambda: model.requests)
        first.kill()
        assert f"{handle.id} is under way" in project.cli("worker", status=2, HARDWON_STORE=other).stderr
        with monkeypatch.context() as patch:
            patch.setenv("HARDWON_STORE", other)
            async with served(project):  # one that got past that check, as two starting at once can
                await soon(lambda: "same HARDWON_STORE" in caplog.text)
        second = project.worker()
        assert (await handle.result()).answer == "right"
    assert len(model.requests) == 2 and not (tmp_path / "other" / project.name).exists()
    second.kill()
    project.worker(HARDWON_STORE=other)


async def test_a_worker_whose_tool_has_changed_does_not_take_a_started_call_for_unmade(project, model):
    project.tools(TOOLS)
    model.script([call("charge"), lambda request: request.last])
    first = project.worker()
    async with await hardwon.connect() as client:
        handle = await client.start("Pay")
        await soon(project.ledger)
        first.kill()
    project.tools(TOOLS.replace("charge()", "charge(currency: str)"))
    project.worker()
    assert "outcome is unknown" in (await handle.result()).answer


async def test_a_cancellation_that_arrives_with_a_finished_call_is_recorded(project, model):
    release = threading.Event()
    model.script([lambda request: release.wait(60) and call("calculator", expression="1")])
    first = project.worker()
    async with await hardwon.connect() as client:
        handle = await client.start("Ask")
        await soon(lambda: model.requests)
        first.popen.terminate()  # it finishes the call, and takes no workflow task
        until(lambda: "Stopping" in first.stderr)
        await asyncio.sleep(0.5)
        await handle.cancel()
        release.set()
        first.wait()
        async with served(project):
            result = await handle.outcome()
    assert (result.status, result.usage.total_tokens) == ("cancelled", 15)
    assert [node["status"] for node in project.nodes("chain_execution")] == ["cancelled"]
