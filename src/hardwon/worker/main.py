"""A long-running worker for a project's queue."""

from __future__ import annotations

import asyncio

from hardwon.core.errors import UsageError
from hardwon.settings import models
from hardwon.worker import housekeeping
from hardwon.worker.services import Services
from hardwon.worker.serving import serve
from hardwon.worker.wiring import open_runtime, project_tools


async def run_worker(services: Services, stop: asyncio.Event) -> None:
    """Serve until `stop` is set, then let the calls under way finish."""
    settings = services.settings
    toolbox = project_tools(settings)
    try:
        default = models.resolve(settings, settings.model)
        local = models.LOCAL in (default.endpoint, default.fallback and default.fallback.endpoint)
    except UsageError as error:
        services.report(f"Runs on the default model, {settings.model}, will fail. {error}")
        local = False
    await services.start(model=local)
    client = await services.connect_temporal()
    async with (
        open_runtime(services, client, toolbox) as runtime,
        serve(client, runtime, settings.project, keep_house=True, drain=settings.file.worker.drain) as serving,
    ):
        await housekeeping.ensure_schedule(client, runtime, update=True)
        services.report(f"Serving the task queue {settings.project} at {client.service_client.config.target_host}.")
        await serving.until(stop.wait())
        services.report(f"Stopping. Calls under way have {settings.file.worker.drain:g} s to finish.")
