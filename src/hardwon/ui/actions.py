"""The dashboard's actions on runs: giving input, cancelling and forking."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from temporalio.client import Client as TemporalClient

from hardwon.client.client import Client
from hardwon.client.handle import RunHandle
from hardwon.client.inputs import ForkOptions, is_path
from hardwon.core.position import RUN_END, RUN_START
from hardwon.core.records import RunEnd, RunStart
from hardwon.core.result import Result
from hardwon.errors import HardwonError, UsageError
from hardwon.journal.locks import RunLocks
from hardwon.runner.foreground import Foreground
from hardwon.settings.loading import FILE
from hardwon.worker.services import Services

_START_TIMEOUT = 5.0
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

    async def give(self, execution: str, give: Callable[[RunHandle], Awaitable[object]]) -> None:
        """Give a run an answer or an event."""
        async with await self._client() as client:
            await give(await client.get(execution))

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
            handle = await (
                client.fork(origin, step, **options) if on_workers else self._fork_here(origin, step, options)
            )
            await self._wait_until_started(client, handle)
            return handle.id

    async def result_from_temporal(self, execution: str) -> Result | None:
        """Return the result of a run that is not in the journal, or None if it is still waiting for a worker."""
        async with await self._client() as client:
            return await (await client.get(execution)).ended()

    async def _fork_here(self, origin: str, step: str, options: ForkOptions) -> RunHandle:
        settings = self._services.settings
        for path in (settings.root / name for name in (FILE, ".env", *settings.file.tools)):
            if path.is_file() and path.stat().st_mtime > self._started_at:
                raise UsageError(
                    f"{path.name} has changed since the dashboard began. Restart it, or use `hardwon fork`."
                )
        started: asyncio.Future[RunHandle] = asyncio.get_running_loop().create_future()

        async def attend(handle: RunHandle) -> None:
            started.set_result(handle)

        foreground = Foreground(self._services, attend=attend)
        task = self._serve(foreground, foreground.fork(origin, step, **options))
        await asyncio.wait([started, task], return_when=asyncio.FIRST_COMPLETED)
        if not started.done():
            raise HardwonError(f"The fork ended at once, as {task.result().id}. `hardwon show` says why.")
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
        def finished(task: asyncio.Task[Any]) -> None:
            del self._served[task]
            if not task.cancelled() and (error := task.exception()) and foreground.serving:
                log.warning("%s Go on with: hardwon resume %s", error, foreground.serving)

        task = asyncio.create_task(work)
        self._served[task] = foreground
        task.add_done_callback(finished)
        return task

    async def _client(self) -> Client:
        self._temporal = self._temporal or await self._services.connect_temporal()
        return Client(self._services, self._temporal)
