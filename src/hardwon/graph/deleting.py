"""Deleting from the graph, in transactions that fit a small heap."""

from __future__ import annotations

from typing import Any

from hardwon.core.state import Pruned
from hardwon.graph.graph import Graph

NODES_AT_ONCE = 5000


async def delete_executions(graph: Graph, executions: list[str], counts: Pruned) -> None:
    """Delete from the leaves up, so that an interruption leaves no orphan. Failures stay."""
    counts.calls += await delete_all(graph, "delete_calls", ids=executions)
    counts.steps += await delete_all(graph, "delete_steps", ids=executions)
    counts.executions += await delete_all(graph, "delete_executions", ids=executions)


async def delete_some(graph: Graph, query: str, **parameters: Any) -> int:
    return int((await graph.run(query, limit=NODES_AT_ONCE, **parameters))[0]["deleted"])


async def delete_all(graph: Graph, query: str, **parameters: Any) -> int:
    total = 0
    while (deleted := await delete_some(graph, query, **parameters)) == NODES_AT_ONCE:
        total += deleted
    return total + deleted
