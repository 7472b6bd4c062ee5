"""An eval's digest, which decides whether a paused eval continues. The pinned values come from release 0.1."""

from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace
from typing import Annotated
from unittest.mock import AsyncMock

import mcp_types
import pytest
from pydantic import BaseModel, Field

from hardwon import Chain, Step, tool
from hardwon.core.records import ModelSpec
from hardwon.errors import UsageError
from hardwon.evals import fingerprints, runner
from hardwon.evals.design import design
from hardwon.journal.locks import RunLocks
from hardwon.settings.loading import load_settings
from hardwon.tools.builtin import calculator, check_plan, order_tasks, past_runs_tool, search_tool
from hardwon.tools.mcp import McpTool

SETTINGS = """
model = "main"
[models.main]
name = "large"
base_url = "http://127.0.0.1:9/v1"
fallback = "spare"
[models.spare]
name = "small"
base_url = "http://127.0.0.1:9/v1"
"""


@dataclass
class Address:
    city: str
    """Where the parcel goes."""


class Parcel(BaseModel):
    grams: int = Field(description="Its weight.")


def plain(order: str, count: int = 1):
    """Look an order up."""


def documented(order: str, to: Address, parcel: Parcel, note: Annotated[str, "For the driver."] = ""):
    """Ship an order.

    Args:
        order: The order's number.
    """


def price(item: str, currency: str, connection=None):
    """Quote a price."""


def priced_in(currency):
    return tool(name="price")(partial(price, currency=currency, connection=object()))


SERVER = SimpleNamespace(entry=SimpleNamespace(idempotent=True, approval=False, timeout=30))
TOOLS = {
    "plain": [tool(plain)],
    "documented": [tool(documented)],
    "partial": [priced_in("EUR")],
    "mcp": [McpTool("find", SERVER, mcp_types.Tool(name="find", input_schema={"type": "object"}))],
    "built-in": [calculator, order_tasks, check_plan, search_tool("wikipedia", None), past_runs_tool(None)],
}
DIGESTS_IN_0_1 = {
    "plain": "258901358dd8d621c62d876d4dbfe745",
    "documented": "b1c27f9e481dfb6e8a22f683bee6c9f8",
    "partial": "445d5b1e3e6b913d243e4cbe1570f1fc",
    "mcp": "6ffa9a6c63d3330cfc08178efe3251ef",
    "built-in": "93e24ec5036fd4c745c58ea7841d181d",
}


@pytest.fixture
def designed(tmp_path):
    (tmp_path / "hardwon.toml").write_text(SETTINGS)

    def designed(tools):
        steps = [Step(name="work", tools=tools, check="Is it right?"), Step(name="sum", chain="agent")]
        options = {"chains": [Chain(steps=steps)], "budget": {"tokens": 5000}}
        cases = [{"request": "2+3?", "expected": "5"}]
        return design(cases, options, load_settings(tmp_path), {each.name: each for each in tools})

    return designed


@pytest.mark.parametrize("name", TOOLS)
def test_an_eval_that_release_0_1_paused_continues(designed, name):
    chosen = designed(TOOLS[name])
    stored = chosen.plan().model_copy(update={"digest": DIGESTS_IN_0_1[name]})
    assert chosen.matches(stored)


def test_another_fixed_value_makes_another_eval(designed):
    stored = designed([priced_in("EUR")]).plan()
    assert designed([priced_in("EUR")]).matches(stored)
    assert not designed([priced_in("USD")]).matches(stored)


def test_a_fixed_iterator_is_not_used_up(designed):
    rows = iter([1, 2])
    designed([tool(name="price")(partial(price, connection=rows))])
    assert list(rows) == [1, 2]


def test_another_description_makes_another_eval(designed):
    stored = designed([tool(description="One.")(plain)]).plan()
    assert not designed([tool(description="Two.")(plain)]).matches(stored)


def test_a_field_added_since_0_1_counts_only_if_it_is_set(designed, monkeypatch):
    fields = fingerprints._FIELDS_IN_0_1
    monkeypatch.setitem(fields, ModelSpec, fields[ModelSpec].replace("max_tokens", "").replace("declared", ""))
    snapshot = designed(TOOLS["plain"]).variants[0].resolved
    assert fingerprints._ignored(snapshot.models["main"]).keys() & {"max_tokens", "declared"} == {"max_tokens"}


async def test_an_eval_that_0_1_paused_with_its_default_model_is_not_started_anew(tmp_path, monkeypatch):
    (tmp_path / "hardwon.toml").write_text("")
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:9/v1")
    settings, cases = load_settings(tmp_path), [{"request": "1+1", "expected": "2"}]
    chosen, named = (design(cases, options, settings, {}) for options in ({}, {"models": ["gpt-4o"]}))
    stored = chosen.plan().model_copy(update={"digest": "2699c635e60d1a60d669416ce93b1251"})
    record = SimpleNamespace(id=stored.id, plan=AsyncMock(return_value=stored), ending=AsyncMock(return_value=None))
    monkeypatch.setattr(runner, "listed", AsyncMock(return_value=[record]))
    monkeypatch.setattr(RunLocks, "is_paused", lambda self, id: True)
    evaluation = runner.Evaluation(SimpleNamespace(settings=settings, report=print), "run it again.")
    client = SimpleNamespace(journal=None)
    with ExitStack() as held:
        with pytest.raises(UsageError, match="pass --model gpt-4o"):
            await evaluation._resume_or_begin(client, chosen, held, False)
        assert await evaluation._resume_or_begin(client, named, held, False) == stored
