"""The page that lists and searches runs."""

from __future__ import annotations

import asyncio
import time
from contextlib import suppress
from dataclasses import replace
from functools import partial

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from hardwon.core import ids
from hardwon.core.position import RUN_START
from hardwon.graph.connection import GraphUnavailable, Row
from hardwon.ui import inputs, run_search
from hardwon.ui.run_search import Found, Search
from hardwon.ui.site import Site
from hardwon.util.durations import seconds
from hardwon.util.text import iso
from hardwon.views.listing import STATUSES, current_row, has_status, stored_status

_PAGE = 50
_STATUSES = ("queued", *STATUSES)
_FILTERS = ("q", "status", "scope", "chain", "thread", "age", "before")
_AGES = {"1h": "Last hour", "24h": "Last 24 hours", "7d": "Last 7 days", "30d": "Last 30 days"}


async def page(site: Site, request: Request) -> Response:
    query = request.query_params
    text = query.get("q", "").strip()
    if ids.is_execution_id(text):
        return RedirectResponse(f"/runs/{text}", 303)
    status, age = inputs.choice(query, "status", _STATUSES), inputs.choice(query, "age", list(_AGES))
    search = Search(
        text=text,
        status=stored_status(status),
        scope=query.get("scope", "").strip() or None,
        chain=query.get("chain", "").strip() or None,
        since=iso(time.time() - seconds(age)) if age else "",
        before=query.get("before") or None,
        retried={"failed": False, "recovered": True}.get(status or ""),
        thread=query.get("thread") or None,
    )
    # The queue is read first, so that a run which begins in the meantime is not missed.
    queued = await _queued(site, search, age) if status in (None, "queued") and not search.before else []
    found, outage = await _find(site, search, status)
    begun = {run["id"] for run in found.runs}
    runs = [*(run for run in queued or () if run["id"] not in begun), *found.runs]
    return site.render(
        request,
        "runs",
        runs=runs,
        named=await _newest_run_of(site, text) if text and not outage else None,
        more=found.more,
        outage=outage,
        filtered=any(query.get(name) for name in _FILTERS),
        workers=await site.workers(),
        temporal_outage=await site.temporal_outage(),
        pending=status == "queued" and queued is None,
        more_queued=len(queued or ()) == _PAGE,
        statuses=_STATUSES,
        ages=_AGES,
    )


async def _queued(site: Site, search: Search, age: str | None) -> list[Row] | None:
    """Return the matching runs that no worker has begun, or None if Temporal has not listed them yet."""
    key = "queued", replace(search, since=age or "", status=None)
    if (rows := await site.cache.get(key, partial(site.actions.queued, site.journal, search, _PAGE))) is None:
        return None

    async def has_left_queue(id: str) -> bool:
        return bool(await site.journal.run(id).stored(RUN_START)) or await site.journal.is_erased(id)

    gone = await asyncio.gather(*(has_left_queue(row["id"]) for row in rows))  # the list may be a few seconds old
    return [row for row, left in zip(rows, gone, strict=True) if not left]


async def _find(site: Site, search: Search, status: str | None) -> tuple[Found, str | None]:
    """Return a page of the runs that have begun, and the graph's error if the journal had to be searched instead."""
    if status == "queued":
        return Found([], None), None
    if status in ("waiting", "paused"):
        return await run_search.among_open(site.journal, site.locks, search, status, _PAGE), None
    found, outage = None, None
    try:
        found = await run_search.in_graph(site.graph, search, _PAGE) if site.graph else None
    except GraphUnavailable as error:
        outage = str(error)
    found = found or await run_search.in_journal(site.journal, search, _PAGE)
    runs = await asyncio.gather(*(current_row(site.journal, site.locks, run) for run in found.runs))
    return Found([run for run in runs if has_status(run, status)], found.more), outage


async def _newest_run_of(site: Site, workflow_id: str) -> str | None:
    with suppress(GraphUnavailable):
        rows = await site.graph.run("newest_execution", workflow=workflow_id) if site.graph else []
        return next((str(row["id"]) for row in rows), None)
    return None
