"""The pages that list failures by cluster, and edit or retire a cluster's lesson."""

from __future__ import annotations

from functools import partial
from urllib.parse import quote

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from hardwon.graph.connection import Row
from hardwon.graph.graph import Graph
from hardwon.learning import curation
from hardwon.learning.lesson_text import LONGEST
from hardwon.ui import inputs
from hardwon.ui.charts import chart
from hardwon.ui.site import Site

_PAGE = 25
_EXAMPLES = 20


async def page(site: Site, request: Request) -> Response:
    graph, period = site.need_graph(), inputs.period(request)
    counting = partial(graph.run, "failures_by_day", scope=period.scope, since=period.since)
    counted = await site.cache.get(("failures", period), counting)
    shown, number, pages = inputs.one_page(request, counted or [], _PAGE)
    lessons = await _lessons(graph, [row["id"] for row in shown]) if shown else {}
    clusters = [
        row | lessons[row["id"]] | {"trend": [dict(row["days"]).get(day, 0) for day in period.days]}
        for row in shown
        if row["id"] in lessons
    ]
    values = {"clusters": None if counted is None else clusters, "number": number, "pages": pages}
    return site.render(request, "failures", period=period, periods=inputs.PERIODS, **values)


async def cluster(site: Site, request: Request) -> Response:
    graph, period, id = site.need_graph(), inputs.period(request), request.path_params["id"]
    if (found := (await _lessons(graph, [id])).get(id)) is None:
        raise HTTPException(404, "This project has no such cluster. A cluster is removed with its last failure.")
    days = {row["day"]: row["count"] for row in await graph.run("cluster_by_day", id=id, since=period.since)}
    return site.render(
        request,
        "cluster",
        cluster=found,
        period=period,
        total=sum(days.values()),
        trend=chart(period.days, {("Failures", "bad"): days}),
        failures=await graph.run("cluster_failures", id=id, limit=_EXAMPLES),
        longest=LONGEST,
        masked=curation.MASKED if request.query_params.get("masked") else None,
    )


async def edit(site: Site, request: Request) -> Response:
    lesson = (await inputs.form(request)).get("lesson", "")
    scrubbed = site.journal.scrub(lesson)
    await curation.edit(site.need_index(), site.journal, request.path_params["id"], scrubbed)
    return _redirect_to_cluster(request, "?masked=1" if scrubbed != lesson or curation.is_masked(lesson) else "")


async def retire(site: Site, request: Request) -> Response:
    await curation.retire(site.need_index(), site.journal, request.path_params["id"])
    return _redirect_to_cluster(request)


def _redirect_to_cluster(request: Request, query: str = "") -> Response:
    return RedirectResponse(f"/failures/{quote(request.path_params['id'], '')}{query}", 303)


async def _lessons(graph: Graph, ids: list[str]) -> dict[str, Row]:
    """Return the lesson and the status of each cluster, by the cluster's id."""
    found = (row["cluster"] for row in await graph.run("cluster_lessons", ids=ids))
    return {one["id"]: one | {"status": curation.status(one)} for one in found}
