"""Keeping a run, and each chain within it, to its budget."""

from __future__ import annotations

from collections.abc import Iterator

from temporalio import workflow

from hardwon.core.failures import FailureKind
from hardwon.core.payloads import ITS_TIME, Allowance, Fault, Turn
from hardwon.workflows import activity_options
from hardwon.workflows.run_context import RunContext
from hardwon.workflows.scheduler import FrameContext


def charge(node: FrameContext, turn: Turn) -> None:
    run = node.walk.state
    run.input_tokens += turn.input_tokens
    run.output_tokens += turn.output_tokens
    for _, allowance in _allowances(node):
        allowance.spent_tokens += turn.charged
        allowance.spent_cost += turn.cost


def exceeded(node: FrameContext) -> Fault | None:
    """Return the fault with which a step of a sub-chain ends. The run's own budget stops the whole run."""
    for owner, allowance in reversed(list(_allowances(node))):
        if what := _used_up(allowance):
            if owner.parent:
                return _fault(f"The chain of step {owner.plan.name}", what)
            node.walk.fail(_fault("The run", what))
            break
    return None


async def keep_time(walk: RunContext) -> None:
    """When the run's time is up, stop whatever it is doing or waiting for."""
    allowance = walk.state.root.plan and walk.state.root.plan.allowance
    if allowance and allowance.until:
        while not walk.cancelled and (left := allowance.until - workflow.time()) > 0:
            if not await activity_options.wait(lambda: walk.cancelled, left):
                break
        if not walk.cancelled:
            walk.fail(_fault("The run", ITS_TIME))
            walk.interrupt()


def _allowances(node: FrameContext) -> Iterator[tuple[FrameContext, Allowance]]:
    return ((above, plan.allowance) for above in node.lineage() if (plan := above.frame.plan) and plan.allowance)


def _used_up(allowance: Allowance) -> str | None:
    if allowance.tokens and allowance.spent_tokens >= allowance.tokens:
        return f"{allowance.spent_tokens:,} of its {allowance.tokens:,} tokens"
    if allowance.cost and allowance.spent_cost >= allowance.cost:
        return f"${allowance.spent_cost:.4g} of its ${allowance.cost:g}"
    return ITS_TIME if allowance.until and workflow.time() >= allowance.until else None


def _fault(who: str, what: str) -> Fault:
    advice = "Raise the budget, or resume the run to grant it the same again."
    return Fault(FailureKind.BUDGET_EXCEEDED, f"{who} has used {what}. {advice}", teaches=False)
