"""The page of one run, with its outline and the selected row's details, and the actions on that run."""

from __future__ import annotations

import time
from dataclasses import dataclass
from functools import partial
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response

from hardwon.client.handle import RunHandle
from hardwon.core import ids, queues
from hardwon.core.evals import is_trial, kind_of
from hardwon.core.position import RETRIED, ROOT, RUN_END, Kind, Position
from hardwon.core.records import Lesson, RunEnd, RunStart, ToolCall, Usage
from hardwon.errors import RunNotFound, UsageError
from hardwon.journal import inbox, values
from hardwon.journal.failed_items import failed_items, may_have_failed_items
from hardwon.journal.journal import RunJournal
from hardwon.journal.threads import ThreadRecord
from hardwon.learning.feedback import FeedbackOptions, give as give_feedback
from hardwon.ui import details, inputs
from hardwon.ui.site import Site
from hardwon.util.text import shorten
from hardwon.views import outline, run_details
from hardwon.views.diagnosis import Finding, diagnose
from hardwon.views.failure_points import (
    FailurePoint,
    describe_tolerated,
    failures_inside,
    run_failure,
    tolerated_failures,
)
from hardwon.views.listing import need_tree, start_order
from hardwon.views.outline import Line, Outline
from hardwon.views.status import read_state
from hardwon.worker.services import TemporalUnavailable

CARDS = 50
"""How many open requests a page has a form for."""

_PAGE = 100
_MOST_FAILURES = 200
_DECISIONS = ("approve", "reject", "answer", "resolve", "send")


@dataclass(frozen=True)
class Analysis:
    """The parts of the page that need the whole run to be read."""

    findings: list[Finding]
    totals: dict[Position, Usage]
    """The usage of each step, including the steps inside it."""
    failure: FailurePoint | None
    tolerated: dict[Position, FailurePoint]
    tolerated_summary: str
    has_items_to_retry: bool
    untaken_events: list[str]
    """A line for each of the latest events that no wait has received."""

    @property
    def usage(self) -> Usage:
        return self.totals[ROOT]


async def page(site: Site, request: Request) -> Response:
    try:
        run, start = await site.find(request.path_params["id"])
    except RunNotFound as missing:
        return await _not_started(site, request, missing)
    about, run_outline = await heading(site, request, run, start)
    end, rows = run_outline.state.end, outline.positions(run_outline.stored)
    wanted = request.query_params.get("at", "")
    selected = Position.parse(wanted)
    if wanted and selected not in rows:
        raise HTTPException(404, f"This run has nothing at {shorten(wanted, 60)!r}. Open the run to see what it has.")
    # A failed run opens where it failed, which takes the whole run to find. For any other page the whole run is read
    # last, so that reading it does not slow the reads of the rows.
    has_failed = end is not None and end.status == "failed"
    analysis = await analyse(site, run, start, end) if has_failed and not selected else None
    focus = selected or (analysis.failure.position if analysis and analysis.failure else None)
    if focus and focus in rows:
        default_page = rows.index(focus) // _PAGE + 1
    else:
        default_page = len(rows) if has_failed or not end else 1  # `one_page` lowers a high number to the last page
    shown, number, pages = inputs.one_page(request, rows, _PAGE, default_page or 1)

    lines = await run_outline.lines(shown)
    steps = await run_outline.lines([row for row in rows if row.is_top_step]) if pages > 1 else []
    selected_lines = await run_outline.lines([selected] if selected else [])
    detail = await details.describe(run, start, run_outline.stored, selected, site.cache) if selected else None
    analysis = analysis or await analyse(site, run, start, end)
    if analysis and end and RETRIED not in run_outline.stored:
        # The heading may have been made before the analysis was ready, and this page will not refresh itself.
        about["retry"] = await _retry_label(site, run, start, end)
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
        selected_line=next(iter(selected_lines), None),
        retired=await site.retired(_lessons_in(detail)) if detail else set(),
        analysis=analysis,
        failures_inside=failures_inside(analysis.tolerated) if analysis else {},
        most_failures=_MOST_FAILURES,
        feedback=await run_details.feedback(run) if end else None,
    )


async def heading(site: Site, request: Request, run: RunJournal, start: RunStart) -> tuple[dict[str, Any], Outline]:
    """Return the values for the heading that all pages of a run share, and the run's outline."""
    end = await run.get(RUN_END, RunEnd)  # read first: if the run has ended, the listing below is complete
    stored = await run.positions()
    state = await read_state(run, end, site.locks, stored)
    workflow = None
    if not end:
        probe = partial(site.actions.workflow_state, run, start)
        workflow = await site.cache.get(("workflow", run.execution), probe)
    about = {
        "start": start,
        "end": end,
        "status": state.status,
        "paused": state.paused,
        "retried_by": state.retried_by,
        "waiting": state.waits,
        "most_cards": CARDS,
        "outages": workflow.outages if workflow else (),
        "temporal_outage": None if end else await site.temporal_outage(),
        "eval": _eval_of(start),
        "cancelling": not end and ("cancelling" in request.query_params or bool(workflow and workflow.cancelling)),
        "unserved": not end and await _lacks_worker(site, start),
        "retry": await _retry_label(site, run, start, end) if end and RETRIED not in stored else None,
        "has_thread": bool(
            start.thread or start.previous or await (await ThreadRecord.named(site.journal, run.execution)).numbers()
        ),
        "derived": sorted((at.name for at in stored if at.kind is Kind.DERIVED), key=start_order, reverse=True),
        "temporal": site.workflow_link(start),
    }
    return about, Outline(run, stored, state)


async def analyse(site: Site, run: RunJournal, start: RunStart, end: RunEnd | None) -> Analysis | None:
    """Return the analysis of a whole run, or None if it is not ready yet."""
    key = "analysis", run.execution, bool(end)
    return await site.cache.get(key, lambda: _analyse(run), final=bool(end), version=start.redactions)


async def record(site: Site, request: Request) -> Response:
    """Serve the run, or one call, as `hardwon show --json` prints it. No text is shortened."""
    run, _ = await site.find(request.path_params["id"])
    tree = await need_tree(run)
    if number := run_details.call_numbers(tree).get(Position.parse(request.query_params.get("at", "")) or ROOT):
        return JSONResponse(await run_details.call_detail(run, tree, number))
    return JSONResponse(await run_details.as_json(run, tree, await read_state(run, tree.end, site.locks)))


async def answer(site: Site, request: Request) -> Response:
    """Pass on a person's response to what a run waits for: an approval, a question or an event."""
    form, (run, _) = await inputs.form(request), await site.find(request.path_params["id"])
    decision, call = inputs.choice(form, "decision", _DECISIONS), form.get("call")
    if not decision or not call:
        raise UsageError("An answer needs a call and a decision. Use the buttons on the run's page.")
    by, reason, text = form.get("by", "").strip() or None, form.get("reason", "").strip(), form.get("value", "")

    async def send(handle: RunHandle) -> None:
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

    await site.actions.give(run.execution, send)
    return RedirectResponse(f"/runs/{run.execution}", 303)


async def feedback(site: Site, request: Request) -> Response:
    form, (run, _) = await inputs.form(request), await site.find(request.path_params["id"])
    if not (verdict := inputs.choice(form, "verdict", ("good", "bad"))):
        raise UsageError("Feedback needs a verdict. Use the buttons on the run's page.")
    correction, by = (form.get(name, "").strip() or None for name in ("correction", "by"))
    if correction and verdict == "good":
        raise UsageError("A correction replaces the run's answer. Clear the correction, or press Bad answer.")
    options = FeedbackOptions(comment=form.get("comment"), correction=correction, share="share" in form, by=by)
    await give_feedback(site.index, site.journal, run.execution, float(verdict == "good"), options)
    return RedirectResponse(f"/runs/{run.execution}", 303)


async def cancel(site: Site, request: Request) -> Response:
    id = request.path_params["id"]
    execution = id if ids.is_execution_id(id) else (await site.find(id))[0].execution
    await site.actions.cancel(execution)
    return RedirectResponse(f"/runs/{execution}?cancelling=1", 303)


async def retry(site: Site, request: Request) -> Response:
    _, start = await site.find(request.path_params["id"])
    return RedirectResponse(f"/runs/{await site.actions.retry(start)}", 303)


async def _lacks_worker(site: Site, start: RunStart) -> bool:
    """Return whether a run is on a queue of the workers, and none of them serves that queue."""
    if queues.is_private(site.project, start.queue):
        return False
    return all(worker.queue != start.queue for worker in await site.workers())


async def _retry_label(site: Site, run: RunJournal, start: RunStart, end: RunEnd) -> str | None:
    """Return the label of the button that retries an ended run, or None if there is nothing to retry."""
    if is_trial(start.metadata) or end.status == "cancelled":
        return None
    if end.status == "failed":
        return "Retry"
    analysis = await analyse(site, run, start, end) if may_have_failed_items(start) else None
    return "Retry the failed items" if analysis and analysis.has_items_to_retry else None


def _eval_of(start: RunStart) -> str | None:
    """Return the id of the eval that started a run, if one did. A batch has no page to link to."""
    id = str(start.metadata.get("eval"))
    return id if is_trial(start.metadata) and kind_of(id) == "eval" else None


def _lessons_in(detail: dict[str, Any]) -> list[Lesson]:
    """Return the lessons that the detail panel shows."""
    if isinstance(call := detail["entry"], ToolCall):
        return [call.lesson] if call.lesson else []
    return list(detail["begin"].lessons)


async def _not_started(site: Site, request: Request, missing: RunNotFound) -> Response:
    """Show a run that Temporal knows and the journal does not: it is queued, or a worker refused it."""
    id = request.path_params["id"]
    if not ids.is_execution_id(id) or await site.journal.is_erased(id):
        raise missing
    try:
        result, workflow = await site.actions.outside_journal(id)
    except TemporalUnavailable:
        raise missing from None
    if result and result.duration_ms and await site.why_removed(id):  # Temporal may keep a run longer than the journal
        raise missing
    cancelling = workflow.cancelling or "cancelling" in request.query_params
    return site.render(
        request, "not_started", id=id, result=result, cancelling=cancelling, workers=await site.workers()
    )


async def _analyse(run: RunJournal) -> Analysis:
    tree = await need_tree(run)
    tolerated = tolerated_failures(tree)
    summary = describe_tolerated(tree, tolerated) if tolerated else ""
    events = run_details.untaken_events(await inbox.read(run))
    return Analysis(
        diagnose(tree), tree.usage(), run_failure(tree), tolerated, summary, bool(failed_items(tree)), events
    )


def _timeline(lines: list[Line], start: RunStart, end: RunEnd | None) -> tuple[float, float, float]:
    """Return the timeline's start, its end, and the present time. It spans the calls given, or else the whole run."""
    now = end.time if end else time.time()
    calls = [line for line in lines if line.kind in ("model", "tool")]
    first = min((line.began for line in calls), default=start.time)
    return first, max(first + 0.001, max((line.ended or now for line in calls), default=now)), now
