"""LangChain's and Pydantic AI's tool objects, with the real libraries."""

import subprocess
import sys
from typing import Annotated

import pydantic_ai
import pytest
from langchain_core import tools as langchain
from pydantic import BaseModel, field_validator

from hardwon import UsageError, tool
from hardwon.testing import calls
from hardwon.tools import executor
from hardwon.tools.definition import BadArguments
from support.served import served, soon


class Parcel(BaseModel):
    """Weigh a parcel."""

    grams: int

    @field_validator("grams")
    @classmethod
    def positive(cls, grams):
        assert grams > 0
        return grams


def add(a: int, b: int = 2) -> int:
    """Add two numbers."""
    return a + b


async def add_async(a: int, b: int = 2) -> int:
    """Add two numbers."""
    return a + b


def weigh(parcel: Parcel) -> int:
    """Weigh a parcel."""
    return parcel.grams


class Adder(langchain.BaseTool):
    name: str = "add"
    description: str = "Add two numbers."

    def _run(self, a: int, b: int = 2) -> int:
        return a + b


SCHEMA = {"type": "object", "properties": {"a": {"type": "integer"}}, "required": ["a"]}


async def run(source, **arguments):
    declared = tool(source)
    return await executor.call(declared, declared.check(arguments), 60)


@pytest.mark.parametrize(
    "source",
    [
        langchain.tool(add),
        langchain.tool(add_async),
        Adder(),
        langchain.StructuredTool(name="add", description="Add two numbers.", args_schema=SCHEMA, func=add),
        pydantic_ai.Tool(add),
        pydantic_ai.Tool(add_async),
        pydantic_ai.Tool.from_schema(add, "add", "Add two numbers.", SCHEMA),
    ],
    ids=lambda source: type(source).__name__,
)
async def test_a_tool_object_is_described_checked_and_run(source):
    declared = tool(source)
    assert (declared.name, declared.spec.description) == (source.name, "Add two numbers.")
    assert declared.spec.parameters["required"] == ["a"] and not declared.spec.idempotent
    assert (await run(source, a="40")).output == "42"
    for arguments in ({}, {"a": "many"}, {"a": 1, "c": 1}):
        with pytest.raises(BadArguments):
            declared.check(arguments)


async def test_models_as_parameters_and_a_single_text_input():
    assert (await run(langchain.tool(weigh), parcel={"grams": 5})).output == "5"
    assert (await run(pydantic_ai.Tool(weigh), grams=5)).output == "5"
    with pytest.raises(BadArguments, match="grams"):
        tool(pydantic_ai.Tool(weigh)).check({"grams": 0})
    shout = langchain.Tool("shout", str.upper, "Shout.")
    (parameter,) = tool(shout).spec.parameters["properties"]
    assert (await run(shout, **{parameter: "hi"})).output == "HI"


@pytest.mark.parametrize(
    ("declare", "error"), [(langchain.tool, langchain.ToolException), (pydantic_ai.Tool, pydantic_ai.ModelRetry)]
)
async def test_the_librarys_error_goes_to_the_model_and_keeps_its_doubt(declare, error):
    def pay(broken: bool):
        """Pay."""
        raise error("Try less.") from (ConnectionResetError() if broken else None)

    refused, broken = [await run(declare(pay), broken=value) for value in (False, True)]
    assert (refused.failure.type, refused.failure.message, refused.unknown) == ("ToolError", "Try less.", False)
    assert broken.unknown


def test_what_the_library_would_inject_is_never_the_models_to_set():
    @langchain.tool
    def optional(query: str, user: Annotated[str, langchain.InjectedToolArg] = "guest"):
        """Search."""

    @langchain.tool
    def required(query: str, user: Annotated[str, langchain.InjectedToolArg]):
        """Search."""

    def with_context(ctx: pydantic_ai.RunContext[str]): ...

    with pytest.raises(BadArguments, match="user"):
        tool(optional).check({"query": "x", "user": "admin"})
    with pytest.raises(UsageError, match="injected argument 'user'"):
        tool(required)
    for source in (pydantic_ai.Tool(with_context), pydantic_ai.Tool(add, prepare=lambda ctx, definition: None)):
        with pytest.raises(UsageError, match="needs a RunContext"):
            tool(source)


def test_options_apply_and_neither_library_is_imported_for_a_plain_tool():
    declared = tool(name="plus", idempotent=True, approval=lambda b: b > 2)(langchain.tool(add))
    assert (declared.spec.name, declared.spec.idempotent) == ("plus", True)
    assert declared.predicate(declared.check({"a": 1})) is False
    assert tool(pydantic_ai.Tool(add, timeout=7)).spec.timeout == 7
    program = "import hardwon, sys; hardwon.tool(len); print({'langchain_core', 'pydantic_ai'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "set()\n"


async def test_an_agent_calls_both_kinds_and_approval_carries_over(project, model):
    model.script([calls(("add", {"a": 1}), ("weigh", {"grams": 5})), "done"])
    async with served(project, langchain.tool(add), pydantic_ai.Tool(weigh, requires_approval=True)) as client:
        handle = await client.start("go")
        assert [(asked.tool, asked.arguments) for asked in await soon(handle.approvals)] == [("weigh", {"grams": 5})]
        await handle.approve()
        await handle.result()
    assert model.requests[-1].results == ["3", "5"]
