"""A user's chain, which mypy checks with the source. It also fails if a line that is marked as wrong passes."""

import asyncio
from datetime import datetime
from typing import Any, assert_type

from pydantic import BaseModel

import hardwon


class Invoice(BaseModel):
    cents: int


@hardwon.tool
def total(draft: Invoice) -> int:
    return draft.cents


@hardwon.tool(idempotent=True)
async def fetch(order: str) -> Invoice:
    return Invoice(cents=1)


@hardwon.tool
async def refund(cents: int, ctx: hardwon.ToolContext) -> str:
    return ctx.scope


@hardwon.tool
def note(text: str, ctx: hardwon.ToolContext) -> bool:
    return True


@hardwon.tool
def scope(ctx: hardwon.ToolContext) -> str:
    return ctx.scope


@hardwon.chain(name="inner")
async def inner(run: hardwon.Run, request: str, rounds: int = 3) -> Invoice:
    return await run.agent("extract", request, output=Invoice, tools=[total, "search"], files=run.files)


@hardwon.chain
async def outer(run: hardwon.Run, request: str) -> list[int]:
    draft = assert_type(await run.chain(inner, request, rounds=2), Invoice)
    assert_type(await run.chain("other", request, inputs={"a": 1}), Any)
    assert_type(await run.agent("write", request), str)
    assert_type(await run.agent("list", request, output=list[str]), list[str])
    assert_type(await run.tool(total, draft=draft), int)
    assert_type(await run.tool(fetch, "A-1"), Invoice)
    assert_type(await run.tool(refund, cents=1), str)
    assert_type(await run.tool(note, text="a"), bool)
    assert_type(await asyncio.gather(run.tool(total, draft), run.agent("a", "b")), tuple[int, str])
    assert_type(await run.ask("Which?", Invoice, timeout="2d"), Invoice)
    assert_type(await run.ask("Why?"), str)
    assert_type(await run.wait("paid", int), int)
    assert_type(await run.tool(scope), str)
    assert_type(run.now(), datetime)
    await run.tool(total, draft="text")  # type: ignore[arg-type]
    await run.chain(inner, request, rounds="two")  # type: ignore[arg-type]
    await run.agent("write", request, temprature=1)  # type: ignore[call-overload]
    return await run.map(lambda each: run.tool(total, each), [draft])


def start() -> None:
    assert_type(outer.parse(hardwon.run("Go", chain=outer)), list[int])
