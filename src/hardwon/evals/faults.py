"""Finishes an eval's run, and tells the failures that count against a variant from those that pause the eval."""

from __future__ import annotations

from hardwon.core.chain import Budget
from hardwon.core.failures import OUTAGES, SETUP_FAULTS, FailureKind
from hardwon.core.inputs import RunInput
from hardwon.core.position import ROOT
from hardwon.core.records import Usage
from hardwon.core.result import Result
from hardwon.errors import HardwonError
from hardwon.evals.runs import Runs
from hardwon.journal.run_tree import RunTree, read_tree


async def finish(runs: Runs, given: RunInput, id: str) -> Result:
    """Return the result of the run with a workflow id, starting it if need be. Raises HardwonError to pause."""
    if (found := await runs.find(id)) is None:
        result = await runs.start(given, id)
    else:
        result = await runs.outcome(found, id)
        # A run of an earlier process gets one retry if the pause, or the reason for the pause, made it fail.
        from_earlier_process = result.id not in runs.failed_here
        if from_earlier_process and (await _timed_out(runs, result) or await _is_provider_failure(runs, result)):
            result = await runs.retry(result, id)
    if result.error and await _is_provider_failure(runs, result):
        raise HardwonError(f"{result.error.type}: {result.error.message}")
    await runs.raise_if_cancelled()
    return result


async def _timed_out(runs: Runs, result: Result) -> bool:
    """Return whether a run failed on a time budget. That clock keeps running while an eval is paused."""
    if result.error is None or result.error.type != FailureKind.BUDGET_EXCEEDED:
        return False
    tree = await read_tree(runs.client.journal.run(result.id))
    return tree is not None and ran_out_of_time(tree)


async def _is_provider_failure(runs: Runs, result: Result) -> bool:
    """Return whether a run failed on a model's settings or an outage, which should pause the eval.

    A case can itself cause an outage. So an outage that the run's retry meets again counts against the variant.
    """
    kind = result.error.type if result.error else None
    if kind not in (*SETUP_FAULTS, *OUTAGES):
        return False
    start = await runs.start_of(result.id)
    return start is not None and (kind in SETUP_FAULTS or start.derivation != "retry")


def ran_out_of_time(tree: RunTree) -> bool:
    """Return whether a run that exceeded a budget, its own or a sub-chain's, exceeded only the time limit."""
    start, usage = tree.start, tree.usage()
    budgets = [(start.budget, usage[ROOT], tree.end.time - start.time)] if tree.end else []
    for step in tree.steps:
        name, end = step.begin.step.chain, step.end
        chain = start.chains.get(name) if isinstance(name, str) and step.begin.step.shape == "chain" else None
        if chain and end and end.failure and end.failure.type == FailureKind.BUDGET_EXCEEDED:
            budgets.append((chain.budget, usage[step.frame], end.time - step.begin.time))
    if any(_is_spent(budget, used) for budget, used, _ in budgets):
        return False
    return any(budget.time and seconds >= budget.time for budget, _, seconds in budgets)


def _is_spent(budget: Budget, used: Usage) -> bool:
    """Return whether a budget's tokens or its money are used up."""
    if budget.tokens and used.total_tokens >= budget.tokens:
        return True
    return bool(budget.cost and (used.cost or 0) >= budget.cost)
