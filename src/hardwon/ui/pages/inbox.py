"""The page with everything that waits for a person, across all runs."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import partial

from starlette.requests import Request
from starlette.responses import Response

from hardwon.core import evals
from hardwon.journal.evals import EvalJournal
from hardwon.ui import inputs
from hardwon.ui.pages.run import CARDS
from hardwon.ui.run_search import open_rows, unfinished_rows
from hardwon.ui.site import Site

_MOST_PAUSED = 50


@dataclass(frozen=True)
class _Waiting:
    """What the open runs wait for, oldest run first. It holds no text, so it may be cached across a `forget`."""

    requests: list[tuple[str, str]] = field(default_factory=list)
    """The execution and the name of each request for approval, and of each question."""
    events: list[tuple[str, str]] = field(default_factory=list)
    paused: list[str] = field(default_factory=list)
    paused_evals: list[str] = field(default_factory=list)


async def page(site: Site, request: Request) -> Response:
    kind = inputs.choice(request.query_params, "kind", ("requests", "events")) or "requests"
    found = await site.cache.get("inbox", partial(_find_waiting, site))
    waiting, only = found or _Waiting(), request.query_params.get("run")
    kinds = {
        name: [(execution, call) for execution, call in named if only in (None, execution)]
        for name, named in (("requests", waiting.requests), ("events", waiting.events))
    }
    shown, number, pages = inputs.one_page(request, kinds[kind], CARDS)
    paused = [execution for execution in waiting.paused if only in (None, execution)]
    # The list may be a few seconds old, so the runs on this page are read again.
    on_page = {*(execution for execution, _ in shown), *paused[:_MOST_PAUSED]}
    rows = {row["id"]: row async for row in unfinished_rows(site.journal, site.locks, on_page)}
    waits = {(id, wait.call): (row, wait) for id, row in rows.items() for wait in row["waits"]}
    return site.render(
        request,
        "inbox",
        pending=found is None,
        kind=kind,
        counts={name: len(named) for name, named in kinds.items()},
        cards=[waits[key] for key in shown if key in waits],
        number=number,
        pages=pages,
        paused=[rows[id] for id in paused[:_MOST_PAUSED] if id in rows and rows[id]["paused"]],
        more_paused=len(paused) > _MOST_PAUSED,
        paused_evals=[] if only else waiting.paused_evals,
        workers=await site.workers(),
        temporal_outage=await site.temporal_outage(),
    )


async def _find_waiting(site: Site) -> _Waiting:
    found = _Waiting()
    async for row in open_rows(site.journal, site.locks):
        for wait in reversed(row["waits"]):
            (found.events if wait.kind == "event" else found.requests).append((row["id"], wait.call))
        if row["paused"]:
            found.paused.append(row["id"])
    locked = [EvalJournal(site.journal, id) for id in site.locks.paused(evals.is_id) if evals.kind_of(id) == "eval"]
    paused_evals = [record.id for record in locked if await record.plan() and not await record.ending()]
    return _Waiting(found.requests[::-1], found.events[::-1], found.paused[::-1], paused_evals)
