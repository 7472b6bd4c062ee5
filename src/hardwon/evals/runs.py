"""Starts, finds and waits for the runs of an eval or a batch. Each has a fixed workflow id, so none is made twice."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable
from contextlib import asynccontextmanager, suppress
from typing import Any

from cachetools import LRUCache
from temporalio.service import RPCError

from hardwon.activities.definitions import Activities
from hardwon.activities.runtime import Runtime
from hardwon.client.client import Client
from hardwon.client.handle import RunHandle
from hardwon.core import evals, queues
from hardwon.core.failures import FailureKind
from hardwon.core.inputs import AnyInput, RetryInput
from hardwon.core.position import RETRIED, RUN_END, RUN_START
from hardwon.core.records import Retried, RunEnd, RunStart, Usage
from hardwon.core.result import Result, milliseconds
from hardwon.errors import HardwonError, RunNotFound, UsageError
from hardwon.evals.progress import Watch
from hardwon.journal.evals import EvalJournal
from hardwon.journal.locks import RunLocks
from hardwon.journal.threads import retry_of
from hardwon.journal.waits import announcer
from hardwon.runner.foreground import WaitHandler
from hardwon.temporal import held_tasks, lookup
from hardwon.temporal.launch import initial_memo, launch, new_execution_id
from hardwon.tools.definition import AnyTool, LibraryTool, Lifespan
from hardwon.tools.loading import Toolbox
from hardwon.worker import housekeeping
from hardwon.worker.services import Services
from hardwon.worker.task_queues import Serving, serve
from hardwon.worker.wiring import open_runtime

_REMEMBERED = 10_000


class Job:
    """An eval or a batch that runs in this process.

    `serving` is the id of the one that an interruption would pause. `how_to_go_on` ends the sentence that tells the
    user what to do then.
    """

    def __init__(
        self,
        services: Services,
        how_to_go_on: str,
        watch: Watch | None = None,
        tools: Iterable[AnyTool | LibraryTool | Lifespan] = (),
        attend: WaitHandler | None = None,
    ) -> None:
        self.serving: str | None = None
        self._services = services
        self._how_to_go_on = how_to_go_on
        self._watch = watch or (lambda total, finished, so_far: None)
        self._more_tools = tools
        self._attend = attend
        self._locks = RunLocks(services.settings)


@asynccontextmanager
async def connected(services: Services, toolbox: Toolbox, *, model: bool) -> AsyncIterator[tuple[Client, Runtime]]:
    """Start the local stack, with the local model if `model`, and yield a client and the runtime of a worker."""
    await services.start(model=model)
    async with (
        Client(services, await services.connect_temporal()) as client,
        open_runtime(services, client.temporal, toolbox) as runtime,
    ):
        runtime.journal.listeners.append(announcer(services.report))
        yield client, runtime


class Runs:
    """The runs of one eval or batch, which this process serves on a task queue of their own."""

    def __init__(self, client: Client, runtime: Runtime, id: str, attend: WaitHandler | None = None) -> None:
        self.client = client
        self.runtime = runtime
        self.record = EvalJournal(client.journal, id)
        self.failed_here = LRUCache[str, bool](_REMEMBERED)
        """The newest runs that this process both started and saw fail."""
        self._queue = queues.eval_runs(client.project, id)
        self._attend = attend

    @asynccontextmanager
    async def served(self, interrupted: Iterable[str]) -> AsyncIterator[Serving]:
        """Act as the runs' worker during the block. `interrupted` names the workflows that an earlier process left."""
        temporal, local = self.client.temporal, self.client.services.temporal_is_local
        own_queues = (self._queue, queues.foreground(self.client.project, self.record.id))
        for id in interrupted:
            if (run := await lookup.describe(temporal, id)) and run.task_queue in own_queues:
                await held_tasks.release(temporal, run)
        async with serve(temporal, Activities(self.runtime), self._queue, keep_house=local) as serving:
            if local:
                with suppress(RPCError, UsageError):
                    await housekeeping.ensure_schedule(temporal, self.runtime, update=False)
            yield serving

    async def find(self, id: str) -> RunHandle | None:
        """Return the run that has a workflow id or, if anyone has retried that run, the latest retry."""
        temporal, journal = self.client.temporal, self.client.journal
        if run := await lookup.describe(temporal, id):
            memo = await lookup.read_memo(run)
            handle = RunHandle(memo.execution, id, run.task_queue, temporal, journal, run.run_id)
            if memo.retry and run.close_time and not await self.start_of(handle.id):
                with suppress(RunNotFound):  # this retry was refused, so the run that it was to retry counts
                    handle = await self.client.get(memo.retry)
        elif start := await journal.run_with_id(id):
            handle = await self.client.get(start.execution)
        else:
            return None
        with suppress(RunNotFound):
            while retry := await retry_of(journal, handle.id):
                handle = await self.client.get(retry)
        return handle

    async def start(self, given: AnyInput, id: str, *, reuse_id: bool = False) -> Result:
        """Start a run, and wait for its result. Raises HardwonError if the eval or batch was cancelled."""
        await self.raise_if_cancelled()
        temporal, journal, execution = self.client.temporal, self.client.journal, new_execution_id()
        memo = initial_memo(given, self.client.services.settings.file.scope)
        await self.record.mark_open(id)
        run = await launch(temporal, journal, given, execution, id, self._queue, memo, by_journal=True, again=reuse_id)
        handle = RunHandle(execution, id, self._queue, temporal, journal, run) if run else await self.find(id)
        assert handle
        result = await self.outcome(handle, id)
        if result.error:
            self.failed_here[execution] = True
        return result

    async def retry(self, failed: Result, id: str) -> Result:
        """Retry a failed run from its last good turn. If someone else retries it first, wait for their retry."""
        successor = await self.client.journal.run(failed.id).get(RETRIED, Retried, fresh=True)
        if successor and successor.superseded:
            self.client.services.report(f"{failed.id} is not retried, because its thread has gone on.")
            return failed
        result = await self.start(RetryInput(retry=failed.id), id)
        if await self.start_of(result.id):
            return result
        latest = await self.find(id)
        if latest and latest.id != failed.id:
            return await self.outcome(latest, id)
        self.client.services.report(f"{failed.id} cannot be retried. {result.error and result.error.message}")
        return failed

    async def outcome(self, handle: RunHandle, id: str) -> Result:
        """Wait for the run that was found or started under `id`, and see that its record is complete."""
        if handle.task_queue != self._queue and not await handle.ended():
            self.client.services.report(f"Waiting for {handle.id}, a retry on the queue {handle.task_queue}.")
        attending = asyncio.create_task(self._attend(handle)) if self._attend else None
        try:
            result = await handle.outcome()
        finally:
            if attending:
                attending.cancel()
        await housekeeping.finalize_run(self.client.temporal, self.runtime, handle.id)
        await self.record.mark_closed(id)
        return result

    async def start_of(self, execution: str) -> RunStart | None:
        """Return a run's start, or None if the run was refused or has been erased."""
        return await self.client.journal.run(execution).get(RUN_START, RunStart, fresh=True)

    async def spent(self, result: Result) -> tuple[Usage, int]:
        """Return the usage and the milliseconds of a run, including those of the runs that it retried."""
        parts = [Usage.model_validate(vars(result.usage) | {"cost": result.cost})]
        took, journal = result.duration_ms, self.client.journal
        start = await journal.run(result.id).get(RUN_START, RunStart)
        while start and start.derived_from:
            origin = journal.run(start.derived_from)
            start, end = await origin.get(RUN_START, RunStart), await origin.get(RUN_END, RunEnd)
            if start and end:
                parts.append(end.usage)
                took += milliseconds(start.time, end.time)
        return Usage.sum(parts), took

    async def raise_if_cancelled(self) -> None:
        if (ending := await self.record.ending()) and ending.status == "cancelled":
            raise HardwonError(f"The {evals.kind_of(self.record.id)} was cancelled.")


async def in_parallel(work: Callable[[int], Awaitable[None]], numbers: Iterable[int], at_once: int) -> None:
    """Do the work for each number, in order and a few at a time. The first exception stops all of it."""
    shared = iter(numbers)

    async def work_through_numbers() -> None:
        for number in shared:
            await work(number)

    await together(*(work_through_numbers() for _ in range(at_once)))


async def together(*coroutines: Coroutine[Any, Any, None]) -> None:
    """Run coroutines at the same time. The first exception cancels the others, and is raised by itself."""
    try:
        async with asyncio.TaskGroup() as group:
            for coroutine in coroutines:
                group.create_task(coroutine)
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None


def error_type(result: Result) -> str | None:
    """Return the type of a run's failure, or None if the run completed."""
    if result.status == "completed":
        return None
    return result.error.type if result.error else FailureKind.CANCELLED
