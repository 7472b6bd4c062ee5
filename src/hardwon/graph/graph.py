"""Runs queries on one project's part of the graph."""

from __future__ import annotations

import asyncio
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from hardwon.core import ids
from hardwon.errors import UsageError, suggest
from hardwon.graph.connection import Connection, GraphUnavailable, Row, queries
from hardwon.util.text import map_strings, well_formed

_ORDER = {
    "chain_execution": "n.startTime DESC",
    "agent_step": "n.executionId DESC, n.stepIndex",
    "failure_pattern": "n.timestamp DESC",
    "failure_cluster": "n.id",
    "success_pattern": "n.timestamp DESC",
    "example_pattern": "n.timestamp DESC",
    "feedback": "n.timestamp DESC",
    "llm_call": "n.executionId DESC, n.stepIndex, n.turn",
    "tool_call": "n.executionId DESC, n.stepIndex, n.turn, n.callIndex",
}
_INTERNAL = ("terms", "metadataIndex", "embedding", "space", "target", "taskKey", "requestKey", "answerKey")
KINDS = {"failure": "failures", "success": "successes"}
"""The two kinds of pattern node, each with the plural that names it in queries and counts."""


@dataclass(frozen=True)
class Node(Mapping[str, Any]):
    """A node of the graph. `node["status"]` is short for `node.properties["status"]`."""

    id: str
    label: str
    properties: dict[str, Any]

    def __getitem__(self, key: str) -> Any:
        return self.properties[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self.properties)

    def __len__(self) -> int:
        return len(self.properties)


class Graph:
    """One project's view of the graph. Every query gets the project's name as `$project`."""

    def __init__(self, connection: Connection, project: str) -> None:
        self.connection = connection
        self.project = project

    async def run(self, name: str, timeout: float | None = None, /, **parameters: Any) -> list[Row]:
        """Run one of the named queries in queries/."""
        try:
            async with asyncio.timeout(timeout):
                return await self.connection.run(queries()[name], project=self.project, **parameters)
        except TimeoutError:
            raise GraphUnavailable(
                f"Neo4j took over {timeout:g} s for a query. Check its load and its locks."
            ) from None

    async def get_node(self, id: str) -> Node | None:
        """Return this project's execution, step, call or failure with that id."""
        rows = await self.run("node", id=well_formed(id))
        return _node(next(x for x in rows[0]["labels"] if x in _ORDER), rows[0]["properties"]) if rows else None

    async def query_nodes(
        self, label: str, filters: Mapping[str, Any] | None = None, *, limit: int = 100
    ) -> list[Node]:
        """Return this project's nodes whose properties equal the filters, with the newest runs first."""
        if label not in _ORDER:
            raise UsageError(f"Unknown label {label!r}. {suggest(label, _ORDER)}")
        if not isinstance(limit, int) or not 0 <= limit < 2**31:
            raise UsageError(f"The limit must be a whole number from 0 up, not {limit!r}.")
        conditions = ["n.project = $project"]
        values: list[Any] = []
        for key, value in (filters or {}).items():
            # A property name cannot be a query parameter if an index is to be used. So the name is validated and then
            # written into the query.
            if not re.fullmatch(r"[A-Za-z]\w{0,63}", key, re.ASCII):
                raise UsageError(f"{key!r} is not the name of a property. docs/graph.md lists them.")
            conditions.append(f"n.{key} IS NULL" if value is None else f"n.{key} = $values[{len(values)}]")
            values.append(map_strings(value, well_formed))
        rows = await self.connection.run(
            f"MATCH (n:{label}) WHERE {' AND '.join(conditions)} "
            f"RETURN properties(n) AS properties ORDER BY {_ORDER[label]} LIMIT $limit",
            project=self.project,
            values=values,
            limit=limit,
        )
        return [_node(label, row["properties"]) for row in rows]

    async def run_parts(self, names: list[str], kind: str, /, **parameters: Any) -> list[Row]:
        """Join named queries into one and run it, with `KIND` in the text replaced by `kind`.

        A name that belongs to no query is inserted as Cypher.
        """
        text = "\n".join(queries().get(name, name) for name in names).replace("KIND", kind)
        return await self.connection.run(text, project=self.project, **parameters)

    async def similar(self, kind: str, source: str, /, **parameters: Any) -> list[Row]:
        """Return the failure or success patterns that are similar to a request.

        The full-text index is always searched. If `source` is "scan" or "index", the vectors are searched too.
        """
        sources = ["from_words"] if source == "words" else [f"from_{source}", "UNION", "from_words"]
        return await self.run_parts(["CALL () {", *sources, "}", "candidates", f"as_{KINDS[kind]}"], kind, **parameters)


def metadata_index(metadata: Mapping[str, Any]) -> list[str]:
    """Return the digests that `--meta K=V` is matched against. The number 7 and the text "7" get the same digest."""
    return [ids.digest(k, v if isinstance(v, str) else json.dumps(v, sort_keys=True)) for k, v in metadata.items()]


def _node(label: str, properties: Row) -> Node:
    shown = {key: value for key, value in properties.items() if key not in _INTERNAL}
    if isinstance(shown.get("metadata"), str):
        shown["metadata"] = json.loads(shown["metadata"])
    return Node(shown["id"], label, shown)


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
