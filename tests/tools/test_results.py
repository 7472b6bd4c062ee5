"""What becomes of a tool's result, and where a tool's code runs."""

import asyncio
import contextvars
import datetime
import decimal
import enum
import itertools
import json
import sqlite3
import threading
from collections.abc import Iterable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

import httpx2
import numpy
import pytest
from pydantic import BaseModel

from hardwon import ToolError, limits, tool
from hardwon.runner.blocking import wait_in_thread
from hardwon.tools import event_loop, executor
from hardwon.tools.definition import ResultWithText


async def called(function, timeout=60):
    return await executor.call(tool(name="give")(function), {}, timeout)


@dataclass
class Point:
    x: Any


class Model(BaseModel):
    x: Any


class Plain:
    def __init__(self):
        self.x, self._key = Point(1), "hidden"


class Account:
    def __init__(self):
        self.password = "hunter2"

    def __repr__(self):
        return "Account(ann)"


@dataclass
class Letter:
    to: str
    body: str = field(default="Dear Ann", repr=False)


class Page(BaseModel, frozen=True):
    rows: Iterable[int]
    more: Any = None


class Colour(enum.Enum):
    RED = "red"


@pytest.mark.parametrize(
    ("value", "data"),
    [
        (Point({1}), {"x": [1]}),
        (Model(x=numpy.array([1, 2])), {"x": [1, 2]}),
        ([Account(), Letter("ann")], ["Account(ann)", {"to": "ann", "body": "Dear Ann"}]),
        (SimpleNamespace(x=Point(1), _key="hidden"), {"x": {"x": 1}}),
        (Page(rows=iter([1, 2]), more=[Point(iter("a"))]), {"rows": [1, 2], "more": [{"x": ["a"]}]}),
        ([b"abc", decimal.Decimal("1.10"), Colour.RED, range(2)], ["abc", "1.10", "red", [0, 1]]),
        ({"a": 1}.items(), [["a", 1]]),
        ({numpy.int64(1): 0, datetime.date(2026, 1, 2): 0}, {"1": 0, "2026-01-02": 0}),
        ([float("nan"), float("-inf")], ["NaN", "-Infinity"]),
        ([numpy.int64(6), numpy.True_, numpy.float32(0.1), numpy.eye(1)], [6, True, 0.1, [[1.0]]]),
        (numpy.array(["2026-01-02", "NaT"], "datetime64[ns]"), ["2026-01-02T00:00:00.000000000", None]),
        (numpy.ma.array([1, 2], mask=[0, 1]), [1, None]),
    ],
)
async def test_a_result_is_written_as_json(value, data):
    outcome = await called(lambda: value)
    assert outcome.output == outcome.value == json.dumps(data)


async def test_a_cursor_is_read_in_the_thread_that_made_it():
    def rows():
        connection = sqlite3.connect(":memory:")
        connection.row_factory = sqlite3.Row
        return connection.execute("SELECT 1 AS n")

    assert (await called(rows)).output == '[{"n": 1}]'


def circular():
    (value := []).append(value)
    return value


@pytest.mark.parametrize(
    "make",
    [
        object,
        Plain,
        lambda: Model(x=Plain()),
        lambda: Model(x=circular()),
        circular,
        lambda: b"\xff",
        lambda: {1: "a", "1": "b"},
        lambda: httpx2.BasicAuth,
        httpx2.Client,
    ],
)
async def test_a_result_with_no_faithful_form_is_an_error_of_a_tool_that_ran(make):
    outcome = await called(lambda: make())
    assert (outcome.failure.type, outcome.ran) == ("BadResult", True)


async def test_a_generator_gives_its_items_its_value_or_its_error():
    def rows(items, value):
        yield from items
        if isinstance(value, Exception):
            raise value
        return value

    async def pages():
        yield "a"
        yield Point(1)

    assert (await called(lambda: rows("ab", None))).output == '["a", "b"]'
    assert (await called(lambda: rows("", "gone"))).output == "gone"
    assert (await called(lambda: rows("a", 1))).output == '{"items": ["a"], "result": 1}'
    assert (await called(pages)).output == '["a", {"x": 1}]'
    assert (await called(lambda: rows("", ToolError("Give a month.")))).failure.refusal
    assert (await called(lambda: rows("a", ConnectionResetError()))).unknown


async def endless():
    while True:
        yield "row" * 100


def doubled():
    value = [0]
    for _ in range(100):
        value = [value, value]
    return value


@pytest.mark.parametrize(
    "function",
    [
        endless,
        doubled,
        lambda: Page(rows=itertools.count()),
        lambda: Model(x={"a": [Point(itertools.repeat(None))]}),
        lambda: Model(x=doubled()),
        lambda: Model(x=range(10**12)),
        lambda: {"rows": itertools.count()},
        lambda: numpy.broadcast_to(0, (10**9, 10**9)),
    ],
)
async def test_a_result_without_end_stops_at_the_limit(function, monkeypatch):
    monkeypatch.setattr(limits, "RESULT", 10_000)
    assert (await called(function)).failure.type == "ResultTooLarge"


async def test_a_generator_is_stopped_after_its_timeout():
    go, closed = threading.Event(), threading.Event()

    def rows():
        try:
            while go.wait():
                yield 0
        finally:
            closed.set()

    outcome = await called(rows, timeout=0.05)
    go.set()
    assert (outcome.failure.type, outcome.unknown) == ("ToolTimeout", True) and closed.wait(60)


@pytest.mark.parametrize(
    ("texts", "value", "output"),
    [
        (["Found 1."], {"crates": ["K"]}, 'Found 1.\n{"crates": ["K"]}'),
        (["Found 1."], "K", "Found 1.\nK"),
        ([], {"crates": []}, '{"crates": []}'),
        (['{"a":1}'], {"a": 1}, '{"a":1}'),
        (["1", "2"], [1, 2], "1\n2"),
    ],
)
async def test_structured_content_reaches_the_model_once(texts, value, output):
    assert (await called(lambda: ResultWithText(texts, value))).output == output


@pytest.mark.parametrize("yields", [False, True])
def test_an_async_tool_that_blocks_holds_up_neither_the_worker_nor_its_timeout(yields):
    entered, go, started = threading.Event(), threading.Event(), []

    async def blocks():
        entered.set()
        go.wait(60)

    async def blocking_rows():
        yield await blocks()

    async def late():
        started.append("late")

    async def work():
        blocked = asyncio.create_task(called(blocking_rows if yields else blocks, timeout=1))
        await asyncio.to_thread(entered.wait, 60)
        outcomes = [await called(lambda: "beside"), await called(late, timeout=0.01), await blocked]
        go.set()
        await event_loop.run(asyncio.sleep(0.05))
        return [outcome.output or outcome.failure.type for outcome in outcomes]

    assert wait_in_thread(work()) == ["beside", "ToolTimeout", "ToolTimeout"] and started == []


def test_tools_share_the_lifespans_loop_and_see_the_callers_context():
    user, tasks = contextvars.ContextVar("user"), []

    @asynccontextmanager
    async def pool():
        tasks.append(asyncio.current_task())
        yield asyncio.get_running_loop()
        tasks.append(asyncio.current_task())

    async def work():
        async with event_loop.entered(pool) as loop:

            async def whoami():
                return [user.get(), asyncio.get_running_loop() is loop]

            return (await called(whoami)).output, (await called(lambda: user.get())).output

    user.set("ada")
    assert wait_in_thread(work()) == ('["ada", true]', "ada")
    assert len(tasks) == 2 and tasks[0] is tasks[1]
