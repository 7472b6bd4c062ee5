"""Tools as people write them, and arguments as models send them."""

from __future__ import annotations

import enum
import functools
import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Literal, NotRequired, TypedDict, Unpack

import pytest
from pydantic import AfterValidator, BaseModel, Field

from hardwon import UsageError, tool
from hardwon.agent.arguments import RawCall, native_calls
from hardwon.tools import executor
from hardwon.tools.changes import takes_same_parameters
from hardwon.tools.definition import BadArguments

if TYPE_CHECKING:
    from decimal import Decimal

    from stubs_only import Ledger

    from hardwon import ToolContext


async def output(declared, **arguments):
    outcome = await executor.call(declared, declared.check(arguments), 60)
    assert outcome.failure is None, outcome.failure
    return outcome.output


def invoices(passcode: str, month: Literal["May"], branch: str = "") -> str:
    """List invoices."""
    return f"{passcode} {month} {branch}"


def with_passcode(function):
    @functools.wraps(function)
    def supplied(month):
        return function("maple", month, "north")

    return supplied


def logged(function):
    @functools.wraps(function)
    def passing(*args, **kwargs):
        return function(*args, **kwargs)

    return passing


@dataclass
class Invoices:
    passcode: str = "maple"

    async def __call__(self, month: Literal["May"]) -> str:
        """List invoices."""
        return invoices(self.passcode, month, "north")

    def bound(self, month: Literal["May"]) -> str:
        """List invoices."""
        return invoices(self.passcode, month, "north")

    @classmethod
    def of_class(cls, month: Literal["May"]) -> str:
        """List invoices."""
        return invoices(cls.passcode, month, "north")

    @staticmethod
    def static(month: Literal["May"], /) -> str:
        """List invoices."""
        return invoices("maple", month, "north")


FIXED = functools.partial(invoices, passcode="maple", branch="north")


@pytest.mark.parametrize(
    "function",
    [
        FIXED,
        functools.partial(invoices, "maple", branch="north"),
        functools.partial(tool(invoices), "maple", branch="north"),
        functools.update_wrapper(functools.partial(invoices, "maple", branch="north"), invoices),
        functools.partial(logged(invoices), passcode="maple", branch="north"),
        logged(FIXED),
        functools.cache(Invoices.static),
        with_passcode(invoices),
        Invoices(),
        Invoices().bound,
        Invoices.of_class,
        Invoices.static,
    ],
)
async def test_any_callable_offers_only_the_parameters_that_are_left_open(function):
    declared = tool(name="invoices")(function)
    assert declared.spec.description == "List invoices."
    assert declared.spec.parameters["properties"] == {"month": {"const": "May", "type": "string"}}
    assert await output(declared, month="May") == "maple May north"
    with pytest.raises(BadArguments, match="branch"):
        declared.check({"month": "May", "branch": "south"})


def test_a_partial_and_an_object_have_a_name():
    assert (tool(FIXED).name, tool(Invoices()).name) == ("invoices", "Invoices")
    assert tool(description="Bills.")(FIXED).spec.description == "Bills."


@pytest.mark.parametrize(
    "docstring",
    [
        "Ship.\n\nArgs:\n    city (str): Where to.\n\nReturns:\n    A label.",
        "Args:\n    city: Where to.",
        "Ship.\n\nParameters\n----------\ncity : str\n    Where to.",
        "Ship.\n\n:param city: Where to.\n:returns: A label.",
    ],
)
def test_parameters_are_described_by_docstring_annotation_or_field(docstring):
    def ship(city: str, kilos: Annotated[int, "The weight."], days: int = Field(3, description="How soon.")): ...

    ship.__doc__ = "\n" + docstring
    spec = tool(ship).spec
    assert [part["description"] for part in spec.parameters["properties"].values()] == [
        "Where to.",
        "The weight.",
        "How soon.",
    ]
    assert spec.description == docstring


async def test_variadic_parameters_take_a_list_and_further_names_but_not_hidden_ones():
    def total(unit: str, *amounts: int, key: str, ctx: ToolContext = None, **fees: int):
        return [unit, amounts, key, fees]

    declared = tool(functools.partial(total, key="k"))
    assert declared.check({"unit": "kg"}) == {"unit": "kg", "amounts": []}
    assert await output(declared, unit="kg", amounts=[1, "2"], tip="3") == '["kg", [1, 2], "k", {"tip": 3}]'
    for name in ("key", "ctx"):
        with pytest.raises(BadArguments, match=f"{name} cannot be set"):
            declared.check({"unit": "kg", name: 1})


def test_names_imported_for_the_type_checker_are_found():
    @tool
    def pay(amount: Decimal, ctx: ToolContext): ...

    assert pay.context_parameters == ["ctx"] and repr(pay.check({"amount": "1.10"})) == "{'amount': Decimal('1.10')}"


def unimportable(book: Ledger): ...
def takes_code(then: Callable[[], None]): ...
def undecorated(*args, **kwargs): ...


@pytest.mark.parametrize(
    ("function", "fix"),
    [
        (unimportable, "'Ledger' is not defined.*outside `if TYPE_CHECKING:`"),
        (takes_code, "functools.partial"),
        (undecorated, "functools.wraps"),
        (Invoices.bound, r"bound = tool\(instance.bound\)"),
        (Invoices.of_class.__func__, "Bind it first"),
        (vars(Invoices)["of_class"], "a bound method"),
    ],
)
def test_what_has_no_reading_is_refused_with_the_fix(function, fix):
    with pytest.raises(UsageError, match=fix):
        tool(function)


class Size(enum.Enum):
    SMALL = 1


class Address(TypedDict):
    city: str
    floor: NotRequired[int]


@dataclass
class Box:
    size: Size


class Line(BaseModel):
    sku: str
    tags: list[str] = []


@tool
def order(
    lines: list[Line] = (),
    to: list[Address] | None = None,
    box: Box | None = None,
    note: str = "none",
    either: str | list[str] = "",
    counts: Iterable[int] = (),
    most: int | None = 5,
    code: Annotated[str, AfterValidator(lambda code: {"a": "A"}[code])] = "A",
): ...


@pytest.mark.parametrize(
    ("name", "sent", "read"),
    [
        ("lines", '[{"sku": "K1"}]', [Line(sku="K1")]),
        ("lines", ['{"sku": 7, "tags": "[\\"a\\"]"}'], [Line(sku="7", tags=["a"])]),
        ("lines", [{"sku": "[1]", "tags": None}], [Line(sku="[1]")]),
        ("to", "[{'city': 'Oslo'}]", [{"city": "Oslo"}]),
        ("box", {"size": "1"}, Box(Size.SMALL)),
        ("note", '{"a": 1}', '{"a": 1}'),
        ("note", None, "none"),
        ("either", '["a"]', '["a"]'),
        ("counts", [1], [1]),
        ("most", "None", None),
        ("most", None, None),
    ],
)
def test_an_argument_with_one_reading_gets_it(name, sent, read):
    assert order.check({name: sent})[name] == read


@pytest.mark.parametrize(
    "arguments", [{"lines": "K1, K2"}, {"lines": [{"sku": None}]}, {"most": "1.5"}, {"to": [{}]}, {"code": "b"}]
)
def test_any_other_argument_is_refused(arguments):
    with pytest.raises(BadArguments):
        order.check(arguments)


def test_arguments_that_are_encoded_twice_are_read():
    [request] = native_calls([RawCall("1", "order", json.dumps(json.dumps({"note": "a"})))], 0)
    assert (request.arguments, request.problem) == ({"note": "a"}, None)


def test_a_paused_run_of_the_first_release_finds_its_tools_unchanged():
    def file(description: Annotated[str, "What happened."], size: Size): ...

    recorded = {
        "$defs": {"Size": {"enum": [1], "title": "Size", "type": "integer"}},
        "additionalProperties": False,
        "properties": {"description": {"type": "string"}, "size": {"$ref": "#/$defs/Size", "default": 1}},
        "required": ["description"],
        "type": "object",
    }
    declared = tool(functools.partial(file, size=Size.SMALL))
    assert takes_same_parameters(declared, recorded)
    recorded["properties"]["description"] = {"type": "integer"}
    assert not takes_same_parameters(declared, recorded)


def test_a_tool_keeps_the_attributes_of_its_function():
    def find(order: str):
        """Find an order."""

    find.owner, find.check = "shop", None
    assert (tool(find).owner, tool(find).check({"order": "7"})) == ("shop", {"order": "7"})


def test_a_pydantic_class_is_described_by_its_own_text():
    class Search(BaseModel):
        query: str = Field(description="A few words.")

    spec = tool(Search).spec
    assert (spec.description, spec.parameters["properties"]["query"]["description"]) == ("Search", "A few words.")


class Options(TypedDict):
    limit: int


def test_unpacked_keywords_are_refused_with_the_fix():
    def find(**options: Unpack[Options]):
        """Find an order."""

    with pytest.raises(UsageError, match="take the TypedDict as one parameter"):
        tool(find)
