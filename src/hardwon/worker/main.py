"""A long-running worker for a project's queue."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress

from temporalio.client import Client
from temporalio.service import RPCError

from hardwon.activities import deploys, snapshot
from hardwon.activities.definitions import Activities
from hardwon.activities.runtime import Runtime
from hardwon.core import payloads
from hardwon.core.memo import wait_reason
from hardwon.core.position import Position
from hardwon.core.records import Ask, AttemptError, Record, RunEnd, RunStart
from hardwon.errors import UsageError
from hardwon.journal import workers
from hardwon.settings import models, telemetry
from hardwon.temporal import schedules
from hardwon.util.threads import in_thread
from hardwon.worker import failover, housekeeping, store_check
from hardwon.worker.health import Health
from hardwon.worker.services import Services
from hardwon.worker.task_queues import serve
from hardwon.worker.wiring import open_runtime, project_tools

_BACKLOG_EVERY = 5.0
_METRICS_FLUSH_WAIT = 2.0

log = logging.getLogger("hardwon")


async def run_worker(services: Services, stop: asyncio.Event, health: Health | None = None) -> None:
    """Serve the project's queue until `stop` is set, then let the calls in flight finish."""
    settings, health = services.settings, health or Health()
    toolbox, drain = project_tools(settings), settings.file.worker.drain
    try:
        local = models.any_local([models.resolve(settings, settings.model)])
    except UsageError as error:
        log.warning("Runs on the default model, %s, will fail. %s", settings.model, error)
        local = False
    await services.start(model=local)
    client = await services.connect_temporal()
    async with (
        open_runtime(services, client, toolbox) as runtime,
        worker_lifecycle(client, runtime, settings.project),
        serve(client, Activities(runtime), settings.project, keep_house=True, drain=drain) as serving,
    ):
        health.state, health.connections = "serving", (client, runtime)
        log.info("Serving the task queue %s at %s.", settings.project, client.service_client.config.target_host)
        await serving.until(stop.wait())
        health.state = "stopping"
        log.info("Stopping. Calls under way have %g s to finish.", drain)


@asynccontextmanager
async def worker_lifecycle(
    client: Client, runtime: Runtime, queue: str, identity: str | None = None
) -> AsyncIterator[None]:
    """Check the store, update the schedules, announce a long-running worker, and turn on its logs and metrics.

    A foreground run does without this. `identity` is the worker's name in Temporal, if that is not its client's.
    """
    if runtime.alerts:
        runtime.alerts.require_secret()
    await store_check.check_store(client, runtime, queue)
    await housekeeping.ensure_schedule(client, runtime, update=True)
    for problem in snapshot.schedule_problems(runtime.settings, runtime.tools):
        log.warning("%s Until then, its runs will fail.", problem)
    await schedules.follow_settings(client, runtime.settings, queue)
    runtime.journal.listeners.append(_log_entry)
    async with AsyncExitStack() as stack:
        runtime.listed_as = deploys.describe_worker(runtime, queue, identity or client.identity)
        await stack.enter_async_context(workers.listed(runtime.journal, runtime.owner, runtime.listed_as))
        stack.callback(asyncio.create_task(failover.keep_watching(client, runtime)).cancel)
        if telemetry.exporters(runtime.settings.env, "METRICS"):
            await stack.enter_async_context(_export_metrics(client, runtime))
        yield


@asynccontextmanager
async def _export_metrics(client: Client, runtime: Runtime) -> AsyncIterator[None]:
    """Collect and export the worker's metrics for the duration of the block."""
    from hardwon.tracing.metrics import Metrics

    runtime.settings.share("OTEL_")
    backlog = dict.fromkeys(runtime.projections, 0)

    async def watch_backlog() -> None:
        while True:
            for sink, projection in runtime.projections.items():
                waiting = f"WorkflowType = '{payloads.SYNC_WORKFLOW}' AND ExecutionStatus = 'Running'"
                with suppress(RPCError):
                    backlog[sink] = (
                        await client.count_workflows(f"{waiting} AND TaskQueue = '{projection.queue}'")
                    ).count
            await asyncio.sleep(_BACKLOG_EVERY)

    metrics = Metrics(
        runtime.settings.env,
        runtime.settings.project,
        breakers=lambda: [
            (int(e.breaker.is_open), {"model": e.model, "endpoint": e.where}) for e in runtime.endpoints.all()
        ],
        backlog=lambda: [(count, {"sink": sink}) for sink, count in backlog.items()],
    )
    runtime.journal.listeners.append(metrics.count)
    metrics.serve()
    watcher = asyncio.create_task(watch_backlog())
    try:
        yield
    finally:
        watcher.cancel()
        with suppress(TimeoutError):
            await asyncio.wait_for(in_thread(metrics.close), _METRICS_FLUSH_WAIT)


def _log_entry(execution: str, position: Position, entry: Record) -> None:
    about = {"execution": execution}
    match entry:
        case RunStart():
            log.info("Run began: chain %s.", entry.chain.name, extra=about)
        case AttemptError():
            log.warning("%s will be tried again: %s", position.subject, entry.failure.message, extra=about)
        case Ask() if not entry.reused_from:
            log.info("Waiting for %s.", wait_reason(position.parent, entry.wants), extra=about)
        case RunEnd():
            cause = f" {entry.failure.type}." if entry.failure else ""
            log.info("Run %s: %d tokens.%s", entry.status, entry.usage.total_tokens, cause, extra=about)
