"""A run whose workflow is started again from its journal."""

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
