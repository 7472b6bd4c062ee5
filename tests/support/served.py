"""A worker in the test's own process, with a client for it. It starts faster than `hardwon worker`."""

import asyncio
import time
from contextlib import asynccontextmanager, nullcontext

import hardwon
from hardwon.activities.definitions import Activities
from hardwon.settings.loading import load_settings
from hardwon.worker.main import worker_lifecycle
from hardwon.worker.services import Services
from hardwon.worker.task_queues import serve
from hardwon.worker.wiring import open_runtime, project_tools


@asynccontextmanager
async def served(project, *tools, keep_house=False, listed=False):
    """With `listed`, the worker takes part in deploys as `hardwon worker` does."""
    settings = load_settings(project.folder)
    async with (
        await hardwon.connect(project.folder) as client,
        open_runtime(Services(settings), client.temporal, project_tools(settings, tools)) as runtime,
        worker_lifecycle(client.temporal, runtime, project.name) if listed else nullcontext(),
        serve(client.temporal, Activities(runtime), project.name, keep_house=keep_house),
    ):
        yield client


async def finish(client, request="Do the job", **options):
    return await (await client.start(request, **options)).outcome()


async def soon(condition, timeout=60):
    """Return the value of a condition, plain or async, once it is true."""
    deadline = time.monotonic() + timeout
    while True:
        value = condition()
        if value := await value if asyncio.iscoroutine(value) else value:
            return value
        assert time.monotonic() < deadline, "the condition never held"
        await asyncio.sleep(0.05)


async def histories(client, result):
    """Return an execution's histories, one for each continue-as-new, oldest first."""
    handle = client.temporal.get_workflow_handle(result.workflow_id)
    run, found = (await handle.describe()).raw_info.first_run_id, []
    while run:
        found.append(await client.temporal.get_workflow_handle(result.workflow_id, run_id=run).fetch_history())
        run = found[-1].events[-1].workflow_execution_continued_as_new_event_attributes.new_execution_run_id
    return found


def history_bytes(history):
    return b"".join(event.SerializeToString() for event in history.events)
