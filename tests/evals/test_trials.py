"""Telling from a run's journal whether the budget that it exceeded was one of time."""

import pytest

from hardwon import Chain, Step
from hardwon.core.chain import Budget
from hardwon.core.position import ROOT
from hardwon.core.records import Failure, RunEnd, RunStart, StepBegin, StepEnd, Usage
from hardwon.evals.faults import ran_out_of_time
from hardwon.journal.run_tree import RunTree, StepTree, read_tree
from support.served import finish, served


@pytest.mark.parametrize("of_sub_chain", [False, True])
@pytest.mark.parametrize(
    ("budget", "expected"),
    [
        (Budget(time=60), True),
        (Budget(time=60, tokens=1000, cost=1), True),
        (Budget(time=60, tokens=500), False),
        (Budget(time=60, cost=0.5), False),
        (Budget(time=600, tokens=500), False),
        (Budget(time=600), False),
    ],
)
def test_only_a_budget_of_time_counts(budget, expected, of_sub_chain):
    usage = Usage(input_tokens=400, output_tokens=100, cost=0.5)
    ending = {"time": 1100, "usage": usage, "failure": Failure(type="BudgetExceeded", message="In any words.")}
    inner = Chain(steps=[Step(name="work")], budget=budget if of_sub_chain else Budget())
    start = RunStart.model_construct(time=1000, budget=Budget() if of_sub_chain else budget, chains={"inner": inner})
    begin = StepBegin.model_construct(time=1000, step=Step(name="outer", chain="inner"))
    steps = [StepTree(ROOT.step(0), begin, StepEnd.model_construct(**ending))]
    assert ran_out_of_time(RunTree(start, RunEnd.model_construct(**ending), steps)) is expected


async def test_a_real_run_that_used_its_time_is_recognized(project):
    waits = Chain(steps=[Step(name="waits", approval=True)])
    async with served(project) as client:
        result = await finish(client, chain=waits, budget={"time": "1s", "tokens": 1000})
        assert ran_out_of_time(await read_tree(client.journal.run(result.id)))
