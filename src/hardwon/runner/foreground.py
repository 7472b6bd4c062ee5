"""Runs a chain in the calling process.

The run gets a task queue of its own, so that only this process's keys and tools are used.
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any, Unpack

from temporalio.client import WorkflowExecutionDescription, WorkflowExecutionStatus
from temporalio.service import RPCError

from hardwon.activities import snapshot
from hardwon.activities.definitions import Activities
from hardwon.activities.run_init import RunInitializer
from hardwon.activities.runtime import Runtime
from hardwon.chains.lint import Known
from hardwon.client import retries
from hardwon.client.client import Client
from hardwon.client.handle import RunHandle
from hardwon.client.inputs import ForkOptions, RunOptions, build_fork, build_input, check_id
from hardwon.core import queues
from hardwon.core.inputs import AnyInput, RetryInput, RunInput
from hardwon.core.position import RUN_END, RUN_START
from hardwon.core.records import RunEnd, RunStart
from hardwon.core.result import Result
from hardwon.errors import HardwonError, RunNotFound, UsageError
from hardwon.functions.loading import with_references
from hardwon.journal import waits
from hardwon.journal.journal import Listener
from hardwon.journal.locks import RunLocks
from hardwon.journal.threads import ThreadRecord, require_scope
from hardwon.runner import takeover
from hardwon.settings import models
from hardwon.temporal import endings, held_tasks, lookup, lost_runs
from hardwon.temporal.launch import new_execution_id
from hardwon.tools.definition import AnyTool, LibraryTool
from hardwon.tools.loading import Declared, Toolbox
from hardwon.worker import housekeeping
from hardwon.worker.services import Services
from hardwon.worker.task_queues import serve
from hardwon.worker.wiring import all_tools, open_runtime, project_tools

WaitHandler = Callable[[RunHandle], Coroutine[Any, Any, None]]

_CANCEL_WAIT = 15
"""Seconds for which `cancel` waits for a worker to end the run."""


class Foreground:
    """Starts, resumes and cancels runs, and acts as their worker.

    `serving` is the execution that this process is working on, which an interruption would pause.
    """

    def __init__(
        self,
        services: Services,
        tools: Iterable[Declared | LibraryTool] = (),
        listener: Listener | None = None,
        attend: WaitHandler | None = None,
        *,
        is_chat: bool = False,
    ) -> None:
        """`attend` is a coroutine function that runs beside each served run and answers what the run waits for.

        With `is_chat`, no run's id is reported, and `attend` also runs beside a run that a worker serves.
        """
        self._is_chat = is_chat
        self._attend = attend
        self.serving: str | None = None
        self._services = services
        self._settings = services.settings
        self._more_tools = tools
        self._listener = listener
        self._locks = RunLocks(services.settings)
        self._loaded_toolbox: Toolbox | None = None
        self._tool_table: dict[str, AnyTool] | None = None

    async def run(self, request: str, id: str | None = None, **options: Unpack[RunOptions]) -> Result:
        """Run a chain to its end. Mistakes in the input, the chain and the settings are reported before it starts."""
        check_id(id)
        self._more_tools = with_references([options.get("chain")], self._more_tools)
        given = build_input(request, options, await self._known())
        if given.continues:
            await self._services.start()  # checking a follow-up needs Temporal, to find the run that it continues
        else:
            await self._prepare(given)
        async with await self._connect() as client:
            if given.continues:
                return await self._start(client, await self._prepare(await client.pinned(given)), id)
            return await self._start(client, given, id)

    async def fork(self, id: str, step: str, **options: Unpack[ForkOptions]) -> Result:
        """Fork an ended run at a step, and run the fork to its end."""
        async with AsyncExitStack() as stack:
            stack.push_async_callback(self._toolbox.close)  # checking the input starts the MCP servers
            given = build_fork(id, step, options, await self._known())
            await self._services.start()
            client = await stack.enter_async_context(await self._connect())
            return await self._start(client, await self._prepare(await client.pinned(given)), None)

    async def resume(self, id: str, model: str | None = None) -> Result:
        """Continue a paused run, or retry a failed one. If the run was already retried, its latest retry is resumed."""
        await self._services.start()
        async with await self._connect() as client:
            handle = await retries.latest_retry(client, await client.get(id))
            if lost := await lost_runs.find(client.temporal, run := client.journal.run(handle.id)):
                if await lost_runs.restart(client.temporal, run, lost, self._locks):
                    self._services.report(f"Temporal has lost {handle.id}, so it goes on from its journal.")
                handle = await client.get(handle.id)
            if await self._running(client, handle):
                if model:
                    raise UsageError("--model is for a failed run. One that has not ended keeps its model.")
                return await self._join(client, handle)
            result = await handle.outcome()
            return await self._retry(client, handle, model) if result.status == "failed" else result

    async def paused(self) -> list[str]:
        """Return the project's paused runs from this machine, oldest first."""
        if not (candidates := self._locks.paused()):
            return []
        await self._services.start()
        async with await self._connect() as client:
            for execution in list(candidates):
                try:
                    ended = not await self._running(client, handle := await client.get(execution))
                except RunNotFound:
                    candidates.remove(execution)
                    continue
                if ended and not await lost_runs.find(client.temporal, client.journal.run(execution)):
                    candidates.remove(execution)
                    if handle.task_queue:
                        self._locks.forget(execution)
        return candidates

    async def cancel(self, id: str) -> Result | None:
        """Cancel a run and return its result, or None if no worker has acted on the cancellation in time."""
        await self._services.start()
        async with await self._connect() as client:
            handle = await client.get(id)
            if await self._running(client, handle):
                await handle.cancel()
                if self._is_foreground(handle):
                    return await self._join(client, handle)
            elif await lost_runs.find(client.temporal, client.journal.run(handle.id)):
                await handle.cancel()
                self._locks.forget(handle.id)
            with suppress(TimeoutError):
                return await asyncio.wait_for(handle.outcome(), _CANCEL_WAIT)
            return None

    @property
    def _toolbox(self) -> Toolbox:
        if self._loaded_toolbox is None:
            self._loaded_toolbox = project_tools(self._settings, self._more_tools)
        return self._loaded_toolbox

    async def _tools(self) -> dict[str, AnyTool]:
        """Return every tool by name, for checking inputs. The first call starts the MCP servers."""
        if self._tool_table is None:
            self._tool_table = await all_tools(self._settings, self._toolbox)
        return self._tool_table

    async def _known(self) -> Known:
        return snapshot.known(self._settings, await self._tools())

    async def _prepare(self, given: AnyInput) -> AnyInput:
        """Check an input, and start the services that it needs."""
        journal, previous = self._services.open_journal(), None
        if isinstance(given, RunInput) and (thread := await ThreadRecord.of_input(journal, given)):
            require_scope(given, previous := await thread.latest())
            if previous and await (last := journal.run(previous.execution)).get(RUN_END, RunEnd) is None:
                if all(wait.kind != "question" for wait in await waits.waiting(last)):
                    self._services.report(f"The thread's last message, {previous.execution}, has not ended yet.")
            elif await thread.has_queued_messages() and (queue := await thread.queue()):
                self._services.report(f"The thread's message {queue[0]} comes first, and has not begun yet.")
        resolved = await RunInitializer(journal, self._settings, await self._tools()).resolve(given, previous)
        await self._services.start(model=models.any_local(resolved.models.values()))
        return given

    async def _connect(self) -> Client:
        return Client(self._services, await self._services.connect_temporal())

    async def _start(self, client: Client, given: AnyInput, id: str | None) -> Result:
        """Start a run and serve it. If `id` belongs to an earlier start of the same request, join that run."""
        async with self._runtime(client, self._toolbox) as runtime:
            await runtime.endpoints.open_default()  # this is slow, and must not count towards the run's duration
            execution = new_execution_id()
            with self._locks.hold(execution):
                try:
                    handle = await client.submit(given, execution, id, self._locks.queue(execution))
                except UsageError:
                    self._locks.forget(execution)
                    raise
                if handle.id == execution:
                    return await self._serve(client, runtime, handle)
            self._locks.forget(execution)
        return await self._join(client, handle)

    async def _retry(self, client: Client, failed: RunHandle, model: str | None) -> Result:
        """Retry a failed run and wait for it. A worker's run is retried by a worker, with its keys and tools."""
        async with self._runtime(client, Toolbox()) as runtime:
            await housekeeping.reconcile_run(client.temporal, runtime, failed.id)
        if (start := await client.journal.run(failed.id).get(RUN_START, RunStart)) is None:
            advice = "It is not in the journal here, so it has no turn to go on from. Run it anew."
            raise HardwonError(f"{(await failed.outcome()).summary}\n{advice}")
        given = RetryInput(retry=failed.id, model=model)
        if queues.is_private(client.project, await retries.served_on(client, start)):
            return await self._start(client, await self._prepare(given), await retries.workflow_id(client, start))
        retry = await retries.submit(client, start, given)
        self._services.report(f"Run {retry.id}")
        return await self._join(client, retry)

    async def _join(self, client: Client, handle: RunHandle) -> Result:
        """Wait for a run that was started earlier. If the run is paused or becomes paused, serve it in this process."""
        waiting, reported = asyncio.create_task(handle.outcome()), False
        if self._is_chat and self._attend and not self._is_foreground(handle):
            attending = asyncio.create_task(self._attend(handle))
            waiting.add_done_callback(lambda _: attending.cancel())
        try:
            while self._is_foreground(handle) and not waiting.done():
                with self._locks.hold(handle.id) as free:
                    if free and (run := await self._running(client, handle)):
                        return await self._take_over(client, handle, run)
                    if free:
                        self._locks.forget(handle.id)
                        break
                if not reported:
                    self._services.report(f"Another process is serving {handle.id}. Waiting for it.")
                reported = True
                await asyncio.wait([waiting], timeout=1)
            if not self._is_foreground(handle) and await self._running(client, handle):
                server = queues.server_of(client.project, handle.task_queue)
                self._services.report(
                    f"{handle.id} is on the queue {handle.task_queue}. Waiting for `hardwon {server}`."
                )
            return await waiting
        finally:
            waiting.cancel()

    async def _take_over(self, client: Client, handle: RunHandle, run: WorkflowExecutionDescription) -> Result:
        """Serve a paused run, after checking that the settings still match those that it began with."""
        closing = endings.is_cancelled(run)
        start = await client.journal.run(handle.id).get(RUN_START, RunStart)
        if start is None and (await lookup.read_memo(run)).store:
            raise UsageError(
                f"{handle.id} is not in the journal at {self._settings.store}. Set HARDWON_STORE as it was."
            )
        if start and not closing:
            takeover.check_same(start, self._settings, await self._tools())
            await self._services.start(model=models.any_local(start.models.values()))
        async with self._runtime(client, Toolbox() if closing else self._toolbox) as runtime:
            runtime.closing = closing
            await held_tasks.release(client.temporal, run)
            return await self._serve(client, runtime, handle)

    async def _serve(self, client: Client, runtime: Runtime, handle: RunHandle) -> Result:
        """Act as the run's worker until the run ends."""
        local = self._services.temporal_is_local
        self.serving = handle.id
        if not self._is_chat:
            self._services.report(f"Run {handle.id}")
        async with serve(client.temporal, Activities(runtime), handle.task_queue, keep_house=local) as serving:
            if local:
                with suppress(RPCError, UsageError):
                    await housekeeping.ensure_schedule(client.temporal, runtime, update=False)
            attending = asyncio.create_task(self._attend(handle)) if self._attend else None
            try:
                result = await serving.until(handle.outcome())
            finally:
                if attending:
                    attending.cancel()
            self.serving = None
            self._locks.forget(handle.id)
            await housekeeping.finalize_run(client.temporal, runtime, handle.id)
        return result

    @asynccontextmanager
    async def _runtime(self, client: Client, toolbox: Toolbox) -> AsyncIterator[Runtime]:
        async with open_runtime(self._services, client.temporal, toolbox) as runtime:
            runtime.journal.listeners += filter(None, [self._listener])
            yield runtime

    def _is_foreground(self, handle: RunHandle) -> bool:
        return handle.task_queue == self._locks.queue(handle.id)

    async def _running(self, client: Client, handle: RunHandle) -> WorkflowExecutionDescription | None:
        run = await lookup.newest_run(client.temporal, handle.workflow_id, handle.id)
        return run if run and run.status == WorkflowExecutionStatus.RUNNING else None
