"""Measures what learning gains in a live project: the holdout's comparison, and the learning curve."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from hardwon.graph.connection import Row
from hardwon.graph.graph import Graph
from hardwon.util.statistics import unpaired_difference, wilson


async def gains(graph: Graph, scope: str | None, since: str) -> dict[str, Any]:
    """Return the holdout's comparisons, or None if no run took part in it, and the share of good scores by day."""
    drawn = await graph.run("stats_holdout", scope=scope, since=since)
    scored = await graph.run("stats_feedback", scope=scope, since=since)
    by_day: dict[str, list[Row]] = {}
    for row in scored:
        by_day.setdefault(row["day"], []).append(row)
    holdout = {"good": _comparison(scored, "good", "scored"), "completed": _comparison(drawn, "completed", "runs")}
    return {
        "holdout": holdout if drawn or any(row["holdout"] is not None for row in scored) else None,
        "curve": [
            {
                "day": day,
                "with_learning": _rate([row for row in rows if not row["holdout"]], "good", "scored"),
                "control": _rate([row for row in rows if row["holdout"]], "good", "scored"),
            }
            for day, rows in by_day.items()
        ],
    }


def _comparison(rows: list[Row], successes: str, trials: str) -> dict[str, Any]:
    """Compare the two groups. A run that was not assigned to one at random is in neither."""
    learning, control = (
        _rate([r for r in rows if r["holdout"] is group], successes, trials) for group in (False, True)
    )
    difference = None
    if learning["runs"] and control["runs"]:
        interval = unpaired_difference(learning["successes"], learning["runs"], control["successes"], control["runs"])
        difference = {"value": round(learning["rate"] - control["rate"], 4), "interval": _rounded(interval)}
    return {"with_learning": learning, "control": control, "difference": difference}


def _rate(rows: list[Row], successes: str, trials: str) -> dict[str, Any]:
    good, runs = (sum(row[name] for row in rows) for name in (successes, trials))
    return {
        "runs": runs,
        "successes": good,
        "rate": round(good / runs, 4) if runs else None,
        "interval": _rounded(wilson(good, runs)) if runs else None,
    }


def _rounded(interval: Iterable[float]) -> list[float]:
    return [round(bound, 4) for bound in interval]
