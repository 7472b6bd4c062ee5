"""The page that lists and searches runs."""

from __future__ import annotations

import asyncio
import time
from contextlib import suppress

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from hardwon.core import ids
from hardwon.graph.connection import GraphUnavailable
from hardwon.ui import inputs, run_search
from hardwon.ui.run_search import Found, Search
from hardwon.ui.site import Site
from hardwon.util.durations import seconds
from hardwon.util.text import iso
from hardwon.views.listing import STATUSES, current_row, has_status, stored_status

_PAGE = 50
_OPEN_RUNS = 300
"""The graph does not know which runs are waiting or paused, so a page of those is picked from this many open runs."""
_AGES = {"1h": "Last hour", "24h": "Last 24 hours", "7d": "Last 7 days", "30d": "Last 30 days"}


async def page(site: Site, request: Request) -> Response:
    query = request.query_params
    text = query.get("q", "").strip()
    if ids.is_execution_id(text):
        return RedirectResponse(f"/runs/{text}", 303)
    status, age = inputs.choice(query, "status", STATUSES), inputs.choice(query, "age", list(_AGES))
    search = Search(
        text=text,
        status=stored_status(status),
        scope=query.get("scope", "").strip() or None,
        chain=query.get("chain", "").strip() or None,
        since=iso(time.time() - seconds(age)) if age else "",
        before=query.get("before") or None,
        unretried=status == "failed",
    )
    found, outage = await _find(site, search, _PAGE if status == search.status else _OPEN_RUNS)
    runs = await asyncio.gather(*(current_row(site.journal, site.locks, run) for run in found.runs))
    return site.render(
        request,
        "runs",
        runs=[run for run in runs if has_status(run, status)],
        named=await _newest_run_of(site, text) if text and not outage else None,
        more=found.more,
        outage=outage,
        filtered=any(query.get(name) for name in ("q", "status", "scope", "chain", "age", "before")),
        statuses=STATUSES,
        ages=_AGES,
    )


async def _find(site: Site, search: Search, limit: int) -> tuple[Found, str | None]:
    """Return a page of runs, and the graph's error if the journal had to be searched instead."""
    outage = None
    if site.graph:
        try:
            return await run_search.in_graph(site.graph, search, limit), None
        except GraphUnavailable as error:
            outage = str(error)
    return await run_search.in_journal(site.journal, search, limit), outage


async def _newest_run_of(site: Site, workflow_id: str) -> str | None:
    with suppress(GraphUnavailable):
        rows = await site.graph.run("newest_execution", workflow=workflow_id) if site.graph else []
        return next((str(row["id"]) for row in rows), None)
    return None
