"""What a run does when a template or a check is slow, and with numbers that JSON lacks."""

import math
import threading

from pydantic import BaseModel, field_validator

from hardwon import Chain, Step, limits, tool
from hardwon.activities import model_calls
from support.chains import chain, echo
from support.served import finish, served, soon

LOOP = "{% for i in range(100000) %}{% for j in range(100000) %}{% endfor %}{% endfor %}"


async def test_a_budget_and_a_cancellation_stop_templates_while_other_runs_go_on(project, model, monkeypatch):
    monkeypatch.setattr(limits, "CPU_SECONDS", 600)
    endless = chain(("each", {"for_each": list(range(20)), "on_error": "collect", "prompt": LOOP}))
    model.script(echo)
    async with served(project) as client:
        cancelled = await client.start("Go", chain=endless)
        assert (await finish(client, chain=endless, budget={"time": "2s"})).error.type == "BudgetExceeded"
        other = await finish(client, "hi", chain=chain(("a", {"prompt": "{{ request | upper }}"})))
        await cancelled.cancel()
        assert (await cancelled.outcome()).status == "cancelled"
    assert other.answer == "<HI>"


async def test_a_reply_is_not_paid_for_again_when_its_check_is_cut_short(project, model, monkeypatch):
    checks, typed = [], model_calls.typed

    def dying_once(*arguments):
        checks.append(arguments)
        if len(checks) == 1:
            raise MemoryError  # Temporal starts the activity again, as it does after a crash
        return typed(*arguments)

    monkeypatch.setattr(model_calls, "typed", dying_once)
    model.script(['```json\n{"total": 4}\n```'])
    async with served(project) as client:
        result = await finish(client, chain=chain(("sum", {"output_schema": {"type": "object"}})))
    assert (result.output, result.usage.total_tokens, len(checks), len(model.requests)) == ({"total": 4}, 15, 2, 1)


async def test_a_run_goes_on_beside_a_validator_that_waits(project, model):
    entered, released = threading.Event(), threading.Event()

    class Total(BaseModel):
        total: int

        @field_validator("total")
        @classmethod
        def slow(cls, total):
            entered.set()
            assert released.wait(60)
            return total

    model.script(['{"total": 4}', "Hello"])
    async with served(project) as client:
        waiting = await client.start("Sum", chain=Chain(steps=[Step(name="a", output_schema=Total)]))
        await soon(entered.is_set)
        assert (await finish(client)).answer == "Hello"
        released.set()
        assert (await waiting.outcome()).output == {"total": 4}


async def test_nan_passes_from_inputs_and_tools_to_later_steps(project, model):
    @tool
    def stats(mean: float):
        return {"mean": mean, "top": math.inf}

    steps = chain(
        ("a", {"tool": "stats", "args": {"mean": "{{ inputs.mean }}"}}),
        ("b", {"prompt": "{{ steps.a.output }}"}),
    )
    model.script(echo)
    async with served(project, stats) as client:
        result = await finish(client, chain=steps, inputs={"mean": math.nan})
    assert result.answer == '<{"mean": "NaN", "top": "Infinity"}>', result.error
