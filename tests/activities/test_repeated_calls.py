"""Which calls are refused as repeats, which ask a person, and what the person is shown. No server is needed."""

from decimal import Decimal

import pytest
from pydantic import BaseModel, Field

from hardwon import ToolContext, ToolError, tool
from hardwon.testing import call
from support.chains import chain
from support.serverless import ServerlessWorker


class Transfer(BaseModel):
    cents: int
    iban: str = Field(exclude=True)
    memo: str = ""


@tool
def deploy(version: str):
    raise ConnectionResetError("lost")


@tool
def pay(amount: Decimal):
    raise ConnectionResetError("lost")


@tool
def refund(order: int, reason: str = "none"):
    raise ConnectionResetError("lost")


@tool
def report(to: str = "me"):
    raise ConnectionResetError("lost")


@tool
def send(transfer: Transfer):
    raise ConnectionResetError("lost")


@pytest.fixture
def second_call(offline, model, monkeypatch):
    """Return what becomes of an agent's second call, after its first call had an unknown outcome."""

    async def run(function, first, second):
        model.script([call(function.name, **first), call(function.name, **second), "done"])
        worker = ServerlessWorker(offline, monkeypatch, function)
        if await worker.asked(await worker.run(chain=chain(("agent", {"tools": [function.name]})))):
            return "asks"
        return "refused" if "RepeatRefused" in model.requests[-1].results[-1] else "made"

    return run


@pytest.mark.parametrize(
    ("function", "first", "second", "expected"),
    [
        (deploy, {"version": "1.1"}, {"version": "1.10"}, "made"),
        (refund, {"order": 5.0}, {"order": "5"}, "refused"),
        (pay, {"amount": "5.0"}, {"amount": "5.00"}, "refused"),
    ],
)
async def test_numbers_are_compared_by_value_and_text_as_typed(second_call, function, first, second, expected):
    assert await second_call(function, first, second) == expected
