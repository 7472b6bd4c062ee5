"""A worker's `/healthz` and `/readyz`."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from temporalio.client import Client
from temporalio.service import RPCError

from hardwon.activities.runtime import Runtime
from hardwon.errors import HardwonError

if TYPE_CHECKING:
    from starlette.types import ASGIApp

_CHECK_TIMEOUT = 3.0


@dataclass
class Health:
    """What a worker's probes report. `run_worker` keeps it up to date."""

    state: str = "starting"
    """`starting`, `serving` or `stopping`."""
    connections: tuple[Client, Runtime] | None = None

    def app(self) -> ASGIApp:
        from starlette.applications import Starlette
        from starlette.responses import JSONResponse
        from starlette.routing import Route

        async def alive(request: object) -> JSONResponse:
            # No service is asked, because restarting the worker would not bring a service back.
            return JSONResponse({"worker": self.state})

        async def ready(request: object) -> JSONResponse:
            services = await self._services()
            # Runs go on without Neo4j, so it is only reported.
            is_ready = services.get("temporal") == services.get("journal") == "up"
            return JSONResponse({"worker": self.state, **services}, 200 if is_ready else 503)

        return Starlette(routes=[Route("/healthz", alive), Route("/readyz", ready)])

    async def _services(self) -> dict[str, str]:
        """Return whether each service is `up` or `down`, or nothing if the worker is not serving."""
        checks: dict[str, Awaitable[object]] = {}
        if self.connections and self.state == "serving":
            client, runtime = self.connections
            checks = {
                "temporal": client.service_client.check_health(),
                "journal": runtime.journal.store.read("store.json"),
            }
            if runtime.graph:
                checks["neo4j"] = runtime.graph.run("version")
        answers = dict(zip(checks, await asyncio.gather(*map(_answers, checks.values())), strict=True))
        return {name: "up" if answer else "down" for name, answer in answers.items()}


async def _answers(check: Awaitable[object]) -> bool:
    try:
        return bool(await asyncio.wait_for(check, _CHECK_TIMEOUT))
    except (HardwonError, RPCError, TimeoutError):
        return False
