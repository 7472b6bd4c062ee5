"""What `@chain` accepts, and what a type checker makes of it."""

import subprocess
import sys
import textwrap

import pytest

import hardwon

SAMPLE = """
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
        assert_type(run.now(), datetime)
        await run.tool(total, draft="text")  # wrong
        await run.chain(inner, request, rounds="two")  # wrong
        await run.agent("write", request, temprature=1)  # wrong
        return await run.map(lambda each: run.tool(total, each), [draft])


    assert_type(outer.parse(hardwon.run("Go", chain=outer)), list[int])
"""


def test_mypy_knows_the_types_of_calls_and_finds_wrong_arguments(tmp_path, pytestconfig):
    sample = textwrap.dedent(SAMPLE)
    (tmp_path / "sample.py").write_text(sample)
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", tmp_path / "sample.py"]
    # The project's own folder has mypy's cache of hardwon and its dependencies.
    found = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True).stdout
    wrong = {number for number, line in enumerate(sample.splitlines(), 1) if line.endswith("# wrong")}
    assert {int(line.split(":")[1]) for line in found.splitlines() if ": error:" in line} == wrong, found


def plain(run, request): ...
async def no_request(run): ...
async def typed_request(run, request: int): ...
async def variadic(run, request, *more): ...
async def odd_input(run, request, lock: type(sys)): ...


@pytest.mark.parametrize(
    ("function", "advice"),
    [
        (plain, "goes above an async function"),
        ("name", "Its options are keywords"),
        (no_request, "request: str"),
        (typed_request, "which is text"),
        (variadic, "a name of its own"),
        (odd_input, "types that JSON can hold"),
    ],
)
def test_a_function_that_cannot_be_a_chain_is_refused(function, advice):
    with pytest.raises(hardwon.UsageError, match=advice):
        hardwon.chain(function)
