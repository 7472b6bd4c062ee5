"""What a run's recorded model calls count for, in its totals and against its budgets."""

from __future__ import annotations

from hardwon.core.payloads import RunState, Spent
from hardwon.core.position import ROOT, Kind, Position, in_order
from hardwon.core.records import ModelCall, StepBegin, Usage
from hardwon.journal.counting import billed_usage
from hardwon.journal.journal import RunJournal
from hardwon.llm import prices
from hardwon.util.concurrency import map_in_batches


async def charged_usage(run: RunJournal, frame: Position, call: ModelCall) -> Usage:
    """Return what a model call counts against a budget."""
    usage = billed_usage(call)
    if usage.cost is not None or usage.total_tokens:
        return usage
    # The usage is estimated, or a server that reports none would never exhaust a budget.
    usage = Usage.estimate(call.request_bytes, call.content.size)
    step = (await run.need(frame.begin, StepBegin)).step
    return usage.model_copy(update={"cost": prices.cost((await run.start(frame)).models[step.model or ""], usage)})


async def restore(run: RunJournal, state: RunState) -> None:
    """Add what a run's finished steps spent to the first state of a workflow that takes over from a lost one.

    That workflow skips those steps. It goes through the turns of the unfinished steps again, and counts them itself.
    """
    positions = await run.positions()
    calls = in_order(at for at in positions if at.kind is Kind.MODEL_CALL and at.frame.end in positions)

    async def read(position: Position) -> tuple[Position, Usage, Usage]:
        call = await run.need(position, ModelCall)
        return position.frame, billed_usage(call), await charged_usage(run, position.frame, call)

    spent: dict[Position, Spent] = {}
    async for frame, billed, charged in map_in_batches(read, calls):
        state.input_tokens += billed.input_tokens
        state.output_tokens += billed.output_tokens
        for above in (*frame.ancestors, ROOT):
            total = spent.setdefault(above, Spent())
            total.tokens += charged.total_tokens
            total.cost += charged.cost or 0
    for frame, total in spent.items():
        if frame == ROOT or (frame.end not in positions and await _has_budget(run, frame)):
            state.spent_before[frame] = total


async def _has_budget(run: RunJournal, frame: Position) -> bool:
    step = (await run.need(frame.begin, StepBegin)).step
    if step.shape != "chain":
        return False
    budget = (await run.start(frame)).chains[str(step.chain)].budget
    return bool(budget.tokens or budget.cost)
