"""Which calls are refused as repeats, which ask a person, and what the person is shown. No server is needed."""

from decimal import Decimal

import pytest
from pydantic import BaseModel, Field

from hardwon import ToolContext, ToolError, tool
from hardwon.testing import call, error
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


TRANSFER = {"cents": 5, "iban": "DE99"}


@pytest.mark.parametrize(
    ("function", "first", "second", "expected"),
    [
        (refund, {"order": 7}, {"order": 7, "reason": "none"}, "refused"),
        (refund, {"order": 7, "reason": "none"}, {"order": 7}, "refused"),
        (refund, {"order": 7, "reason": "broken"}, {"order": 7}, "asks"),
        (refund, {"order": 7}, {"order": 7, "reason": "again"}, "asks"),
        (refund, {"order": 7, "reason": "broken"}, {"order": 8, "reason": "broken"}, "made"),
        (report, {}, {"to": "bob"}, "asks"),
        (send, {"transfer": TRANSFER | {"memo": "rent"}}, {"transfer": TRANSFER}, "asks"),
    ],
)
async def test_the_same_call_is_refused_and_a_similar_one_asks(second_call, function, first, second, expected):
    assert await second_call(function, first, second) == expected


async def test_other_inputs_make_another_call_only_within_one_request(offline, monkeypatch):
    made = []

    @tool
    def charge(ctx: ToolContext):
        made.append(ctx.inputs["id"])
        raise ConnectionResetError("lost")

    each = {"for_each": "inputs.ids", "concurrency": 1, "on_error": "collect", "inputs": {"id": "{{ item }}"}}
    steps = chain(("each", each | {"chain": chain(("charge", {"tool": "charge"}))}))
    worker = ServerlessWorker(offline, monkeypatch, charge)
    first = await worker.run(chain=steps, inputs={"ids": [1, 2]})
    (request,) = await worker.asked(await worker.run(continues=first["id"], inputs={"ids": [3]}))
    assert "similar call" in request.warning
    assert made == [1, 2]


async def test_a_field_that_the_tool_excludes_is_shown_for_approval(offline, monkeypatch):
    sent = []

    @tool(approval=True)
    def wire(transfer: Transfer):
        sent.append(transfer.iban)

    worker = ServerlessWorker(offline, monkeypatch, wire)
    result = await worker.run(chain=chain(("wire", {"tool": "wire", "args": {"transfer": TRANSFER}})), approve=True)
    (request,) = await worker.asked(result)
    assert await worker.journal.run(result["id"]).value(request.arguments) == {"transfer": TRANSFER | {"memo": ""}}
    assert sent == ["DE99"]


async def test_a_field_that_the_tool_excludes_tells_two_calls_apart(second_call):
    assert await second_call(send, {"transfer": TRANSFER}, {"transfer": TRANSFER | {"iban": "FR11"}}) == "made"


async def test_a_called_chain_that_failed_after_a_side_effect_is_not_run_again_unasked(offline, model, monkeypatch):
    charged = []

    @tool
    def charge():
        charged.append(1)

    @tool(idempotent=True)
    def ship():
        raise ToolError("The warehouse is closed.")

    offline.write("chains/buy.yaml", "steps:\n- {name: charge, tool: charge}\n- {name: ship, tool: ship}\n")
    worker, buy = ServerlessWorker(offline, monkeypatch, charge, ship), call("buy", request="order 9")
    model.script([buy, buy, "It failed."])
    first = await worker.run(chain=chain(("agent", {"tools": ["buy"]})))
    failed, repeated = model.requests[-1].results
    assert "already run: charge. Do not repeat" in failed
    assert ("RepeatRefused" in repeated, charged) == (True, [1])
    for approve, charges in ((False, [1]), (True, [1, 1])):
        model.script([buy, "It failed."])
        assert len(await worker.asked(await worker.run(continues=first["id"], approve=approve))) == 1
        assert charged == charges


@pytest.mark.parametrize(("ready_at", "status", "checks"), [(8, "completed", 8), (99, "failed", 10)])
async def test_a_poll_that_raises_tool_error_gets_ten_checks(offline, model, monkeypatch, ready_at, status, checks):
    made = []

    @tool(idempotent=True)
    def job():
        made.append(1)
        if len(made) < ready_at:
            raise ToolError("The job is not finished yet.")
        return "ready"

    model.script(lambda request: "done" if "ready" in request.results else call("job"))
    result = await ServerlessWorker(offline, monkeypatch, job).run(chain=chain(("agent", {"tools": ["job"]})))
    assert (result["status"], len(made)) == (status, checks)


async def test_after_a_fork_a_later_message_asks_only_for_a_call_that_the_fork_made(offline, model, monkeypatch):
    @tool
    def credit(order: int, reason: str = ""): ...

    async def asks(reply, **given):
        model.script([call("credit", **reply), "done"])
        return len(await worker.asked(await worker.run(**given)))

    worker = ServerlessWorker(offline, monkeypatch, credit)
    model.script(["Which order?", error(400)])
    first = await worker.run(chain=chain(("agent", {"tools": ["credit"]})))
    failed = await worker.run(continues=first["id"])
    assert await asks({"order": 1, "reason": "late"}, fork=failed["id"], step="agent") == 0
    assert await asks({"order": 3}, retry=failed["id"]) == 1
    assert await asks({"order": 2}, continues=first["id"]) == 0
    assert await asks({"order": 1}, continues=first["id"]) == 1
    assert await asks({"order": 4}, fork=first["id"], step="agent") == 1
