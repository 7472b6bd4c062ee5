"""The dashboard's routes, and the page for each kind of error."""

from __future__ import annotations

import time
from functools import partial

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp
from temporalio.service import RPCError

from hardwon.core import ids
from hardwon.errors import HardwonError, RunNotFound, UsageError
from hardwon.graph.connection import GraphUnavailable
from hardwon.journal.stores.base import StoreUnavailable
from hardwon.ui.guard import Guard
from hardwon.ui.pages import diff, evals, failures, files, fork, graph, inbox, run, runs, thread, trends
from hardwon.ui.site import Site
from hardwon.worker.services import TemporalUnavailable

_SEARCH_LAG = 120
"""Seconds for which a new run may be missing from Temporal's search."""
_ROUTES = (
    ("GET", "/", runs.page),
    ("GET", "/inbox", inbox.page),
    ("GET", "/runs/{id}", run.page),
    ("GET", "/runs/{id}/record", run.record),
    ("GET", "/runs/{id}/files/{blob}", files.content),
    ("POST", "/runs/{id}/answer", run.answer),
    ("POST", "/runs/{id}/cancel", run.cancel),
    ("POST", "/runs/{id}/feedback", run.feedback),
    ("POST", "/runs/{id}/retry", run.retry),
    ("GET", "/runs/{id}/thread", thread.page),
    ("GET", "/runs/{id}/graph", graph.page),
    ("GET", "/runs/{id}/fork", fork.page),
    ("POST", "/runs/{id}/fork", fork.start),
    ("GET", "/failures", failures.page),
    ("GET", "/failures/{id}", failures.cluster),
    ("POST", "/failures/{id}/edit", failures.edit),
    ("POST", "/failures/{id}/retire", failures.retire),
    ("GET", "/trends", trends.page),
    ("GET", "/evals", evals.page),
    ("GET", "/evals/{id}", evals.report),
    ("GET", "/diff", diff.page),
)


def create_app(site: Site, token: str | None) -> ASGIApp:
    """Build the dashboard's ASGI application. Visitors need `token`, unless it is None."""
    app = Starlette(
        routes=[
            *(Route(path, partial(handler, site), methods=[method]) for method, path, handler in _ROUTES),
            Mount("/static", StaticFiles(packages=[("hardwon.ui", "static")])),
        ],
        exception_handlers=dict.fromkeys((HardwonError, RPCError, HTTPException), partial(_problem, site)),
    )
    return Guard(app, token, lambda request: site.render(request, "token", 401))


async def _problem(site: Site, request: Request, error: Exception) -> Response:
    """Render the page for an error. If the error may be temporary, the page keeps refreshing itself."""
    message, may_appear = str(error), False
    match error:
        case HTTPException():
            status, title = error.status_code, "Nothing here"
            message = "There is no such page." if error.detail == "Not Found" else error.detail
        case RunNotFound() if reason := await site.why_removed(error.id):
            status, title, message = 404, "This run has been removed", reason
        case RunNotFound():
            status, title = 404, "No such run"
            # Temporal's search lags, so it may not yet have a retry that was queued a moment ago.
            may_appear = ids.is_execution_id(error.id) and time.time() - ids.started_ms(error.id) / 1000 < _SEARCH_LAG
        case RPCError():
            status, title = 503, "Temporal is out of reach"
            message = f"Temporal failed a request: {error.message}. Check `hardwon status`, then try again."
        case GraphUnavailable() | StoreUnavailable() | TemporalUnavailable():
            status, title = 503, "A service is out of reach"
        case _:
            status, title = 400 if isinstance(error, UsageError) else 409, "That cannot be done"
    is_temporary = may_appear or status == 503
    return site.render(request, "problem", status, title=title, message=message, is_temporary=is_temporary)
