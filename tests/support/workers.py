"""A whole long-running worker in the test's own process, with its schedules, health and alerts."""

import asyncio
from contextlib import asynccontextmanager

import hardwon
from hardwon.settings.loading import load_settings
from hardwon.worker.health import Health
from hardwon.worker.main import run_worker
from hardwon.worker.services import Services
from support.served import soon


@asynccontextmanager
async def working(project, health=None):
    """Run `hardwon worker` with the project's current settings, and yield a client."""
    stop, health = asyncio.Event(), health or Health()
    worker = asyncio.create_task(run_worker(Services(load_settings(project.folder)), stop, health))
    try:
        await soon(lambda: health.state == "serving" or worker.done())
        if not worker.done():
            async with await hardwon.connect(project.folder) as client:
                yield client
    finally:
        stop.set()
        await worker
