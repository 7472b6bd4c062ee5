"""Keeping a run, and each chain within it, to its budget of tokens, cost and time."""

from __future__ import annotations

from collections.abc import Iterator

from temporalio import workflow

from hardwon.core.failures import FailureKind
from hardwon.core.payloads import ITS_TIME, Allowance, ChainPlan, Fault, Turn
from hardwon.workflows import activity_options
from hardwon.workflows.run_context import RunContext
from hardwon.workflows.scheduler import FrameContext


def charge(context: FrameContext, turn: Turn) -> None:
    """Add a model call's usage to the run's totals, and to the budget of every chain around the agent."""
    state = context.run.state
    state.input_tokens += turn.input_tokens
    state.output_tokens += turn.output_tokens
    for _, allowance in _allowances(context):
        allowance.spent_tokens += turn.charged
        allowance.spent_cost += turn.cost


def charge_earlier_steps(context: FrameContext, plan: ChainPlan) -> None:
    """Add to a chain's budget what its finished steps spent before Temporal lost the run's workflow."""
    spent = context.run.state.spent_before.pop(context.frame.path, None)
    if spent and plan.allowance:
        plan.allowance.spent_tokens += spent.tokens
        plan.allowance.spent_cost += spent.cost


def check(context: FrameContext) -> Fault | None:
    """Check the budgets around an agent before its next model call, the outermost first.

    If a sub-chain's budget is used up, return the fault that ends the agent's step. If the run's own budget is used up,
    fail the whole run and return None.
    """
    for owner, allowance in reversed(list(_allowances(context))):
        if what := _used_up(allowance):
            if owner.parent:
                return _fault(f"The chain of step {owner.plan.name}", what)
            context.run.fail(_fault("The run", what))
            break
    return None


async def enforce_deadline(run: RunContext) -> None:
    """Sleep until the run's time budget is used up, and then fail the run and interrupt its calls and waits."""
    allowance = run.state.root.plan and run.state.root.plan.allowance
    if allowance and allowance.until:
        while not run.cancelled:
            seconds_left = allowance.until - workflow.time()
            if seconds_left <= 0 or not await activity_options.wait(lambda: run.cancelled, seconds_left):
                break
        if not run.cancelled:
            run.fail(_fault("The run", ITS_TIME))
            run.interrupt()


def _allowances(context: FrameContext) -> Iterator[tuple[FrameContext, Allowance]]:
    for owner in context.self_and_ancestors():
        if owner.frame.plan and owner.frame.plan.allowance:
            yield owner, owner.frame.plan.allowance


def _used_up(allowance: Allowance) -> str | None:
    """Describe the part of a budget that is used up, or return None if no part is."""
    if allowance.tokens and allowance.spent_tokens >= allowance.tokens:
        return f"{allowance.spent_tokens:,} of its {allowance.tokens:,} tokens"
    if allowance.cost and allowance.spent_cost >= allowance.cost:
        return f"${allowance.spent_cost:.4g} of its ${allowance.cost:g}"
    return ITS_TIME if allowance.until and workflow.time() >= allowance.until else None


def _fault(who: str, what: str) -> Fault:
    advice = "Raise the budget, or resume the run to grant it the same again."
    return Fault(FailureKind.BUDGET_EXCEEDED, f"{who} has used {what}. {advice}", teaches=False)
