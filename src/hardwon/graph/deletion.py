"""Deletes from the graph, in transactions small enough for a Neo4j with little memory."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from hardwon.core.payloads import Pruned
from hardwon.graph.graph import KINDS, Graph
from hardwon.util.text import map_strings

EXECUTIONS_AT_ONCE = 500
NODES_AT_ONCE = 5000
_TEXTS_AT_ONCE = 1000
_PATTERNS_AT_ONCE = 2000


async def delete_executions(graph: Graph, executions: list[str], counts: Pruned) -> None:
    """Delete runs from the graph, but keep their lessons and approaches.

    Calls go first, then steps, then executions, so that an interruption leaves no orphaned node.
    """
    for name in ("calls", "steps", "executions"):
        deleted = NODES_AT_ONCE
        while deleted == NODES_AT_ONCE:
            deleted = (await graph.run(f"delete_{name}", ids=executions, limit=NODES_AT_ONCE))[0]["deleted"]
            setattr(counts, name, getattr(counts, name) + deleted)


async def erase_executions(graph: Graph, executions: list[str], counts: Pruned) -> None:
    """Delete runs from the graph, together with their lessons and approaches."""
    for offset in range(0, len(executions), EXECUTIONS_AT_ONCE):
        chunk = executions[offset : offset + EXECUTIONS_AT_ONCE]
        await delete_patterns(graph, "patterns_of_runs", counts, ids=chunk)
        await delete_executions(graph, chunk, counts)


async def redact(graph: Graph, execution: str, clean: Callable[[str], str]) -> None:
    """Apply `clean` to the text of a run's nodes.

    A failure or success pattern whose text would change is deleted instead, because other data is derived from its
    text.
    """
    after = ""
    while nodes := await graph.run("texts_of_run", id=execution, after=after, limit=_TEXTS_AT_ONCE):
        rows, patterns = [], []
        for node in nodes:
            cleaned = map_strings(node["properties"], clean)
            changes = {name: value for name, value in cleaned.items() if value != node["properties"].get(name)}
            if changes and any(f"{kind}_pattern" in node["labels"] for kind in KINDS):
                patterns.append(node["id"])
            elif changes:
                rows.append({"id": node["id"], "changes": changes})
        await graph.run("set_texts", rows=rows)
        if patterns:
            await delete_patterns(graph, "patterns_by_id", Pruned(), ids=patterns)
        after = nodes[-1]["id"]


async def delete_some_patterns(graph: Graph, query_name: str, counts: Pruned, **parameters: Any) -> bool:
    """Delete a batch of the failures and approaches that a query finds. Return whether there were any."""
    before = counts.failures + counts.successes
    for kind, name in KINDS.items():
        rows = await graph.run_parts([query_name, "delete_patterns"], kind, limit=_PATTERNS_AT_ONCE, **parameters)
        setattr(counts, name, getattr(counts, name) + rows[0]["deleted"])
    return counts.failures + counts.successes > before


async def delete_patterns(graph: Graph, query_name: str, counts: Pruned, **parameters: Any) -> None:
    """Delete all the failures and approaches that a query finds."""
    while await delete_some_patterns(graph, query_name, counts, **parameters):
        pass


async def count_old(graph: Graph, executions_before: str, patterns_before: str, kept: set[str]) -> Pruned:
    """Count what retention would delete, without deleting it. The runs in `kept` stay whatever their age."""
    counts = Pruned(**(await graph.run("count_old", before=executions_before, kept=dict.fromkeys(kept, True)))[0])
    for kind, name in KINDS.items():
        rows = await graph.run_parts(["old_patterns", "count_patterns"], kind, before=patterns_before)
        setattr(counts, name, rows[0]["count"])
    return counts
