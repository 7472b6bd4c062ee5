"""The work of finding a run, and of housekeeping, must not grow with the number of other runs."""

import asyncio
import time

import hardwon
from hardwon.client.inputs import build_input
from hardwon.core import ids
from hardwon.settings.loading import load_settings
from hardwon.temporal import lookup
from hardwon.worker import housekeeping
from hardwon.worker.services import Services
from hardwon.worker.wiring import open_runtime, project_tools
from support.chains import chain
from support.served import served, soon


async def is_listed(client, handle):
    return [run async for run in client.temporal.list_workflows(f"WorkflowId = '{handle.workflow_id}'")]


async def test_a_queued_run_is_found_without_reading_the_other_runs(project, monkeypatch):
    async with await hardwon.connect() as client:
        monkeypatch.setattr(client.journal, "executions", None)  # calling either of these fails the test
        monkeypatch.setattr(client.journal, "open_executions", None)
        for skew in (0, 20):
            execution = ids.execution_id(time.time() - skew, f"{project.name}-{skew}")
            queued = await client.submit(build_input("Go", {}), execution, f"{project.name}-{skew}", project.name)
            await soon(lambda queued=queued: is_listed(client, queued))
            assert (await client.get(execution)).workflow_id == queued.workflow_id
            await client.temporal.get_workflow_handle(queued.workflow_id).terminate()


async def test_housekeeping_does_not_read_the_whole_queue_to_find_one_open_run(project, monkeypatch):
    async with served(project) as client:
        await soon((await client.start("Go", chain=chain(("a", {"wait": "paid"})))).waits)
    read, read_memo = [], lookup.read_memo
    settings = load_settings(project.folder)
    async with (
        await hardwon.connect() as client,
        open_runtime(Services(settings), client.temporal, project_tools(settings)) as runtime,
    ):
        queued = await asyncio.gather(*(client.start("Go") for _ in range(20)))
        for handle in queued:
            await soon(lambda handle=handle: is_listed(client, handle))
        monkeypatch.setattr(lookup, "read_memo", lambda run: read.append(run.id) or read_memo(run))
        assert await housekeeping.reconcile_runs(client.temporal, runtime) == 1
        assert len(read) < len(queued)
        await asyncio.gather(*(client.temporal.get_workflow_handle(run.workflow_id).terminate() for run in queued))
