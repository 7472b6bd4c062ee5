"""A run whose workflow is started again from its journal."""

import asyncio
import shutil

import pytest

import hardwon
from hardwon.journal.locks import RunLocks
from hardwon.temporal import lost_runs
from hardwon.testing import call
from support.chains import chain, echo, prompts
from support.served import served, soon


async def test_a_recovered_run_counts_each_earlier_call_once_in_every_budget(project, model):
    @hardwon.tool(approval=True)
    def ship():
        return "shipped"

    @hardwon.chain
    async def job(run, request):
        await run.agent("first", "first")
        return await run.chain("inner", "Go")

    async def tokens_once_waiting(handle):
        progress = await handle.progress()
        return progress["waits"] and progress["usage"]["total_tokens"]

    project.configure("[models.mine]\ninput_price = 1000\noutput_price = 2000\n")
    steps = "[{name: second, prompt: second}, {name: ships, prompt: ships, tools: [ship]}]"
    project.write("chains/inner.yaml", f"budget: {{tokens: 30}}\nsteps: {steps}")
    outer = chain(("job", {"chain": "job", "on_error": "continue"}), *((n, {"prompt": n}) for n in ("last", "never")))
    model.script(lambda request: call("ship") if request.tools else echo(request))  # 15 tokens and $0.02 a call
    async with served(project, ship, job) as client:
        handle = await client.start("Go", chain=outer, model="mine", budget={"cost": 0.07}, lessons=False)
        assert await soon(lambda: tokens_once_waiting(handle)) == 45
        await client.temporal.get_workflow_handle(handle.workflow_id).terminate()
        run = client.journal.run(handle.id)
        await lost_runs.restart(client.temporal, run, await run.start(), RunLocks(client.services.settings))
        handle = await client.get(handle.id)
        assert await soon(lambda: tokens_once_waiting(handle)) == 45
        await handle.approve()
        result = await handle.outcome()
    assert prompts(model) == ["first", "second", "ships", "last"]
    assert result.error.message.startswith("The run has used $0.08 of its $0.07.")


@pytest.fixture
def own_temporal(offline):
    """A project with a Temporal of its own, whose data a test may delete."""
    offline.tools('@tool\ndef pay(who: str):\n    note(f"pay {who}")', "graph = false\n")
    offline.stack.start_temporal()
    yield offline
    offline.close()
    offline.stack.down()


def lose_data(stack):
    stack.down()
    shutil.rmtree(stack.home / "stack" / "temporal" / "data")
    stack.start_temporal()


PAYS_LATER = chain(("paid", {"wait": "go"}), ("pay", {"tool": "pay", "args": {"who": "{{ request }}"}}))


async def test_a_worker_that_outlives_temporals_data_leaves_its_runs_to_recover(own_temporal):
    project, worker = own_temporal, own_temporal.worker()
    async with await hardwon.connect() as client:
        await soon((run := await client.start("Ada", chain=PAYS_LATER)).waits)
    await asyncio.to_thread(lose_data, project.stack)
    await soon(lambda: "Temporal has lost its data" in worker.stderr, timeout=120)
    async with await hardwon.connect() as client:
        assert (await client.recover()).runs == [run.id]
        await (run := await client.get(run.id)).send("go")
        assert (await run.outcome()).status == "completed"
    assert project.ledger() == ["pay Ada"]


async def test_a_cancellation_that_no_worker_carried_out_survives_temporals_data(own_temporal):
    project, worker = own_temporal, own_temporal.worker()
    async with await hardwon.connect() as client:
        recovered, resumed = runs = [await client.start(who, chain=PAYS_LATER) for who in ("Ada", "Bo")]
        for run in runs:
            await soon(run.waits)
        worker.kill()
        for run in runs:
            await run.send("go")
            await run.cancel()
    await asyncio.to_thread(lose_data, project.stack)
    assert project.json("resume", resumed.id, status=1)["status"] == "cancelled"
    assert project.json("recover")["runs"] == []
    assert project.json("show", recovered.id)["status"] == "cancelled" and not project.ledger()


def test_commands_that_find_nothing_point_at_a_mistyped_store(project, tmp_path):
    for command in (["recover"], ["rebuild"], ["retry", "--since", "1d"]):
        assert "check HARDWON_STORE" in project.cli(*command, HARDWON_STORE=str(tmp_path / "typo")).stderr
    assert "s3://bucket/prefix" in project.cli("recover", status=2, HARDWON_STORE="s3:/bucket").stderr
    (tmp_path / "file").touch()
    assert "workers   unknown" in project.cli("status", HARDWON_STORE=str(tmp_path / "file")).stdout
