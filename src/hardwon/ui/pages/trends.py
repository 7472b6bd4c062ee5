"""The page that charts success rates, latency, tokens, cost and the gain from learning."""

from __future__ import annotations

import asyncio
from functools import partial

from starlette.requests import Request
from starlette.responses import Response

from hardwon.graph.connection import Row
from hardwon.learning.gains import gains
from hardwon.ui import inputs
from hardwon.ui.charts import Chart, chart, compact
from hardwon.ui.inputs import Period
from hardwon.ui.site import Site
from hardwon.util.formatting import dollars, duration, gain_with_interval, rate_with_interval

_PARTS = ("days", "runs", "agents", "tools")


async def page(site: Site, request: Request) -> Response:
    graph, period = site.need_graph(), inputs.period(request)
    queries = {part: partial(graph.run, f"stats_{part}", scope=period.scope, since=period.since) for part in _PARTS}
    days, runs, agents, tools = await asyncio.gather(
        *(site.cache.get((part, period), queries[part]) for part in _PARTS)
    )
    gained = await site.cache.get(("gains", period), partial(gains, graph, period.scope, period.since))
    return site.render(
        request,
        "trends",
        period=period,
        periods=inputs.PERIODS,
        days=days,
        runs=runs and runs[0],
        agents=agents,
        tools=tools,
        charts=_charts(period, days) if days else {},
        gains=gained,
        curve=_learning_curve(period, gained["curve"]) if gained and gained["curve"] else None,
        rate_with_interval=rate_with_interval,
        gain_with_interval=gain_with_interval,
    )


def _charts(period: Period, rows: list[Row]) -> dict[str, Chart]:
    def by_day(field: str) -> dict[str, float | None]:
        return {row["day"]: row[field] for row in rows}

    cancelled = {row["day"]: row["runs"] - row["completed"] - row["failed"] for row in rows}
    latency = {key: {row["day"]: row["latency_ms"][key] for row in rows} for key in ("p50", "p95")}
    runs = {("Completed", "good"): by_day("completed"), ("Failed", "bad"): by_day("failed")}
    tokens = {("Input", "first"): by_day("input_tokens"), ("Output", "second"): by_day("output_tokens")}
    percentiles = {("Median", "first"): latency["p50"], ("95th percentile", "second"): latency["p95"]}
    return {
        "Runs": chart(period.days, {**runs, ("Cancelled", "quiet"): cancelled}),
        "Latency": chart(period.days, percentiles, duration, stacked=False),
        "Tokens": chart(period.days, tokens, compact),
        "Cost": chart(period.days, {("Cost", "first"): by_day("cost")}, dollars, whole=False),
    }


def _learning_curve(period: Period, days: list[Row]) -> Chart:
    groups = {("With learning", "first"): "with_learning", ("Control", "second"): "control"}
    series = {
        name: {day["day"]: day[group]["rate"] for day in days}
        for name, group in groups.items()
        if any(day[group]["runs"] for day in days)
    }
    return chart(period.days, series, "{:.0%}".format, stacked=False, whole=False)
