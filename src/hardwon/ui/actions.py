"""The dashboard's actions on runs: giving input, cancelling, retrying and forking."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from datetime import timedelta
from typing import Any

from temporalio.client import Client as TemporalClient
from temporalio.service import RPCError

from hardwon.client import retries
from hardwon.client.client import Client
from hardwon.client.handle import RunHandle
from hardwon.client.inputs import ForkOptions, is_path
from hardwon.core import queues
from hardwon.core.inputs import RetryInput
from hardwon.core.position import RUN_END, RUN_START
from hardwon.core.records import RunEnd, RunStart
from hardwon.core.result import Result
from hardwon.errors import HardwonError, UsageError
from hardwon.graph.connection import Row
from hardwon.journal.journal import Journal, RunJournal
from hardwon.journal.locks import RunLocks
from hardwon.journal.threads import retry_of
from hardwon.runner.foreground import Foreground
from hardwon.settings.loading import FILE
from hardwon.ui.run_search import Search
from hardwon.views.listing import DEFAULT_FIELDS
from hardwon.views.queued import queued_rows
from hardwon.views.workflow_state import WorkflowState, read_workflow_state
from hardwon.worker.services import Services

_START_TIMEOUT = 5.0
_HEALTH_TIMEOUT = timedelta(seconds=5)
_POLL = 0.05

log = logging.getLogger("hardwon")


class RunActions:
    """Carries out actions through Temporal, and serves in this process the runs that no worker would take."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._started_at = time.time()
        self._temporal: TemporalClient | None = None
        self._served: dict[asyncio.Task[Any], Foreground] = {}

    def serving(self) -> list[str]:
        """Return the ids of the runs that this process is serving. They are paused when it stops."""
        return [foreground.serving for foreground in self._served.values() if foreground.serving]

    async def give(self, execution: str, send: Callable[[RunHandle], Awaitable[object]]) -> None:
        """Give a run an answer or an event, by calling `send` with the run's handle."""
        async with await self._client() as client:
            await send(await client.get(execution))

    async def cancel(self, execution: str) -> None:
        async with await self._client() as client:
            handle = await client.get(execution)
            if end := await client.journal.run(handle.id).get(RUN_END, RunEnd):
                raise HardwonError(f"{handle.id} has ended ({end.status}), so there is nothing to cancel.")
            await handle.cancel()
        if RunLocks(self._services.settings).is_paused(handle.id):  # no other process would carry out the cancellation
            foreground = Foreground(self._services)
            self._serve(foreground, foreground.cancel(handle.id))

    async def fork(self, origin: str, step: str, options: ForkOptions) -> str:
        """Start a fork, and return its id. It runs on the workers if its origin did, and otherwise in this process."""
        if isinstance(chain := options.get("chain"), str) and is_path(chain):
            raise UsageError("Name one of the project's chains. For a file, use `hardwon fork --chain FILE`.")
        async with await self._client() as client:
            on_workers = (await client.get(origin)).task_queue == client.project
            if on_workers:
                handle = await client.fork(origin, step, **options)
            else:
                handle = await self._start_here("fork", lambda here: here.fork(origin, step, **options))
            await self._wait_until_started(client, handle)
            return handle.id

    async def retry(self, failed: RunStart) -> str:
        """Retry a run or its failed items, and return the retry's id. If there is a retry already, return that one.

        The workers take the retry, as with `hardwon retry`. Only a failed foreground run is retried in this process.
        """
        async with await self._client() as client:
            if retry := await retry_of(client.journal, failed.execution):
                return retry
            end = await client.journal.run(failed.execution).get(RUN_END, RunEnd)
            was_foreground = await retries.served_on(client, failed) == queues.foreground(
                client.project, failed.execution
            )
            if was_foreground and end and end.status == "failed":
                handle = await self._start_here("resume", lambda here: here.resume(failed.execution))
            elif await client.retry(failed.execution, dry_run=True):
                handle = await retries.submit(client, failed, RetryInput(retry=failed.execution, items=True))
            else:
                raise HardwonError(f"{failed.execution} has no failure that a retry could take over. Fork it instead.")
            await self._wait_until_started(client, handle)
            return handle.id

    async def outside_journal(self, execution: str) -> tuple[Result | None, WorkflowState]:
        """Return what Temporal knows of a run that is not in the journal. It has no result while it is queued."""
        async with await self._client() as client:
            handle = await client.get(execution)
            state = await read_workflow_state(client.temporal, client.journal.run(execution), handle.workflow_id)
            return await handle.ended(), state

    async def temporal_outage(self) -> str | None:
        """Return why Temporal cannot be reached, or None if it can."""
        try:
            await (await self._connected()).service_client.check_health(retry=False, timeout=_HEALTH_TIMEOUT)
        except HardwonError as error:
            return str(error)
        except RPCError:
            return "Temporal does not answer. Start it with `hardwon up`, or check TEMPORAL_ADDRESS."
        return None

    async def workflow_state(self, run: RunJournal, start: RunStart) -> WorkflowState:
        """Return what Temporal knows of an unfinished run, or nothing if Temporal cannot be reached."""
        with suppress(HardwonError, RPCError):
            return await read_workflow_state(await self._connected(), run, start.workflow_id)
        return WorkflowState()

    async def queued(self, journal: Journal, search: Search, limit: int) -> list[Row]:
        """Return the newest queued runs that match a search, or none if Temporal cannot be reached."""
        found: list[Row] = []
        with suppress(HardwonError, RPCError):
            async for row in queued_rows(await self._connected(), journal):
                if search.matches(row := DEFAULT_FIELDS | row):
                    found.append(row)
                if len(found) == limit:
                    break
        return found

    async def _start_here(self, command: str, start: Callable[[Foreground], Coroutine[Any, Any, Result]]) -> RunHandle:
        """Start a run that this process serves, as the CLI's `command` would."""
        settings = self._services.settings
        for path in (settings.root / name for name in (FILE, ".env", *settings.file.tools)):
            if path.is_file() and path.stat().st_mtime > self._started_at:
                raise UsageError(
                    f"{path.name} has changed since the dashboard began. Restart it, or use `hardwon {command}`."
                )
        started: asyncio.Future[RunHandle] = asyncio.get_running_loop().create_future()

        async def attend(handle: RunHandle) -> None:
            started.set_result(handle)

        foreground = Foreground(self._services, attend=attend)
        task = self._serve(foreground, start(foreground))
        await asyncio.wait([started, task], return_when=asyncio.FIRST_COMPLETED)
        if not started.done():
            raise HardwonError(f"The run ended at once, as {task.result().id}. `hardwon show` says why.")
        return started.result()

    async def _wait_until_started(self, client: Client, handle: RunHandle) -> None:
        """Wait briefly for a run to start. If a worker refuses its input, raise the error so that the form shows it."""
        run, ending = client.journal.run(handle.id), asyncio.create_task(handle.outcome())
        try:
            for _ in range(int(_START_TIMEOUT / _POLL)):
                has_ended = (await asyncio.wait([ending], timeout=_POLL))[0]
                if await run.get(RUN_START, RunStart):
                    return
                if has_ended and (error := ending.result().error):
                    raise UsageError(error.message)
        finally:
            ending.cancel()

    def _serve(self, foreground: Foreground, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        """Run a Foreground's work in a background task. If the work fails, log how to resume its run."""

        def finished(task: asyncio.Task[Any]) -> None:
            del self._served[task]
            if not task.cancelled() and (error := task.exception()) and foreground.serving:
                log.warning("%s Go on with: hardwon resume %s", error, foreground.serving)

        task = asyncio.create_task(work)
        self._served[task] = foreground
        task.add_done_callback(finished)
        return task

    async def _client(self) -> Client:
        return Client(self._services, await self._connected())

    async def _connected(self) -> TemporalClient:
        self._temporal = self._temporal or await self._services.connect_temporal()
        return self._temporal
