"""Deleting from the graph, in transactions that fit a small heap."""

from __future__ import annotations

from typing import Any

from hardwon.core.state import Pruned
from hardwon.graph.graph import KINDS, Graph

NODES_AT_ONCE = 5000
_PATTERNS_AT_ONCE = 2000


async def delete_executions(graph: Graph, executions: list[str], counts: Pruned) -> None:
    """Delete from the leaves up, so that an interruption leaves no orphan. What the runs taught stays."""
    for name in ("calls", "steps", "executions"):
        deleted = NODES_AT_ONCE
        while deleted == NODES_AT_ONCE:
            deleted = (await graph.run(f"delete_{name}", ids=executions, limit=NODES_AT_ONCE))[0]["deleted"]
            setattr(counts, name, getattr(counts, name) + deleted)


async def delete_some_patterns(graph: Graph, which: str, counts: Pruned, **parameters: Any) -> bool:
    """Delete a batch of the failures and successes that a query finds. Return whether there were any."""
    before = counts.failures + counts.successes
    for kind, name in KINDS.items():
        rows = await graph.run_parts([which, "delete_patterns"], kind, limit=_PATTERNS_AT_ONCE, **parameters)
        setattr(counts, name, getattr(counts, name) + rows[0]["deleted"])
    return counts.failures + counts.successes > before


async def delete_patterns(graph: Graph, which: str, counts: Pruned, **parameters: Any) -> None:
    while await delete_some_patterns(graph, which, counts, **parameters):
        pass


async def count_old(graph: Graph, executions_before: str, patterns_before: str) -> Pruned:
    counts = Pruned(**(await graph.run("count_old", before=executions_before))[0])
    for kind, name in KINDS.items():
        setattr(
            counts,
            name,
            (await graph.run_parts(["old_patterns", "count_patterns"], kind, before=patterns_before))[0]["count"],
        )
    return counts
