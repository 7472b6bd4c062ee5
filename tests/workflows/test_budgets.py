from itertools import count

import pytest

from hardwon.testing import Reply, call, say
from support.chains import Gate, chain, echo
from support.served import finish, served


def endless():
    numbers = count()
    return lambda request: call("calculator", expression=f"{next(numbers)}+1")


async def test_a_token_budget_holds_across_sub_chains_and_a_collected_error_does_not_hide_it(project, model):
    project.configure("[worker]\nhistory_events = 30\n[budget]\ntokens = 40\n")
    model.script(echo)
    fan = chain(("each", {"for_each": "range(9)", "concurrency": 1, "on_error": "collect", "chain": "agent"}))
    async with served(project) as client:
        result = await finish(client, chain=fan)
        assert (result.error.type, len(model.requests)) == ("BudgetExceeded", 3)
        assert result.error.message.startswith("The run has used 45 of its 40 tokens.")
        assert (await finish(client, chain=chain(("a", {}), ("b", {})), budget={"tokens": 16})).status == "completed"
    assert not project.nodes("agent_step", status="running")


async def test_a_sub_chain_has_a_budget_of_its_own(project, model):
    project.write("chains/inner.yaml", "budget: {tokens: 30}\nsteps: [{name: a, tools: [calculator]}]")
    model.script(endless())
    async with served(project) as client:
        result = await finish(
            client, chain=chain(("each", {"for_each": [1, 2], "on_error": "collect", "chain": "inner"}))
        )
    assert [item["error"]["type"] for item in result.output] == ["BudgetExceeded"] * 2 and len(model.requests) == 4


async def test_cost_comes_from_list_prices_or_the_settings_and_is_otherwise_unknown(project, model):
    project.configure("[models.mine]\ninput_price = 1000\noutput_price = 2000")
    usage = {"prompt_tokens": 1000, "completion_tokens": 100, "prompt_tokens_details": {"cached_tokens": 400}}
    model.script(lambda request: Reply(say("hi").body | {"usage": usage}))
    async with served(project) as client:
        costs = [(await finish(client, model=name)).cost for name in ("gpt-4o", "mine", "llama3.3", "gpt-oss-20b")]
        assert costs == [pytest.approx((600 * 2.5 + 400 * 1.25 + 100 * 10) / 1e6), 1.2, None, None]
        assert [run.get("cost") for run in project.nodes("chain_execution")] == costs
        refused = await finish(client, model="llama3.3", budget={"cost": 1})
        assert "price of the model 'llama3.3' is unknown" in refused.error.message and len(model.requests) == 4
        model.script(endless())
        spent = await finish(client, model="mine", budget={"cost": 0.05})
    assert spent.error.message.startswith("The run has used $0.06 of its $0.05.")


async def test_a_server_that_reports_no_usage_is_held_to_the_budget_too(project, model):
    reply = endless()
    model.script(lambda request: Reply(reply(request).body | {"usage": None}))
    async with served(project) as client:
        result = await finish(client, budget={"tokens": 1000})
    assert (result.error.type, result.cost) == ("BudgetExceeded", None)


async def test_a_time_budget_stops_calls_and_waits(project):
    gate = Gate()
    both = chain(("slow", {"tool": "gate", "args": {"value": 1}}), ("asks", {"needs": [], "approval": True}))
    async with served(project, gate.tool) as client:
        result = await finish(client, chain=both, budget={"time": "2s"})
    assert result.error.message.startswith("The run has used its time.") and gate.inside == 0
