"""Computes the success rates, latencies and daily trends of a project's ended runs."""

from __future__ import annotations

from typing import Any

from hardwon.graph.graph import Graph


async def stats(graph: Graph, scope: str | None, since: str) -> dict[str, Any]:
    """Return statistics by run, agent, tool and day.

    Cancelled work counts as neither a success nor a failure, and calls that a retry reused are not counted twice.
    """
    parts = {
        name: await graph.run(f"stats_{name}", scope=scope, since=since) for name in ("runs", "agents", "tools", "days")
    }
    for row in (*parts["runs"], *parts["agents"], *parts["tools"]):
        row["success_rate"] = round(row["completed"] / row["count"], 4) if row["count"] else None
    return {"since": since, **parts, "runs": parts["runs"][0]}
