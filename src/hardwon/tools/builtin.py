"""The tools that come with hardwon."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from graphlib import CycleError, TopologicalSorter
from heapq import heappop, heappush
from typing import Any

from hardwon.errors import ToolError
from hardwon.journal.sharing import PAST_RUNS
from hardwon.tools import search as web
from hardwon.tools.calculator import calculate
from hardwon.tools.definition import AnyTool, ToolContext, tool

ONLY_BY_NAME = (PAST_RUNS, "order_tasks", "check_plan")
"""The tools that a step gets only by naming them. `tools: "*"` leaves them out."""


@tool(idempotent=True, examples=["(48 + 27) * 3"], timeout=10)
def calculator(expression: str) -> str:
    """Work out an arithmetic expression exactly. It takes numbers, + - * / ** and parentheses."""
    return calculate(expression)


@tool(idempotent=True, timeout=10)
def order_tasks(tasks: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Put tasks, each with an id and depends_on, in their given order as far as their dependencies allow."""
    by_id = {str(task.get("id")): task for task in tasks}
    if not tasks or len(by_id) < len(tasks):
        raise ToolError("There must be at least one task, and each must have an id of its own.")
    needs = {id: [str(other) for other in task.get("depends_on") or ()] for id, task in by_id.items()}
    if unknown := sorted({other for others in needs.values() for other in others} - by_id.keys()):
        raise ToolError(f"depends_on names {unknown[0]!r}, which is no task's id. The ids are: {', '.join(by_id)}.")
    sorter, indexes, ordered = TopologicalSorter(needs), {id: index for index, id in enumerate(by_id)}, []
    try:
        sorter.prepare()
    except CycleError as error:
        raise ToolError(f"These tasks depend on each other in a cycle: {' → '.join(error.args[1])}.") from None
    ready: list[tuple[int, str]] = []
    while sorter.is_active():
        for id in sorter.get_ready():
            heappush(ready, (indexes[id], id))
        sorter.done(id := heappop(ready)[1])
        ordered.append(by_id[id])
    return ordered


@tool(idempotent=True, timeout=10)
def check_plan(tasks: list[dict[str, Any]]) -> None:
    """Say what keeps tasks from being put in order."""
    order_tasks(tasks)


@tool(idempotent=True, examples=["Which order do you mean?"])
def ask_user(question: str) -> str:
    """Ask the user one question, and get their answer. Use it only for what you cannot find out yourself."""
    raise ToolError("ask_user works only within a run.")  # there, `call_tool` waits for the answer instead


def search_tool(provider: str, contact: str | None) -> AnyTool:
    """Return the `search` tool for a provider, which is "wikipedia" or the URL of a SearXNG server."""

    @tool(idempotent=True, examples=["height of Mount Kenya"], timeout=60)
    async def search(query: str) -> str:
        """Search the web for facts. It returns the titles, links and snippets of the best results."""
        return await web.search(query, provider=provider, contact=contact)

    return search


def past_runs_tool(describe: Callable[[str, str, bool, bool], Awaitable[str]]) -> AnyTool:
    """Return the tool that searches past runs.

    `describe` takes a query, a scope, whether the scope was named, and whether the run may be given lessons.
    """

    @tool(name=PAST_RUNS, idempotent=True, examples=["user authentication"], timeout=60)
    async def past_runs(query: str, ctx: ToolContext) -> str:
        """Find earlier runs and failures that resemble a request."""
        return await describe(query, ctx.scope, ctx.scope_named, ctx.lessons)

    return past_runs
