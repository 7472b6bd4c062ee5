"""A run that waits costs a worker neither memory nor a share of its housekeeping."""

import gc

from hardwon.worker import housekeeping, idle_runs
from hardwon.workflows.run_context import RunContext
from support.chains import chain
from support.served import served, soon

WAITS = chain(("payment", {"wait": "paid"}))


async def test_a_waiting_run_leaves_the_workers_memory_and_still_wakes(project, monkeypatch):
    def in_memory():
        gc.collect()
        states = [getattr(each, "state", None) for each in gc.get_objects() if type(each) is RunContext]
        return any(state and state.run.execution == handle.id for state in states)

    async with served(project) as client:
        with monkeypatch.context() as patient:
            patient.setattr(idle_runs, "IDLE_AFTER", 3600)
            handle = await client.start("x", chain=WAITS)
            await soon(handle.waits)
            await soon(in_memory)
        monkeypatch.setattr(idle_runs, "IDLE_AFTER", 0.1)
        await soon(lambda: not in_memory())
        await handle.send("paid", "yes")
        assert (await handle.result()).answer == "yes"


async def test_a_terminated_run_is_noticed_without_listing_the_runs_that_wait(project, monkeypatch):
    comparisons = []

    async def as_if_many_wait(client, runtime):
        comparisons.append(1)
        return 10_000

    monkeypatch.setattr(housekeeping, "reconcile_runs", as_if_many_wait)
    monkeypatch.setattr(housekeeping, "_INTERVAL", 0.2)
    async with served(project, keep_house=True) as client:
        handle = await client.start("x", chain=WAITS)
        await soon(handle.waits)
        await client.temporal.get_workflow_handle(handle.workflow_id).terminate()
        await soon(lambda: project.nodes("chain_execution", errorType="Terminated"))
    assert len(comparisons) == 1
