"""The tools that come with hardwon."""

from __future__ import annotations

from collections.abc import Awaitable, Callable

from hardwon.tools import search as web
from hardwon.tools.calculator import calculate
from hardwon.tools.definition import AnyTool, ToolContext, tool

PAST_RUNS = "past_runs"


@tool(idempotent=True, examples=["(48 + 27) * 3"], timeout=10)
def calculator(expression: str) -> str:
    """Work out an arithmetic expression exactly. It takes numbers, + - * / ** and parentheses."""
    return calculate(expression)


def search_tool(provider: str, contact: str | None) -> AnyTool:
    @tool(idempotent=True, examples=["height of Mount Kenya"], timeout=60)
    async def search(query: str) -> str:
        """Search the web for facts. It returns the titles, links and snippets of the best results."""
        return await web.search(query, provider=provider, contact=contact)

    return search


def past_runs_tool(describe: Callable[[str, str], Awaitable[str]]) -> AnyTool:
    """`describe` takes a query and a scope."""

    @tool(name=PAST_RUNS, idempotent=True, examples=["user authentication"], timeout=60)
    async def past_runs(query: str, ctx: ToolContext) -> str:
        """Find earlier runs and failures that resemble a request."""
        return await describe(query, ctx.scope)

    return past_runs
