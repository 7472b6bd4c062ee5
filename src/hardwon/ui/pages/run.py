"""The page of one run, with its outline and the selected row's details, and the actions on that run."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response

from hardwon.client.handle import RunHandle
from hardwon.core import ids
from hardwon.core.position import ROOT, RUN_END, Kind, Position
from hardwon.core.records import RunEnd, RunStart, Usage
from hardwon.errors import RunNotFound, UsageError
from hardwon.journal import values
from hardwon.journal.journal import RunJournal
from hardwon.learning.feedback import FeedbackOptions, give as give_feedback
from hardwon.ui import details, inputs
from hardwon.ui.site import Site
from hardwon.util.text import shorten
from hardwon.views import outline, run_details
from hardwon.views.diagnosis import Finding, diagnose
from hardwon.views.listing import need_tree
from hardwon.views.outline import Line, Outline
from hardwon.views.status import read_state
from hardwon.worker.services import TemporalUnavailable

_PAGE = 100
_DECISIONS = ("approve", "reject", "answer", "resolve", "send")


@dataclass(frozen=True)
class Analysis:
    """The parts of the page that need the whole run to be read."""

    findings: list[Finding]
    totals: dict[Position, Usage]
    """The usage of each step, including the steps inside it."""

    @property
    def usage(self) -> Usage:
        return self.totals[ROOT]


async def page(site: Site, request: Request) -> Response:
    try:
        run, start = await site.find(request.path_params["id"])
    except RunNotFound as missing:
        return await _not_started(site, request, missing)
    about, run_outline = await heading(site, run, start)
    end, rows = run_outline.state.end, outline.positions(run_outline.stored)
    wanted = request.query_params.get("at", "")
    selected = Position.parse(wanted)
    if wanted and selected not in rows:
        raise HTTPException(404, f"This run has nothing at {shorten(wanted, 60)!r}. Open the run to see what it has.")
    pages = max(1, math.ceil(len(rows) / _PAGE))
    default_page = 1 if end else pages  # an unfinished run opens at its latest rows
    if selected:
        default_page = rows.index(selected) // _PAGE + 1
    number = min(pages, inputs.number(request.query_params, "page") or default_page)

    lines = await run_outline.lines(rows[(number - 1) * _PAGE : number * _PAGE])
    steps = await run_outline.lines([row for row in rows if row.is_top_step]) if pages > 1 else []
    selected_lines = await run_outline.lines([selected] if selected else [])
    detail = await details.describe(run, start, run_outline.stored, selected, site.cache) if selected else None
    # The whole run is read last, so that reading it does not slow the reads above.
    key = "analysis", run.execution, bool(end)
    analysis = await site.cache.get(key, lambda: _analyse(run), final=bool(end), version=start.redactions)
    totals = analysis.totals if analysis else {}
    return site.render(
        request,
        "run",
        **about,
        lines=outline.with_totals(lines, totals),
        steps=steps,
        span=_timeline(lines if pages > 1 else [], start, end),
        number=number,
        pages=pages,
        detail=detail,
        selected_usage=next((line.usage for line in outline.with_totals(selected_lines, totals)), None),
        analysis=analysis,
        feedback=await run_details.feedback(run) if end else None,
    )


async def heading(site: Site, run: RunJournal, start: RunStart) -> tuple[dict[str, Any], Outline]:
    """Return the values for the heading that all pages of a run share, and the run's outline."""
    end = await run.get(RUN_END, RunEnd)  # read first, because a listing made after the end exists is complete
    stored = await run.positions()
    state = await read_state(run, end, site.locks, stored)
    about = {
        "start": start,
        "end": end,
        "status": state.status,
        "paused": state.paused,
        "retried_by": state.retried_by,
        "waiting": state.waits,
        "derived": sorted(position.name for position in stored if position.kind is Kind.DERIVED),
        "temporal": site.workflow_link(start),
    }
    return about, Outline(run, stored, state)


async def record(site: Site, request: Request) -> Response:
    """Serve the run, or one call, as `hardwon show --json` prints it. No text is shortened."""
    run, _ = await site.find(request.path_params["id"])
    tree = await need_tree(run)
    if number := run_details.call_numbers(tree).get(Position.parse(request.query_params.get("at", "")) or ROOT):
        return JSONResponse(await run_details.call_detail(run, tree, number))
    return JSONResponse(await run_details.as_json(run, tree, await read_state(run, tree.end, site.locks)))


async def answer(site: Site, request: Request) -> Response:
    form, (run, _) = await inputs.form(request), await site.find(request.path_params["id"])
    decision, call = inputs.choice(form, "decision", _DECISIONS), form.get("call")
    if not decision or not call:
        raise UsageError("An answer needs a call and a decision. Use the buttons on the run's page.")
    by, reason, text = form.get("by", "").strip() or None, form.get("reason", "").strip(), form.get("value", "")

    async def give(handle: RunHandle) -> None:
        match decision:
            case "approve":
                corrected = form.get("arguments", "").strip()
                arguments = values.parse_arguments(corrected) if corrected else None
                await handle.approve(call, arguments=arguments, by=by, reason=reason)
            case "reject":
                await handle.reject(call, by=by, reason=reason)
            case "answer":
                await handle.answer(text, call, by=by)
            case "resolve":
                await handle.resolve(values.parse_result(text), call, by=by, reason=reason)
            case "send":
                await handle.send(
                    form.get("event", ""), values.parse(text, "The value") if text.strip() else None, by=by
                )

    await site.actions.give(run.execution, give)
    return RedirectResponse(f"/runs/{run.execution}", 303)


async def feedback(site: Site, request: Request) -> Response:
    form, (run, _) = await inputs.form(request), await site.find(request.path_params["id"])
    if not (verdict := inputs.choice(form, "verdict", ("good", "bad"))):
        raise UsageError("Feedback needs a verdict. Use the buttons on the run's page.")
    options = FeedbackOptions(
        comment=form.get("comment"), correction=form.get("correction", "").strip() or None, share="share" in form
    )
    await give_feedback(site.index, site.journal, run.execution, float(verdict == "good"), options)
    return RedirectResponse(f"/runs/{run.execution}", 303)


async def cancel(site: Site, request: Request) -> Response:
    id = request.path_params["id"]
    execution = id if ids.is_execution_id(id) else (await site.find(id))[0].execution
    await site.actions.cancel(execution)
    return RedirectResponse(f"/runs/{execution}?cancelling=1", 303)


async def _not_started(site: Site, request: Request, missing: RunNotFound) -> Response:
    """Show a run that Temporal knows and the journal does not: it is queued, or a worker refused it."""
    id = request.path_params["id"]
    if not ids.is_execution_id(id):
        raise missing
    try:
        result = await site.actions.result_from_temporal(id)
    except TemporalUnavailable:
        raise missing from None
    return site.render(request, "not_started", id=id, result=result)


async def _analyse(run: RunJournal) -> Analysis:
    tree = await need_tree(run)
    return Analysis(diagnose(tree), tree.usage())


def _timeline(lines: list[Line], start: RunStart, end: RunEnd | None) -> tuple[float, float, float]:
    """Return the timeline's start, its end, and the present time. It spans the calls given, or else the whole run."""
    now = end.time if end else time.time()
    calls = [line for line in lines if line.kind in ("model", "tool")]
    first = min((line.began for line in calls), default=start.time)
    return first, max(first + 0.001, max((line.ended or now for line in calls), default=now)), now
