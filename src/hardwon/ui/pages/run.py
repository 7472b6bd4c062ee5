"""One run: its tree, the row that is selected, and what can be done to it."""

from __future__ import annotations

import time
from dataclasses import dataclass
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response

from hardwon.core import ids
from hardwon.core.position import ROOT, RUN_END, Kind, Position
from hardwon.core.records import RunEnd, RunStart, Usage
from hardwon.errors import RunNotFound, UsageError
from hardwon.journal import approvals
from hardwon.journal.journal import RunJournal
from hardwon.ui import details, inputs
from hardwon.ui.site import Site
from hardwon.util.text import shorten
from hardwon.views import outline, run_details
from hardwon.views.diagnosis import Finding, diagnose
from hardwon.views.listing import need_tree, standing
from hardwon.views.outline import Line, Outline
from hardwon.worker.services import TemporalUnavailable

_PAGE = 100


@dataclass(frozen=True)
class Survey:
    """What takes the whole run to know."""

    findings: list[Finding]
    usage: Usage


async def page(site: Site, request: Request) -> Response:
    try:
        run, start = await site.find(request.path_params["id"])
    except RunNotFound as missing:
        return await _unbegun(site, request, missing)
    about, names = await heading(site, run, start)
    end, rows, wanted = about["end"], outline.positions(names), request.query_params.get("at", "")
    at = Position.parse(wanted)
    if wanted and at not in rows:
        raise HTTPException(404, f"This run has nothing at {shorten(wanted, 60)!r}. Open the run to see what it has.")
    pages = max(1, -(-len(rows) // _PAGE))
    usual = rows.index(at) // _PAGE + 1 if at else 1 if end else pages  # an open run is followed at its end
    number = min(pages, inputs.number(request.query_params, "page") or usual)
    tree = Outline(run, names, end)
    lines = await tree.lines(rows[(number - 1) * _PAGE : number * _PAGE])
    return site.render(
        request,
        "run",
        **about,
        lines=lines,
        steps=await tree.lines([row for row in rows if row.is_top_step]) if pages > 1 else [],
        span=_span(lines if pages > 1 else [], start, end),
        number=number,
        pages=pages,
        detail=await details.describe(run, names, at, site.slow) if at else None,
        survey=await site.slow.get(("survey", run.execution, bool(end)), lambda: _survey(run), final=bool(end)),
    )


async def heading(site: Site, run: RunJournal, start: RunStart) -> tuple[dict[str, Any], set[Position]]:
    """Return what every page of a run has at its top, and the names in its journal."""
    end = await run.get(RUN_END, RunEnd)  # first: if it is there, the listing that follows is complete
    names = await run.positions()
    waiting = [] if end else await approvals.waiting(run)
    paused = not end and site.locks.is_paused(run.execution)
    about = {
        "start": start,
        "end": end,
        "status": end.status if end else standing(waiting, paused),
        "paused": paused,
        "waiting": waiting,
        "heirs": sorted(name.name for name in names if name.kind is Kind.DERIVED),
        "temporal": site.workflow_link(start),
    }
    return about, names


async def record(site: Site, request: Request) -> Response:
    """What `hardwon show --json` prints, of the run or of one call. Nothing in it is cut."""
    run, _ = await site.find(request.path_params["id"])
    tree = await need_tree(run)
    number = run_details.numbers(tree).get(Position.parse(request.query_params.get("at", "")) or ROOT)
    return JSONResponse(
        await (run_details.call_detail(run, tree, number) if number else run_details.as_json(run, tree))
    )


async def answer(site: Site, request: Request) -> Response:
    form, (run, _) = await inputs.form(request), await site.find(request.path_params["id"])
    if not (decision := inputs.choice(form, "decision", ("approve", "reject"))) or not form.get("call"):
        raise UsageError("An answer needs a call and a decision. Use the buttons on the run's page.")
    by, reason = form.get("by", "").strip() or None, form.get("reason", "").strip()
    await site.steering.answer(run.execution, form["call"], decision == "approve", by, reason)
    return RedirectResponse(f"/runs/{run.execution}", 303)


async def cancel(site: Site, request: Request) -> Response:
    id = request.path_params["id"]
    execution = id if ids.is_execution_id(id) else (await site.find(id))[0].execution
    await site.steering.cancel(execution)
    return RedirectResponse(f"/runs/{execution}?cancelling=1", 303)


async def _unbegun(site: Site, request: Request, missing: RunNotFound) -> Response:
    id = request.path_params["id"]
    if not ids.is_execution_id(id):
        raise missing
    try:
        result = await site.steering.unbegun(id)
    except TemporalUnavailable:
        raise missing from None
    return site.render(request, "unbegun", id=id, result=result)


async def _survey(run: RunJournal) -> Survey:
    tree = await need_tree(run)
    return Survey(diagnose(tree), tree.usage()[ROOT])


def _span(lines: list[Line], start: RunStart, end: RunEnd | None) -> tuple[float, float, float]:
    """Return the times that the timeline runs between, which on a long run are those of the page's calls, and now."""
    now = end.time if end else time.time()
    calls = [line for line in lines if line.kind in ("model", "tool")]
    first = min((line.began for line in calls), default=start.time)
    return first, max(first + 0.001, max((line.ended or now for line in calls), default=now)), now
